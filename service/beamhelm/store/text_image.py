"""An image saved as text: one row of numbers on each line, under any title."""

import re
import unicodedata

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.store.table import COMMENT, MAX_TITLE_LINES

MAX_BYTES = 200_000_000
_NUMBER = re.compile(r"[+-]?\d+(?:[.,]\d*)?(?:[eE][+-]?\d+)?")
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def parse_text_image(text: str, least_columns: int) -> Floats:
    """Raises ValueError. Blank lines, comments, and numbering of rows or columns are left out."""
    plain = unicodedata.normalize("NFKC", text).replace('"', "").replace("\N{MINUS SIGN}", "-")
    lines = [
        (number, line)
        for number, line in enumerate(plain.splitlines(), 1)
        if line.strip(" \t,;|") and not COMMENT.match(line.lstrip())
    ]
    for start, (_, line) in enumerate(lines[:MAX_TITLE_LINES]):
        for separator in (";", "|", ",", None):
            numbers = [cell for cell in _cells(line, separator) if _NUMBER.fullmatch(cell.strip())]
            if len(numbers) >= least_columns:
                image = _rows(lines[start + _counts_up(_numbers(numbers)) :], separator)
                return image[:, 1:] if image.size and _counts_up(image[:, 0]) else image
    raise ValueError(f"it is text, but has no row of {least_columns} or more numbers")


def _counts_up(numbers: Floats) -> bool:
    """Whether the values count up by one, as spreadsheets and pandas number rows and columns."""
    return len(numbers) > 2 and numbers[0] in (0, 1) and bool((np.diff(numbers) == 1).all())


def _cells(line: str, separator: str | None) -> list[str]:
    return line.strip().rstrip(separator).split(separator)


def _numbers(cells: list[str]) -> Floats:
    return np.array([cell.replace(",", ".") for cell in cells], float)


def _rows(lines: list[tuple[int, str]], separator: str | None) -> Floats:
    rows: list[Floats] = []
    doubtful, decimal_comma = "", separator == ","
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
    return np.array(rows, ndmin=2)
