"""A loop as the flight recorder keeps it, and the same loop rebuilt from that."""

import copy
import functools
import hashlib
import zlib
from collections.abc import Mapping
from pathlib import Path

from pydantic import ValidationError

from beamhelm.core.checkpointed import large_arrays_apart
from beamhelm.core.config.loop import LoopConfig
from beamhelm.core.config.model import explain
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.kind import loop_config, loop_kind
from beamhelm.core.protocols import State
from beamhelm.engine.cycle import Cycle
from beamhelm.loops.assembly import assemble
from beamhelm.store.flight.layout import save_channels
from beamhelm.store.flight.recording import Stretch


class Sources:
    """A loop's configuration, and its files as they were when it was assembled.

    A model is a folder of many megabytes, so only its path and hash are kept.
    """

    def __init__(self, name: str, config: LoopConfig) -> None:
        self.name, self.config = name, config
        self.parts = assemble(config)
        paths = loop_kind(config.kind).files(config)
        contents = {key: path.read_bytes() for key, path in paths.items()}
        self._hashes = {key: hashlib.sha256(data).hexdigest() for key, data in contents.items()}
        self._files = {self._hashes[key]: zlib.compress(data, 1) for key, data in contents.items()}

    def checkpoint(self, loop: Cycle) -> tuple[State, Mapping[str, bytes]]:
        parts, wiring = self.parts, self.parts.wiring
        with large_arrays_apart() as arrays:
            states = {"loop": loop.save(), "policy": parts.policy.save()}
        state = {
            "name": self.name,
            "config": self.config.model_dump(mode="json"),
            "files": self._hashes,
            "model_hash": parts.model_hash,
            "sensors": [sensor.name for sensor in wiring.sensors],
            "actuators": [actuator.name for actuator in wiring.actuators],
            "conditions": [condition.pv for condition in (*wiring.permits, *wiring.holds)],
            "helpers": [signal.pv for signal in wiring.groups["helpers"]],
            "scalars": [key for key, spec in parts.quantities.items() if spec.length == 1],
            "channels": save_channels(loop.guard.channels),
        }
        # Level 0 only wraps them: floats hardly compress.
        files = {sha256: zlib.compress(data, 0) for sha256, data in arrays.items()}
        return state | states, self._files | files


def recorded_config(stretch: Stretch, folder: Path) -> LoopConfig:
    """The stretch's configuration, with its files unpacked into `folder`."""
    keys = copy.deepcopy(stretch.state["config"])
    for number, (dotted, sha256) in enumerate(stretch.state["files"].items()):
        *tables, key = dotted.split(".")
        table = functools.reduce(dict.__getitem__, tables, keys)
        table[key] = folder / f"{number}{Path(table[key]).suffix}"
        table[key].write_bytes(stretch.file(sha256))
    return _validate(loop_kind(keys["kind"]).recorded(keys))


def reconfigured(
    config: LoopConfig, controller: str | None, response: Path | None, model: Path | None
) -> LoopConfig:
    """The configuration with whichever of these are given."""
    changes = {
        loop_kind(config.kind).controller_key: controller,
        "response": response,
        "model": model,
    }
    return _validate(config.model_dump() | {key: value for key, value in changes.items() if value})


def _validate(keys: State) -> LoopConfig:
    try:
        return loop_config(keys)
    except ValidationError as error:
        raise BeamhelmError(explain(error)) from error
    except ValueError as error:
        raise BeamhelmError(str(error)) from error
