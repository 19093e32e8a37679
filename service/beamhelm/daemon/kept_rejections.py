"""Carries what a controller knows of faulty sensors across a restart."""

import json
from contextlib import suppress
from pathlib import Path

from beamhelm.core.protocols import Parts, Stateful
from beamhelm.store.atomic import write_atomically
from beamhelm.store.saved_state import LearnedState, device_pvs

FILE = "rejected.json"


def _layout(parts: Parts) -> str:
    """The state is in the table's order, and split by plane."""
    devices = (*parts.wiring.sensors, *parts.wiring.actuators)
    return " ".join(f"{device.name}:{device.plane}" for device in devices)


def read_rejections(folder: Path, parts: Parts) -> None:
    """Without a file that fits these devices, the sensors are judged afresh."""
    with suppress(OSError, ValueError):
        kept = LearnedState.model_validate(json.loads((folder / FILE).read_bytes()))
        fits = (kept.model_hash, kept.pvs) == (_layout(parts), device_pvs(parts.wiring))
        if fits and parts.rejections:
            parts.rejections.load(kept.state)


def write_rejections(folder: Path, parts: Parts, rejections: Stateful | None) -> None:
    if not (state := rejections and rejections.save()):
        (folder / FILE).unlink(missing_ok=True)
        return
    kept = LearnedState(model_hash=_layout(parts), pvs=device_pvs(parts.wiring), state=state)
    write_atomically(folder / FILE, json.dumps(dict(kept)).encode())
