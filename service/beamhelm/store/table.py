"""Tables as spreadsheets save them: any usual separator, a title, empty rows, decimal commas."""

import csv
import math
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from pydantic_core import to_json

from beamhelm.core.arrays import Floats
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.files import check_file

MAX_BYTES = 100_000_000
MAX_ROWS = 200_000
MAX_TITLE_LINES = 50

_FLAGS = dict.fromkeys(("1", "1.0", "true", "yes", "y", "on"), True)
_FLAGS |= dict.fromkeys(("0", "0.0", "false", "no", "n", "off"), False)
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
"""1,234 and 1.234 are a thousand apart in different countries."""
_DECIMAL = re.compile(r"[+-]?\d*([.,])\d+(?:[eE][+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,'\s])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
"""Otherwise a mark between thousands is beyond doubt: 1,234.5, 1.234.567 or 1 234."""
COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A)")
"""A spreadsheet's errors, such as #REF!, must not make a row vanish."""
_FORMULA = ("=", "+", "-", "@", "\t", "\r")


@lru_cache
def column_key(heading: str) -> str:
    """`Max step`, `MAX_STEP` and `maxStep` are one column. NumPy puts a `#` before a header."""
    return re.sub(r"^#+|[\s_-]", "", heading).casefold()


class Table:
    def __init__(
        self,
        path: Path,
        separator: str,
        headings: list[str],
        records: list[tuple[int, list[str]]],
        header_line: int = 0,
        remarks: Sequence[str] = (),
    ) -> None:
        self.path, self.separator, self.header_line = path, separator, header_line
        self.remarks = remarks
        """The title lines and the comments."""
        self.headings = [_text(heading) for heading in headings]
        self.rows = [Row(self, line, cells) for line, cells in records]
        self._places: dict[str, list[int]] = {}
        for place, heading in enumerate(self.headings):
            self._places.setdefault(column_key(heading), []).append(place)

    def place(self, column: str) -> int | None:
        places = self._places.get(column_key(column), [])
        if len(places) > 1:
            raise BeamhelmError(f"{self.path}: two columns are headed {column!r}")
        return places[0] if places else None

    @cached_property
    def decimal_marks(self) -> set[str]:
        """The marks that some number in the table uses beyond doubt."""
        has_commas = any("," in "".join(row.cells) for row in self.rows)
        if self.separator == "," and not has_commas:
            return {"."}
        cells = (cell.strip() for row in self.rows for cell in row.cells)
        matches = (_DECIMAL.fullmatch(cell) for cell in cells if not _AMBIGUOUS.fullmatch(cell))
        marks = (match[1] for match in matches if match)
        # With no comma anywhere, the first point settles it, which spares a large matrix the rest.
        return set(marks if has_commas else islice(marks, 1))


@dataclass(frozen=True)
class Row:
    table: Table
    line: int
    cells: list[str]

    def error(self, cause: str) -> BeamhelmError:
        return BeamhelmError(f"{self.table.path}, row {self.line}: {cause}")

    def text(self, column: str) -> str:
        """A cell's text; empty where the table has no such column."""
        return self.text_at(self.table.place(column))

    def text_at(self, place: int | None) -> str:
        return "" if place is None or place >= len(self.cells) else _text(self.cells[place])

    def number(self, column: str) -> float | None:
        return self.required_number(column) if self.text(column) else None

    def required_number(self, column: str) -> float:
        return self._parse(self.text(column), column)

    def numbers_at(self, places: Sequence[int]) -> Floats:
        if self.table.decimal_marks == {"."}:
            # A matrix has up to millions of cells; go cell by cell only to name a fault.
            with suppress(ValueError, IndexError):
                values = np.array([self.cells[place] for place in places], float)
                if np.isfinite(values).all():
                    return values
        return np.array([self._parse(self.text_at(at), self.table.headings[at]) for at in places])

    def flag(self, column: str, default: bool) -> bool:
        text = self.text(column)
        if text and text.casefold() not in _FLAGS:
            raise self.error(f"{column} is {text!r:.40}; write true or false")
        return _FLAGS.get(text.casefold(), default)

    def _parse(self, text: str, column: str) -> float:
        if not text:
            raise self.error(f"{column} is missing")
        plain = text.replace("\N{MINUS SIGN}", "-")
        column = column or "the value"
        if _AMBIGUOUS.fullmatch(plain):
            if self.table.decimal_marks != {plain[-4]}:
                raise self.error(
                    f"{column} is {text!r}, where {plain[-4]!r} may mark decimals or thousands; "
                    "write it with no thousands separator, or with a fourth decimal"
                )
        elif grouped := _GROUPED.fullmatch(plain):
            plain = plain.replace(grouped[1], "")
        with suppress(ValueError):
            if math.isfinite(value := float(plain.replace(",", "."))):
                return value
        raise self.error(f"{column} is {text!r:.40}, which is not a plain, finite number")


def read_table(path: Path, required: Sequence[str]) -> Table:
    """The table under the first row that has the `required` headings."""
    keys = {column_key(column) for column in required}
    table = find_table(
        path,
        lambda cells: len(keys.intersection(map(column_key, cells))),
        f"the headings {', '.join(required)}",
    )
    if missing := [column for column in required if table.place(column) is None]:
        raise BeamhelmError(f"{path}: there is no column headed {', '.join(missing)}")
    return table


def find_table(path: Path, likeness: Callable[[list[str]], int], header: str) -> Table:
    """The table under the row that is most like a header, with whichever separator makes it so."""
    check_file(path, MAX_BYTES)
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            opening = list(islice(file, MAX_TITLE_LINES))
            scores = {
                (line, separator): likeness([_text(cell) for cell in cells])
                for separator in ",;\t|"
                for line, text in enumerate(opening)
                for cells in csv.reader([text[: csv.field_size_limit()]], delimiter=separator)
            }
            if not any(scores.values()):
                raise BeamhelmError(
                    f"{path}: found no row with {header}, between commas, semicolons or tabs"
                )
            # A header that is commented out counts only if there is no other as good.
            skipped, separator = max(scores, key=lambda at: (scores[at], opening[at[0]][0] != "#"))
            lines = [*opening[skipped:], *islice(file, MAX_ROWS)]
            return _read_rows(path, opening[:skipped], lines, separator)
    except UnicodeDecodeError as error:
        raise BeamhelmError(f"{path}: not UTF-8 text; save it as CSV UTF-8") from error
    except csv.Error as error:
        raise BeamhelmError(f"{path}: not a CSV table: {error}") from error


def _read_rows(path: Path, title: list[str], lines: list[str], separator: str) -> Table:
    if len(lines) > MAX_ROWS:
        raise BeamhelmError(f"{path}: a table may have at most {MAX_ROWS} rows")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    headings = next(reader)
    width = max(place for place, heading in enumerate(headings) if heading.strip()) + 1
    records, remarks = [], list(title)
    for cells in reader:
        line, joined = len(title) + reader.line_num, "".join(cells)
        content = joined.strip()
        if COMMENT.match(content):
            remarks.append(" ".join(cells))
            continue
        if not content or cells == headings:
            continue
        if "".join(cells[width:]).strip():
            raise BeamhelmError(f"{path}, row {line}: there are more cells than headings")
        if "\n" in joined and any(
            "\n" in cell and cell.count(separator) >= width - 1 > 0 for cell in cells
        ):
            raise BeamhelmError(f"{path}, row {line}: a quote opened above has swallowed rows")
        records.append((line, cells))
    return Table(path, separator, headings[:width], records, len(title) + 1, remarks)


def _text(cell: str) -> str:
    cell = cell.strip()
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA) else cell


def write_table(
    path: Path, header: Sequence[str], rows: Iterable[Sequence[object]], exact: Floats | None = None
) -> None:
    """Write a new file; an existing one raises `FileExistsError`. Text never becomes a formula.

    `exact` holds further columns, which keep every digit.
    """
    lines = csv_lines([map(_cell, header)]) + csv_lines((map(_cell, row) for row in rows), exact)
    with path.open("x", encoding="utf-8", newline="") as file:
        file.writelines(lines)


def csv_lines(
    rows: Iterable[Iterable[object]], numbers: Floats | None = None, end: str = "\n"
) -> list[str]:
    """Each row as a line, followed by its row of `numbers`. These read back exactly, and NaN is
    empty. `csv` would take several times as long over them."""
    lines: list[str] = []
    csv.writer(SimpleNamespace(write=lines.append), lineterminator=end).writerows(rows)
    if numbers is None:
        return lines
    text = to_json(numbers.tolist()).decode().replace("NaN", "").replace("Infinity", "inf")
    pairs = zip(lines, text[2:-2].split("],["), strict=True)
    return [f"{line.removesuffix(end)},{cells}{end}" for line, cells in pairs]


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.12g}"
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA) else value
