"""Reads what commands are given as text, and lays out what they print."""

from collections.abc import Sequence

from beamhelm.core.errors import BeamhelmError


def comma_list(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def pairs(assignments: list[str]) -> dict[str, float | str]:
    """`KEY=VALUE` arguments. A value is a number where it reads as one."""
    found: dict[str, float | str] = {}
    for assignment in assignments:
        key, _, value = assignment.rpartition("=")
        if not key or not value:
            raise BeamhelmError(f"{assignment!r} is not of the form KEY=VALUE")
        try:
            found[key] = float(value)
        except ValueError:
            found[key] = value
    return found


def numbers(assignments: list[str], scale: float = 1.0) -> dict[str, float]:
    found = {}
    for name, value in pairs(assignments).items():
        if isinstance(value, str):
            raise BeamhelmError(f"'{name}={value}' is not of the form NAME=NUMBER")
        found[name] = scale * value
    return found


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """A table whose columns are padded to their widest cell."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
