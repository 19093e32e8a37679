"""What a loop remembers across a restart. Every start is in shadow, whatever the mode was."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError, model_validator

from beamhelm.core.config.model import explain
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.setting import LARGEST
from beamhelm.core.status import Change, Event
from beamhelm.core.wiring import Wiring
from beamhelm.store.atomic import write_atomically

Value = bool | float | str | dict[str, float]


class SavedChange(BaseModel):
    value: Value
    event: Event
    configured: Value | None = None
    """What the configuration had when this was set."""


class RestorePoint(BaseModel):
    wall_s: float
    hosts: list[str]
    """Where the supplies' IOCs ran."""
    setpoints: dict[str, float]


class Loaded(BaseModel):
    """The matrix and the preset that are in use in place of the configuration's."""

    matrix: Change | None = None
    file: str = ""
    """The name of the matrix's copy."""
    preset: Change | None = None
    configured_sha256: str | None = None
    """The hash of the configured matrix's file, so that an edit is noticed."""
    warning: str = ""
    """Set by a restart that changed the matrix, until the loop is closed or a matrix is loaded."""


class SavedState(BaseModel):
    version: Literal[2] = 2
    pvs: dict[str, str] = {}
    """Each device's PV when this was written."""
    changes: dict[str, SavedChange] = {}
    restore_points: dict[str, RestorePoint] = {}
    loaded: Loaded = Loaded()
    last_trip: Event | None = None
    closed: bool = False
    """True while the loop is closed, so that a start which finds it knows of a crash."""
    crash: Event | None = None
    """The alarm about a crash with the loop closed. It stays until an operator sets a mode."""
    damaged: list[str] = Field(default=[], exclude=True)
    """The changes that could not be read."""

    @model_validator(mode="before")
    @classmethod
    def _from_version_1(cls, keys: Any) -> Any:
        if not isinstance(keys, dict) or keys.get("version") != 1:
            return keys
        saved, changes = keys.get("saved"), keys.get("changes")
        keys = keys | {"version": 2, "restore_points": {"armed": saved} if saved else {}}
        if isinstance(changes, dict):
            # Version 1 took any bump or golden orbit, and wrote what overflowed as null.
            mended = {key: _without_overflows(key, change) for key, change in changes.items()}
            keys["damaged"] = [key for key in changes if mended[key] != changes[key]]
            keys["changes"] = {key: change for key, change in mended.items() if change}
        return keys

    def without(self, names: set[str]) -> "SavedState":
        """The state without these devices, and without any bump that involved one, since the rest
        of that bump would not be closed."""

        def kept(values: dict[str, float]) -> dict[str, float]:
            return {name: value for name, value in values.items() if name not in names}

        changes = {}
        for key, change in self.changes.items():
            if not isinstance(change.value, dict):
                if key.removeprefix("target.") not in names and key.partition(" ")[2] not in names:
                    changes[key] = change
            elif (left := kept(change.value)) and (
                not key.startswith("bump ") or left == change.value
            ):
                changes[key] = change.model_copy(update={"value": left})
        points = {
            name: point.model_copy(update={"setpoints": setpoints})
            for name, point in self.restore_points.items()
            if (setpoints := kept(point.setpoints))
        }
        return self.model_copy(update={"changes": changes, "restore_points": points})


def _without_overflows(key: str, change: Any) -> Any:
    """The change without its overflowed values. None for such a bump, which would not be closed."""
    if not (isinstance(change, dict) and isinstance(values := change.get("value"), dict)):
        return change
    sound = {k: v for k, v in values.items() if isinstance(v, int | float) and abs(v) <= LARGEST}
    if sound == values:
        return change
    return None if key.startswith("bump ") or not sound else change | {"value": sound}


def device_pvs(wiring: Wiring) -> dict[str, str]:
    return {device.name: device.pv for device in (*wiring.sensors, *wiring.actuators)}


def moved_devices(saved_pvs: Mapping[str, str], wiring: Wiring) -> list[str]:
    """The devices that are now on another PV."""
    return [name for name, pv in device_pvs(wiring).items() if saved_pvs.get(name, pv) != pv]


def read_saved_state(path: Path) -> SavedState:
    try:
        return SavedState.model_validate_json(path.read_bytes()) if path.exists() else SavedState()
    except ValidationError as error:
        raise BeamhelmError(
            f"{path} is damaged or from a newer Beamhelm ({explain(error)}); mend it, or delete "
            "it to start without the operators' masks, golden orbit and saved setpoints"
        ) from error


def write_saved_state(path: Path, state: SavedState) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, state.model_dump_json(indent=1).encode())


class LearnedState(BaseModel):
    """What a policy has learned of the machine."""

    version: Literal[1] = 1
    model_hash: str
    pvs: dict[str, str]
    """Each device's PV. What was learned holds only for the same model and the same devices."""
    state: dict[str, Any]
