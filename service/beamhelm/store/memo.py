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
    setpoints: dict[str, float]


class Memo(BaseModel):
    version: Literal[1] = 1
    changes: dict[str, Setting] = {}
    saved: Saved | None = None
    last_trip: Event | None = None


def read_memo(path: Path) -> Memo:
    try:
        return Memo.model_validate_json(path.read_bytes()) if path.exists() else Memo()
    except ValidationError as error:
        raise BeamhelmError(
            f"{path} is damaged or from a newer Beamhelm ({explain(error)}); mend it, or delete "
            "it to start without the operators' masks, golden orbit and saved setpoints"
        ) from error


def write_memo(path: Path, memo: Memo) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, memo.model_dump_json(indent=1).encode())
