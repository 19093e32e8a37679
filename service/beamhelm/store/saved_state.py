"""What a loop remembers across a restart. Its mode is not among it: every start is in shadow."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError, model_validator

from beamhelm.core.config.model import explain
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.status import Event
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


class SavedState(BaseModel):
    version: Literal[2] = 2
    pvs: dict[str, str] = {}
    """Each device's PV when this was written."""
    changes: dict[str, SavedChange] = {}
    restore_points: dict[str, RestorePoint] = {}
    last_trip: Event | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_version_1(cls, keys: Any) -> Any:
        if not isinstance(keys, dict) or keys.get("version") != 1:
            return keys
        saved = keys.get("saved")
        return keys | {"version": 2, "restore_points": {"armed": saved} if saved else {}}

    def without(self, names: set[str]) -> "SavedState":
        """Nothing of these devices, and no bump that involved one: it would not be closed."""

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
    """It holds only for this model and these devices."""
    state: dict[str, Any]
