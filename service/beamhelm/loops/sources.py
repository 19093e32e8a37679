"""A loop as the flight recorder keeps it, and the same loop rebuilt from that."""

import hashlib
import zlib
from collections.abc import Mapping
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from beamhelm.core.config.file import AnyLoop
from beamhelm.core.config.loop import LoopConfig
from beamhelm.core.config.model import explain
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.protocols import State
from beamhelm.engine.cycle import Cycle
from beamhelm.loops.assembly import assemble
from beamhelm.store.flight.layout import save_channels
from beamhelm.store.flight.recording import Stretch


class Sources:
    """A loop's configuration, and its files as they were when it was assembled.

    A model is a folder of many megabytes, so only its path and hash are kept.
    """

    def __init__(self, name: str, config: AnyLoop) -> None:
        self.name, self.config = name, config
        paths = {key: path for key, path in config if isinstance(path, Path) and path.is_file()}
        self.parts = assemble(config)
        contents = {key: path.read_bytes() for key, path in paths.items()}
        self._hashes = {key: hashlib.sha256(data).hexdigest() for key, data in contents.items()}
        self._files = {self._hashes[key]: zlib.compress(data, 1) for key, data in contents.items()}

    def checkpoint(self, loop: Cycle) -> tuple[State, Mapping[str, bytes]]:
        parts, wiring = self.parts, self.parts.wiring
        state = {
            "name": self.name,
            "config": self.config.model_dump(mode="json"),
            "files": self._hashes,
            "model_hash": parts.model_hash,
            "sensors": [sensor.name for sensor in wiring.sensors],
            "actuators": [actuator.name for actuator in wiring.actuators],
            "conditions": [condition.pv for condition in (*wiring.permits, *wiring.holds)],
            "scalars": [key for key, spec in parts.quantities.items() if spec.length == 1],
            "channels": save_channels(loop.guard.channels),
            "loop": loop.save(),
            "policy": parts.policy.save(),
        }
        return state, self._files


def recorded_config(stretch: Stretch, folder: Path) -> AnyLoop:
    """The stretch's configuration, with its files unpacked into `folder`."""
    keys = dict(stretch.state["config"])
    for number, (key, sha256) in enumerate(stretch.state["files"].items()):
        keys[key] = folder / f"{number}{Path(keys[key]).suffix}"
        keys[key].write_bytes(stretch.file(sha256))
    return _validate(keys)


def reconfigured(
    config: LoopConfig, controller: str | None, response: Path | None, model: Path | None
) -> AnyLoop:
    """The configuration with whichever of these are given."""
    changes = {
        "tracker" if config.kind == "latent" else "controller": controller,
        "response": response,
        "model": model,
    }
    return _validate(config.model_dump() | {key: value for key, value in changes.items() if value})


def _validate(keys: State) -> AnyLoop:
    try:
        return TypeAdapter(AnyLoop).validate_python(keys)
    except ValidationError as error:
        raise BeamhelmError(explain(error, keys)) from error
