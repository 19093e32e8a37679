"""What a loop remembers across a restart. Its mode is not among it: every start is in shadow."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from beamhelm.core.config.model import explain
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.status import Event
from beamhelm.store.atomic import write_atomically


class Setting(BaseModel):
    value: bool | float | dict[str, float]
    event: Event


class Saved(BaseModel):
    wall_s: float
    hosts: list[str]
    """Where the supplies' IOCs ran."""
    setpoints: dict[str, float]


class SavedState(BaseModel):
    version: Literal[1] = 1
    pvs: dict[str, str] = {}
    """Each device's PV when this was written."""
    changes: dict[str, Setting] = {}
    saved: Saved | None = None
    last_trip: Event | None = None

    def without(self, names: set[str]) -> "SavedState":
        """Nothing of these devices, and no bump that involved one: it would not be closed."""

        def kept(values: dict[str, float]) -> dict[str, float]:
            return {name: value for name, value in values.items() if name not in names}

        changes = {}
        for key, change in self.changes.items():
            if not isinstance(change.value, dict):
                if key.partition(" ")[2] not in names:
                    changes[key] = change
            elif (left := kept(change.value)) and (key == "golden orbit" or left == change.value):
                changes[key] = Setting(value=left, event=change.event)
        saved = None
        if self.saved and (setpoints := kept(self.saved.setpoints)):
            saved = self.saved.model_copy(update={"setpoints": setpoints})
        return self.model_copy(update={"changes": changes, "saved": saved})


def read_saved_state(path: Path) -> SavedState:
    try:
        return SavedState.model_validate_json(path.read_bytes()) if path.exists() else SavedState()
    except ValidationError as error:
        raise BeamhelmError(
            f"{path} is damaged or from a newer Beamhelm ({explain(error)}); mend it, or delete "
            "it to start without the operators' masks, golden orbit and saved setpoints"
        ) from error


def write_saved_state(path: Path, memo: SavedState) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, memo.model_dump_json(indent=1).encode())
