"""A position for each of some BPMs, from a table of two columns: a golden orbit, or offsets."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from beamhelm.core.errors import BeamhelmError
from beamhelm.core.units import parse_unit
from beamhelm.core.wiring import Sensor
from beamhelm.store.table import Table, column_key, find_table

_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?[.,\d]*\d([eE][-+]?\d+)?")
_HEADING = re.compile(
    r"^(bpm|device|monitor|name|pv)s?([\s_]?(name|id))?$|[\s_(\[/][mcuµμn]?m[)\]]?$", re.IGNORECASE
)
"""A heading for the names, or one that ends in a length's unit."""


def read_positions(path: Path, bpms: Sequence[Sensor], column: str) -> dict[str, float]:
    """In metres, by the BPMs' names. A table of more than two columns must have one so headed.

    A row names a BPM or its PV. The unit is the heading's, as in `offset (um)`, or else the BPM's.
    """
    known = {key.casefold(): bpm for bpm in bpms for key in (bpm.pv, bpm.name)}
    table = _table(path, bpms[0].name)
    names, values = _columns(table, known, column)
    scale = _heading_scale(path, table.headings[values])
    found: dict[str, float] = {}
    for row in table.rows:
        if not row.text_at(values):
            continue
        if (bpm := known.get(row.text_at(names).casefold())) is None:
            raise row.error(f"the loop has no BPM named {row.text_at(names)!r:.60}")
        if bpm.name in found:
            raise row.error(f"{bpm.name} is given twice")
        found[bpm.name] = float(row.numbers_at([values])[0]) * (scale or bpm.scale)
    if not found:
        raise BeamhelmError(f"{path}: no BPM has a value")
    return found


def _table(path: Path, example: str) -> Table:
    """The header may be left out, and the first row of data then marks where the table starts."""

    def likeness(cells: list[str]) -> int:
        filled = list(filter(None, cells))
        if len(filled) < 2 or filled[0].startswith("#"):
            return 0
        if any(map(_NUMBER.fullmatch, filled)):
            # A wrong separator leaves the right one in a cell, as in `B1;0` and `5`.
            return 1 if any(re.search(r"[;\t|]", cell) for cell in filled) else 2
        return 3 * any(map(_HEADING.search, filled))

    table = find_table(path, likeness, f"a BPM's name, such as {example}, and a position")
    if not any(map(_NUMBER.fullmatch, table.headings)):
        return table
    rows = [(row.line, row.cells) for row in table.rows]
    first = (rows[0][0] - 1 if rows else 1, table.headings)
    return Table(path, table.separator, [""] * len(table.headings), [first, *rows])


def _columns(table: Table, known: Mapping[str, Sensor], column: str) -> tuple[int, int]:
    """Where the names are, and the positions."""
    places = [at for at in range(len(table.headings)) if any(r.text_at(at) for r in table.rows)]
    names = max(
        places or [0], key=lambda at: sum(r.text_at(at).casefold() in known for r in table.rows)
    )
    others = [at for at in places if at != names]
    if len(others) > 1:
        others = [at for at in others if column_key(table.headings[at]).startswith(column)]
    if len(others) != 1:
        raise BeamhelmError(
            f"{table.path}: give two columns, names and positions, or a value under `{column}`"
        )
    return names, others[0]


def _heading_scale(path: Path, heading: str) -> float | None:
    words = re.findall(r"[^\W\d_]+", heading)
    unit = parse_unit(words[-1]) if words else None
    if unit and unit.si == "m":
        return unit.scale
    if re.search(r"[(\[]", heading):
        raise BeamhelmError(f"{path}: the heading {heading!r} names none of m, mm, um and nm")
    return None
