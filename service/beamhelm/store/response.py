"""Response matrices, from CSV, SDDS or MATLAB. Rows and columns are matched by name."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.files import check_file
from beamhelm.core.text import some
from beamhelm.core.units import is_frequency, unit_ratio
from beamhelm.core.wiring import Signal, Terms, Wiring
from beamhelm.store.matrix_files import MatrixBlock, matlab_blocks, sdds_blocks
from beamhelm.store.table import MAX_BYTES, find_table, write_table


def _element_key(label: str) -> str:
    """An element's name for matching. ELEGANT may number an element that occurs only once."""
    return label.casefold().removesuffix("#1")


class _DeviceIndex:
    """Finds a device by its name or, failing that, by the element that the table gives it."""

    def __init__(self, devices: Sequence[Signal]) -> None:
        self.devices = devices
        self._by_name = {one.name.casefold(): index for index, one in enumerate(devices)}
        self._by_element: dict[tuple[str, str], list[int]] = {}
        for index, one in enumerate(devices):
            for plane in {one.plane, ""} if one.element else ():
                self._by_element.setdefault((_element_key(one.element), plane), []).append(index)

    def find(self, label: str, plane: str = "") -> int | None:
        key = label.casefold()
        for name in (key, key + plane):
            index = self._by_name.get(name)
            if index is not None and plane in ("", self.devices[index].plane):
                return index
        sharing = self._by_element.get((_element_key(label), plane), [])
        return sharing[0] if len(sharing) == 1 else None

    def count(self, labels: list[str]) -> int:
        return sum(self.find(label) is not None for label in labels)

    def match(self, path: Path, labels: Sequence[str], plane: str) -> dict[int, int]:
        """Maps each device that the labels name to the index of its label."""
        places: dict[int, int] = {}
        for place, label in enumerate(labels):
            index = self.find(label, plane)
            if index is not None and places.setdefault(index, place) != place:
                raise BeamhelmError(f"{path}: {label} appears twice")
        return places


def read_response(path: Path, wiring: Wiring) -> Floats:
    """Sensors by actuators. Devices that the table lacks are left out.

    It is in the units that the loop computes in: each device's own, times its `scale`.
    """
    sensors, actuators = _DeviceIndex(wiring.sensors), _DeviceIndex(wiring.actuators)
    matrix = np.zeros((len(wiring.sensors), len(wiring.actuators)))
    given = np.zeros(matrix.shape, bool)
    for block in _blocks(path, sensors, actuators, wiring.terms):
        rows = sensors.match(path, block.sensors, block.plane)
        columns = actuators.match(path, block.actuators, block.plane)
        if not rows or not columns:
            continue
        factors = _unit_factors(path, wiring, block.units, list(rows), columns)
        cells = np.ix_(list(rows), list(columns))
        if given[cells].any():
            raise BeamhelmError(f"{path} holds several matrices for the same devices; keep one")
        matrix[cells] = block.values[np.ix_(list(rows.values()), list(columns.values()))] * factors
        given[cells] = True
    _check(path, wiring, matrix, given)
    return matrix


def write_response(path: Path, wiring: Wiring, matrix: Floats) -> None:
    """A new CSV file."""
    rows = (
        [sensor.name, *row] for sensor, row in zip(wiring.sensors, matrix.tolist(), strict=True)
    )
    write_table(path, ["name", *(one.name for one in wiring.actuators)], rows)


def keep_response(path: Path, wiring: Wiring, matrix: Floats) -> None:
    """A CSV file with every digit, which is on the disk when this returns."""
    path.parent.mkdir(parents=True, exist_ok=True)
    names = ([sensor.name] for sensor in wiring.sensors)
    write_table(path, ["name", *(one.name for one in wiring.actuators)], names, exact=matrix)
    with path.open("ab") as file:
        os.fsync(file.fileno())


def _blocks(
    path: Path, sensors: _DeviceIndex, actuators: _DeviceIndex, terms: Terms
) -> Iterable[MatrixBlock]:
    check_file(path, MAX_BYTES)
    with path.open("rb") as file:
        opening = file.read(6)
    if opening[:4] == b"SDDS" and opening[4:5].isdigit():
        return sdds_blocks(path)
    if path.suffix.lower() == ".mat":
        return matlab_blocks(path, sensors.count, actuators.count)
    return [_csv_block(path, sensors, actuators, terms)]


def _csv_block(
    path: Path, sensors: _DeviceIndex, actuators: _DeviceIndex, terms: Terms
) -> MatrixBlock:
    example = actuators.devices[0].name
    header = f"the device table's {terms.actuator}s, such as {example}"
    table = find_table(path, actuators.count, header)
    places = [at for at, label in enumerate(table.headings) if actuators.find(label) is not None]
    others = sorted(set(range(len(table.headings))).difference(places))
    if not others:
        raise BeamhelmError(
            f"{path}: the header needs one leading cell, above the {terms.sensor}s' names"
        )
    lead = max(others, key=lambda at: sensors.count([row.text_at(at) for row in table.rows]))
    rows = [row for row in table.rows if sensors.find(row.text_at(lead)) is not None]
    values = np.array([row.numbers_at(places) for row in rows])
    # Rows and table refer to each other, so millions of cells would wait for the collector.
    table.rows.clear()
    return MatrixBlock(
        [row.text_at(lead) for row in rows], [table.headings[at] for at in places], values
    )


def _unit_factors(
    path: Path, wiring: Wiring, units: Sequence[str], rows: list[int], columns: dict[int, int]
) -> Floats:
    """Converts a block from the units that its file states for each column."""
    factors = np.ones((len(rows), len(columns)))
    alike: dict[tuple[str, float], list[int]] = {}
    for place, row in enumerate(rows if units else ()):
        alike.setdefault((wiring.sensors[row].unit, wiring.sensors[row].scale), []).append(place)
    for places in alike.values():
        sensor = wiring.sensors[rows[places[0]]]
        for column, (index, at) in enumerate(columns.items()):
            factors[places, column] = _factor(path, units[at], sensor, wiring.actuators[index])
    return factors


def _factor(path: Path, stated: str, sensor: Signal, actuator: Signal) -> float:
    if not stated:
        return 1.0
    # Either unit may be a quotient itself, as in MV/m/A.
    for at in (at for at, character in enumerate(stated) if character == "/"):
        above, below = _size(stated[:at], sensor, "m"), _size(stated[at + 1 :], actuator, "rad")
        if above and below:
            return above / below
    raise BeamhelmError(
        f"{path}: the response to {actuator.name} is in {stated!r:.60}, but the device table has "
        f"{sensor.name} in {sensor.unit!r} and {actuator.name} in {actuator.unit!r}"
    )


def _size(stated: str, device: Signal, calibrated_to: str) -> float | None:
    """One `stated` unit, in those that the loop computes in. A device with no unit takes any."""
    if ratio := unit_ratio(stated, device.unit):
        return ratio * device.scale
    if device.scale != 1 and not is_frequency(device.unit):
        return unit_ratio(stated, calibrated_to)
    return None if device.unit else 1.0


def _check(path: Path, wiring: Wiring, matrix: Floats, given: Mask) -> None:
    for noun, devices, axis in (("row", wiring.sensors, 1), ("column", wiring.actuators, 0)):
        if absent := [devices[at].name for at in np.flatnonzero(~given.any(axis))]:
            raise BeamhelmError(f"{path}: there is no {noun} for {some(absent, 5)}")
    # A file may leave out the coupling between the planes.
    planes = np.array([one.plane for one in wiring.sensors])
    needed = planes[:, None] == np.array([one.plane for one in wiring.actuators])
    if (faults := (needed & ~given) | ~np.isfinite(matrix)).any():
        row, column = np.argwhere(faults)[0]
        raise BeamhelmError(
            f"{path}: there is no finite response of {wiring.sensors[row].name} "
            f"to {wiring.actuators[column].name}"
        )
    if not matrix.any():
        raise BeamhelmError(f"{path}: every response is zero")
