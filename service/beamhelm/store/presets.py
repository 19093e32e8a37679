"""Presets on disk. Each save is a folder, `NAME@REVISION`, that is never changed afterwards.

It holds `about.json`, `values.json` and, if the loop had a matrix, `response.csv`.
"""

import re
from pathlib import Path
from typing import Literal

from beamhelm.core.arrays import Floats
from beamhelm.core.config.json_file import read_json
from beamhelm.core.config.model import Strict
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.text import some
from beamhelm.core.wiring import Wiring
from beamhelm.store.atomic import staged_folder, write_atomically
from beamhelm.store.response import keep_response
from beamhelm.store.saved_state import Value

MAX_BYTES = 20_000_000


class PresetInfo(Strict):
    version: Literal[1] = 1
    wall_s: float
    by: str = ""
    why: str = ""
    has_matrix: bool


class PresetValues(Strict):
    pvs: dict[str, str]
    """Each device's PV when it was saved."""
    values: dict[str, Value]
    """By the keys of `Overrides`, configured values included: an edited table changes no preset."""


def preset_folders(folder: Path) -> list[Path]:
    """The presets' folders, sorted by name and then oldest first."""
    found = [path for path in folder.glob("*@*") if re.fullmatch(r"[^.@][^@]*@\d+", path.name)]
    return sorted(found, key=_name_and_revision)


def _name_and_revision(path: Path) -> tuple[str, int]:
    name, _, revision = path.name.partition("@")
    return name.casefold(), int(revision)


def find_preset(folder: Path, typed: str) -> Path:
    """`NAME@REVISION`, or the latest of `NAME`, in any letter case."""
    paths, wanted = preset_folders(folder), typed.casefold()
    for path in reversed(paths):
        if wanted in (path.name.casefold(), _name_and_revision(path)[0]):
            return path
    known = f"there are {some((path.name for path in paths), 20)}" if paths else "none is saved"
    raise BeamhelmError(f"there is no preset {typed!r}; {known}")


def write_preset(
    folder: Path,
    name: str,
    info: PresetInfo,
    values: PresetValues,
    wiring: Wiring,
    response: Floats | None,
) -> str:
    """Saves a new revision, and returns its `NAME@REVISION`."""
    taken = map(_name_and_revision, preset_folders(folder))
    revision = 1 + max((number for other, number in taken if other == name.casefold()), default=0)
    path = folder / f"{name}@{revision}"
    with staged_folder(path, replace=False) as draft:
        write_atomically(draft / "about.json", info.model_dump_json(indent=1).encode())
        write_atomically(draft / "values.json", values.model_dump_json(indent=1).encode())
        if response is not None:
            keep_response(draft / "response.csv", wiring, response)
    return path.name


def read_info(preset: Path) -> PresetInfo:
    return read_json(preset / "about.json", PresetInfo, MAX_BYTES)


def read_preset(preset: Path) -> tuple[PresetValues, Path | None]:
    """A preset's values, and its matrix's file."""
    matrix = preset / "response.csv" if read_info(preset).has_matrix else None
    return read_json(preset / "values.json", PresetValues, MAX_BYTES), matrix
