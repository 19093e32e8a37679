"""The labelled blocks of numbers in another code's response-matrix file."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.files import check_file
from beamhelm.store.matlab import MAX_NESTING, read_matlab
from beamhelm.store.sdds import read_sdds
from beamhelm.store.table import MAX_BYTES

NameCounter = Callable[[list[str]], int]
"""How many of these names the device table knows."""


@dataclass(frozen=True)
class MatrixBlock:
    sensors: Sequence[str]
    actuators: Sequence[str]
    values: Floats
    plane: str = ""
    """Where the file names one; its labels then need only be unique within that plane."""
    units: Sequence[str] = ()
    """By actuator, such as `mm/A`. Without them the values are not converted."""


def sdds_blocks(path: Path) -> Iterator[MatrixBlock]:
    """ELEGANT writes each plane to a file of its own: NAME.hrm, and NAME.vrm beside it."""
    twins = (path.name.replace(".hrm", ".vrm"), path.name.replace(".vrm", ".hrm"))
    for file in sorted(filter(Path.exists, {path, *map(path.with_name, twins)})):
        check_file(file, MAX_BYTES)
        pages = read_sdds(file)
        if len(pages) != 1:
            raise BeamhelmError(f"{file} has {len(pages)} pages; keep the one matrix to use")
        (page,) = pages
        if page.parameters.get("CorrectionMatrixType") == "Inverse":
            raise BeamhelmError(f"{file} holds an inverse; give the response matrix itself")
        numeric = [name for name, column in page.columns.items() if column.dtype.kind in "fi"]
        labels = [name for name in page.columns if name not in numeric]
        if not labels or not numeric:
            raise BeamhelmError(f"{file}: expected a column of row names, and columns of numbers")
        yield MatrixBlock(
            list(page.columns["BPMName" if "BPMName" in labels else labels[0]]),
            numeric,
            np.column_stack([page.columns[name] for name in numeric]),
            {"horizontal": "x", "vertical": "y"}.get(page.contents.partition("-")[0], ""),
            [page.units[name] for name in numeric],
        )


def matlab_blocks(
    path: Path, count_sensors: NameCounter, count_actuators: NameCounter
) -> list[MatrixBlock]:
    """The Middle Layer's `Rmat`, or one matrix with lists of its BPM and corrector names."""
    found = list(_contents(read_matlab(path, preferred="Rmat")))
    structs = [one for one in found if isinstance(one, dict)]
    if measured := [one for one in structs if {"Data", "Monitor", "Actuator"} <= one.keys()]:
        return [_middle_layer_block(path, one) for one in measured]
    arrays = [one for one in found if isinstance(one, np.ndarray)]
    lists = [[str(name).strip() for name in one.flat] for one in arrays if one.dtype.kind in "UO"]
    lists += [[one] for one in found if isinstance(one, str)]
    sensors, actuators = (
        max(lists, key=count, default=[]) for count in (count_sensors, count_actuators)
    )
    # MATLAB files are read without their axes of length one.
    shape = tuple(size for size in (len(sensors), len(actuators)) if size != 1)
    numbers = [np.asarray(one) for one in found if isinstance(one, np.ndarray | float | int)]
    matrices = [one for one in numbers if one.dtype.kind in "fiu" and one.shape == shape]
    if len(matrices) != 1:
        raise BeamhelmError(
            f"{path}: expected one matrix, with a cell array of the names of its rows and one for "
            "its columns, as from save('response.mat', 'response', 'rows', 'columns')"
        )
    values = matrices[0].astype(float).reshape(len(sensors), len(actuators))
    return [MatrixBlock(sensors, actuators, values)]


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


def _middle_layer_block(path: Path, struct: dict[str, Any]) -> MatrixBlock:
    """Its devices have a family, a sector and a number, which we join as `BPMx-1-2`."""
    try:
        monitor, actuator = (next(_contents(struct[key])) for key in ("Monitor", "Actuator"))
        sensors, actuators = (
            [f"{one['FamilyName']}-{int(a)}-{int(b)}" for a, b in np.atleast_2d(one["DeviceList"])]
            for one in (monitor, actuator)
        )
        values = np.asarray(struct["Data"], float).reshape(len(sensors), len(actuators))
        unit = f"{monitor['UnitsString']}/{actuator['UnitsString']}"
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise BeamhelmError(f"{path}: an incomplete Middle Layer matrix: {error!r}") from error
    return MatrixBlock(sensors, actuators, values, units=[unit] * len(actuators))
