"""A position for each of some BPMs, from a table of two columns: a golden orbit, or offsets."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path

from beamhelm.core.errors import BeamhelmError
from beamhelm.core.units import parse_unit, same_unit
from beamhelm.core.wiring import Sensor
from beamhelm.store.table import Row, Table, column_key, find_table

_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?[.,\d]*\d([eE][-+]?\d+)?")
_NAMES_HEADING = re.compile(r"(bpm|device|monitor|name|pv)s?(name|id)?")
_WORD_BREAK = re.compile(r"[\W\d_]+|(?<=[a-z]{2})(?=[A-Z])")


def read_positions(path: Path, bpms: Sequence[Sensor], column: str) -> dict[str, float]:
    """In metres, by the BPMs' names. Of several columns of numbers, `column` heads the right one.

    A row names a BPM or its PV. The unit is the heading's, as in `offset (um)`, or else that in
    a `unit` column, or else the BPM's own.
    """
    known = {key.casefold(): bpm for bpm in bpms for key in (bpm.pv, bpm.name)}
    table = _table(path, known, bpms[0].name)
    names, values = _columns(table, known, column)
    scale = _heading_scale(path, table.headings[values])
    # A bare `m` is too common in a title to be taken for a unit.
    mentioned = _lengths(" ".join([*table.remarks, *table.headings])) - {1.0}
    found: dict[str, float] = {}
    for row in table.rows:
        if not row.text_at(values):
            continue
        if (bpm := known.get(row.text_at(names).casefold())) is None:
            raise row.error(f"the loop has no BPM named {row.text_at(names)!r:.60}")
        if bpm.name in found:
            raise row.error(f"{bpm.name} is given twice")
        value = float(row.numbers_at([values])[0])
        found[bpm.name] = value * (scale or _row_scale(row, bpm, mentioned, column))
    if not found:
        raise BeamhelmError(f"{path}: no BPM has a value")
    return found


def _table(path: Path, known: Mapping[str, Sensor], example: str) -> Table:
    """The header may be left out, and the first row of data then marks where the table starts."""

    def is_data(cells: list[str]) -> bool:
        return any(cell.casefold() in known or _NUMBER.fullmatch(cell) for cell in cells)

    def likeness(cells: list[str]) -> int:
        filled = list(filter(None, cells))
        if len(filled) < 2:
            return 0
        if is_data(filled):
            if filled[0].startswith("#"):
                return 0
            # A wrong separator leaves the right one in a cell, as in `B1;0` and `5`.
            return 1 if any(re.search(r"[;\t|]", cell) for cell in filled) else 2
        heads_names = any(_NAMES_HEADING.fullmatch(column_key(cell)) for cell in filled)
        return 4 * heads_names + 3 * any(map(_lengths, filled))

    table = find_table(path, likeness, f"a BPM's name, such as {example}, and a position")
    if not is_data(table.headings):
        return table
    records = [(table.header_line, table.headings), *((row.line, row.cells) for row in table.rows)]
    return Table(path, table.separator, [""] * len(table.headings), records, remarks=table.remarks)


def _columns(table: Table, known: Mapping[str, Sensor], column: str) -> tuple[int, int]:
    """Where the names are, and the positions."""
    places = [at for at in range(len(table.headings)) if any(r.text_at(at) for r in table.rows)]
    names = max(
        places or [0], key=lambda at: sum(r.text_at(at).casefold() in known for r in table.rows)
    )
    others = [at for at in places if at not in (names, _unit_place(table))]
    if headed := [
        at for at, one in enumerate(table.headings) if column_key(one).startswith(column)
    ]:
        others = [at for at in others if at in headed]
    elif len(others) > 1:
        # Columns of remarks leave no doubt.
        others = [at for at in others if any(_NUMBER.fullmatch(r.text_at(at)) for r in table.rows)]
    if len(others) != 1:
        raise BeamhelmError(
            f"{table.path}: give two columns, names and positions, or a value under `{column}`"
        )
    return names, others[0]


def _unit_place(table: Table) -> int | None:
    return table.place("units" if table.place("unit") is None else "unit")


def _lengths(text: str) -> set[float]:
    """The size in metres of each unit of length that is a word of this text."""
    units = map(parse_unit, _WORD_BREAK.split(unicodedata.normalize("NFKC", text)))
    return {unit.scale for unit in units if unit and unit.si == "m"}


def _heading_scale(path: Path, heading: str) -> float | None:
    scales = _lengths(heading)
    if len(scales) > 1 or (not scales and re.search(r"[(\[]", heading)):
        raise BeamhelmError(
            f"{path}: the heading {heading!r:.60} must name one of m, mm, um and nm"
        )
    return min(scales, default=None)


def _row_scale(row: Row, bpm: Sensor, mentioned: set[float], column: str) -> float:
    """Metres in one unit, where the positions' heading gives none."""
    text = row.text_at(_unit_place(row.table))
    if (unit := parse_unit(text)) and unit.si == "m":
        return unit.scale
    if text and not same_unit(text, bpm.unit):
        raise row.error(f"unit is {text!r:.40}; use m, mm, um or nm")
    if not text and mentioned - {bpm.scale}:
        raise row.error(
            f"{bpm.name} reads in {bpm.unit}, but the file mentions another unit; put the "
            f"positions' unit in their heading, as in `name,{column} (um)`"
        )
    return bpm.scale
