"""The labelled blocks of numbers in another code's response-matrix file."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.errors import BeamhelmError

MAX_NESTING = 8

Tally = Callable[[list[str]], int]
"""How many of these names the device table knows."""


@dataclass(frozen=True)
class Block:
    bpms: Sequence[str]
    correctors: Sequence[str]
    values: Floats
    plane: str = ""
    """Where the file names one; its labels then need only be unique within that plane."""
    units: Sequence[str] = ()
    """By corrector, such as `mm/A`. Without them the values are SI."""


def sdds_blocks(path: Path) -> Iterator[Block]:
    """ELEGANT writes each plane to a file of its own: NAME.hrm, and NAME.vrm beside it."""
    from beamhelm.store.sdds import read_sdds

    twins = (path.name.replace(".hrm", ".vrm"), path.name.replace(".vrm", ".hrm"))
    for file in sorted(filter(Path.exists, {path, *map(path.with_name, twins)})):
        pages = read_sdds(file)
        if len(pages) != 1:
            raise BeamhelmError(f"{file} has {len(pages)} pages; keep the one matrix to use")
        (page,) = pages
        if page.parameters.get("CorrectionMatrixType") == "Inverse":
            raise BeamhelmError(f"{file} holds an inverse; give the response matrix itself")
        numeric = [name for name, column in page.columns.items() if column.dtype.kind in "fi"]
        labels = [name for name in page.columns if name not in numeric]
        if not labels or not numeric:
            raise BeamhelmError(f"{file}: expected a column of BPM names, and one per corrector")
        yield Block(
            list(page.columns["BPMName" if "BPMName" in labels else labels[0]]),
            numeric,
            np.column_stack([page.columns[name] for name in numeric]),
            {"horizontal": "x", "vertical": "y"}.get(page.contents.partition("-")[0], ""),
            [page.units[name] for name in numeric],
        )


def matlab_blocks(path: Path, count_bpms: Tally, count_correctors: Tally) -> list[Block]:
    """The Middle Layer's `Rmat`, or one matrix with lists of its BPM and corrector names."""
    from scipy.io import loadmat

    try:
        variables = loadmat(path, simplify_cells=True)
    except NotImplementedError as error:
        raise BeamhelmError(f"{path}: a version 7.3 file; in MATLAB, save it with -v7") from error
    # SciPy reports damage with anything from zlib.error to IndexError.
    except Exception as error:
        raise BeamhelmError(f"{path}: cannot be read as a MATLAB file: {error}") from error
    found = list(_contents(variables))
    structs = [one for one in found if isinstance(one, dict)]
    if measured := [one for one in structs if {"Data", "Monitor", "Actuator"} <= one.keys()]:
        return [_middle_layer_block(path, one) for one in measured]
    arrays = [one for one in found if isinstance(one, np.ndarray)]
    lists = [[str(name).strip() for name in one.flat] for one in arrays if one.dtype.kind in "UO"]
    bpms, correctors = (
        max(lists, key=tally, default=[]) for tally in (count_bpms, count_correctors)
    )
    shape = (len(bpms), len(correctors))
    matrices = [one for one in arrays if one.dtype.kind in "fiu" and one.shape == shape]
    if len(matrices) != 1:
        raise BeamhelmError(
            f"{path}: expected one matrix, BPMs by correctors, with a cell array of the names of "
            "each, as from save('response.mat', 'response', 'bpms', 'correctors')"
        )
    return [Block(bpms, correctors, matrices[0].astype(float))]


def _contents(value: Any, depth: int = 0) -> Iterator[Any]:
    """Everything inside structs and cell arrays."""
    if hasattr(value, "_fieldnames"):
        value = {name: getattr(value, name) for name in value._fieldnames}
    yield value
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = list(value.flat)
    if isinstance(value, list) and depth < MAX_NESTING:
        for item in value:
            yield from _contents(item, depth + 1)


def _middle_layer_block(path: Path, struct: dict[str, Any]) -> Block:
    """Its devices have a family, a sector and a number, which we join as `BPMx-1-2`."""
    try:
        monitor, actuator = (next(_contents(struct[key])) for key in ("Monitor", "Actuator"))
        bpms, correctors = (
            [f"{one['FamilyName']}-{int(a)}-{int(b)}" for a, b in np.atleast_2d(one["DeviceList"])]
            for one in (monitor, actuator)
        )
        values = np.asarray(struct["Data"], float).reshape(len(bpms), len(correctors))
        unit = f"{monitor['UnitsString']}/{actuator['UnitsString']}"
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise BeamhelmError(f"{path}: an incomplete Middle Layer matrix: {error!r}") from error
    return Block(bpms, correctors, values, units=[unit] * len(correctors))
