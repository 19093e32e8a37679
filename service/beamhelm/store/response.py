"""Response matrices, from CSV, SDDS or MATLAB. Rows and columns are matched by name."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.text import some
from beamhelm.core.units import parse_unit
from beamhelm.core.wiring import Actuator, Signal, Wiring
from beamhelm.store.matrix_files import Block, matlab_blocks, sdds_blocks
from beamhelm.store.table import MAX_BYTES, find_table, write_table


def _element_key(label: str) -> str:
    """ELEGANT may number an element that occurs only once."""
    return label.casefold().removesuffix("#1")


class _Directory:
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
        """Each device that is labelled, to its place among the labels."""
        places: dict[int, int] = {}
        for place, label in enumerate(labels):
            index = self.find(label, plane)
            if index is not None and places.setdefault(index, place) != place:
                raise BeamhelmError(f"{path}: {label} appears twice")
        return places


def read_response(path: Path, wiring: Wiring) -> Floats:
    """Sensors by actuators, in m/rad and m/Hz. Devices that the table lacks are left out."""
    bpms, correctors = _Directory(wiring.sensors), _Directory(wiring.actuators)
    matrix = np.zeros((len(wiring.sensors), len(wiring.actuators)))
    given = np.zeros(matrix.shape, bool)
    for block in _blocks(path, bpms, correctors):
        rows = bpms.match(path, block.bpms, block.plane)
        columns = correctors.match(path, block.correctors, block.plane)
        if not rows or not columns:
            continue
        units = block.units or [""] * len(block.correctors)
        to_si = [_to_si(path, units[at], wiring.actuators[index]) for index, at in columns.items()]
        cells = np.ix_(list(rows), list(columns))
        if given[cells].any():
            raise BeamhelmError(f"{path} holds several matrices for the same devices; keep one")
        matrix[cells] = block.values[np.ix_(list(rows.values()), list(columns.values()))] * to_si
        given[cells] = True
    _check(path, wiring, matrix, given)
    return matrix


def write_response(path: Path, wiring: Wiring, matrix: Floats) -> None:
    """A new CSV file."""
    rows = ([bpm.name, *row] for bpm, row in zip(wiring.sensors, matrix.tolist(), strict=True))
    write_table(path, ["name", *(one.name for one in wiring.actuators)], rows)


def _blocks(path: Path, bpms: _Directory, correctors: _Directory) -> Iterable[Block]:
    if path.stat().st_size > MAX_BYTES:
        raise BeamhelmError(f"{path}: a matrix file may hold at most {MAX_BYTES} bytes")
    with path.open("rb") as file:
        opening = file.read(6)
    if opening[:4] == b"SDDS" and opening[4:5].isdigit():
        return sdds_blocks(path)
    if path.suffix.lower() == ".mat":
        return matlab_blocks(path, bpms.count, correctors.count)
    return [_csv_block(path, bpms, correctors)]


def _csv_block(path: Path, bpms: _Directory, correctors: _Directory) -> Block:
    example = correctors.devices[0].name
    table = find_table(path, correctors.count, f"the device table's correctors, such as {example}")
    places = [at for at, label in enumerate(table.headings) if correctors.find(label) is not None]
    others = sorted(set(range(len(table.headings))).difference(places))
    if not others:
        raise BeamhelmError(f"{path}: the header needs one leading cell, above the BPM names")
    lead = max(others, key=lambda at: bpms.count([row.text_at(at) for row in table.rows]))
    rows = [row for row in table.rows if bpms.find(row.text_at(lead)) is not None]
    values = np.array([row.numbers_at(places) for row in rows])
    # Rows and table refer to each other, so millions of cells would wait for the collector.
    table.rows.clear()
    return Block([row.text_at(lead) for row in rows], [table.headings[at] for at in places], values)


def _to_si(path: Path, stated: str, actuator: Actuator) -> float:
    if not stated:
        return 1.0
    length, _, kick = stated.partition("/")
    above, below, own = parse_unit(length), parse_unit(kick), parse_unit(actuator.unit)
    if above and below and own and above.si == "m":
        if below.si == own.si:
            return above.scale * own.scale / (below.scale * actuator.scale)
        if (below.si, own.si) == ("rad", "A"):
            return above.scale / below.scale
    raise BeamhelmError(
        f"{path}: the response to {actuator.name} is in {stated!r}, "
        f"which does not suit its unit, {actuator.unit}"
    )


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
