"""Reads what commands are given as text, and lays out what they print."""

from collections.abc import Sequence


def comma_list(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """A table whose columns are padded to their widest cell."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
