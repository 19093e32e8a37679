"""An image saved as text: one row of numbers on each line, under any title."""

import re
from contextlib import suppress

import numpy as np

from beamhelm.core.arrays import Floats

MAX_BYTES = 200_000_000
MAX_TITLE_LINES = 50
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def parse_text_image(text: str, least_columns: int) -> Floats:
    """Raises ValueError. Blank lines, comments, and numbering of rows or columns are left out."""
    lines = [
        (number, line)
        for number, line in enumerate(text.replace('"', "").splitlines(), 1)
        if line.strip(" \t,;|") and not line.lstrip().startswith("#")
    ]
    for start, (_, line) in enumerate(lines[:MAX_TITLE_LINES]):
        for separator in (";", "|", ",", None):
            if _count_numbers(line, separator) >= least_columns:
                return _unnumbered(_rows(lines[start:], separator))
    raise ValueError(f"it is text, but has no row of {least_columns} or more numbers")


def _count_numbers(line: str, separator: str | None) -> int:
    """Zero unless every cell is one."""
    with suppress(ValueError):
        return len(_numbers(_cells(line, separator)))
    return 0


def _cells(line: str, separator: str | None) -> list[str]:
    return line.replace("\N{MINUS SIGN}", "-").strip().rstrip(separator).split(separator)


def _numbers(cells: list[str]) -> Floats:
    return np.array([cell.replace(",", ".") for cell in cells], float)


def _rows(lines: list[tuple[int, str]], separator: str | None) -> Floats:
    rows: list[Floats] = []
    doubtful, decimal_comma = "", separator == ","
    (_, first), *below = lines
    if below and len(_cells(first, separator)) == len(_cells(below[0][1], separator)) - 1:
        lines = below  # Headings, with none over the rows' own numbers.
    for number, line in lines:
        cells = _cells(line, separator)
        try:
            rows.append(_numbers(cells))
        except ValueError as error:
            raise ValueError(f"line {number}: {error!s:.80}") from error
        if len(cells) != len(rows[0]):
            raise ValueError(f"line {number} has {len(cells)} numbers, not {len(rows[0])}")
        for cell in (c.strip() for c in cells if "," in c) if not decimal_comma else ():
            doubtful = doubtful or f"line {number} has {cell!r}"
            decimal_comma |= not _EITHER_WAY.fullmatch(cell)
    if doubtful and not decimal_comma:
        raise ValueError(f"{doubtful}, where ',' may mark decimals or thousands; save it without")
    return np.array(rows)


def _unnumbered(image: Floats) -> Floats:
    """Spreadsheets and pandas number the rows and the columns, from 0 or 1."""

    def counts_up(numbers: Floats) -> bool:
        return len(numbers) > 2 and numbers[0] in (0, 1, 2) and bool((np.diff(numbers) == 1).all())

    return image[int(counts_up(image[0, 1:])) :, int(counts_up(image[1:, 0])) :]
