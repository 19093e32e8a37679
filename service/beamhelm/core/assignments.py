"""`KEY=VALUE` words, as operators type them on a command line or put them to a PV."""

import math
from collections.abc import Iterable

from beamhelm.core.errors import RefusedError


def pairs(assignments: Iterable[str]) -> dict[str, float | str]:
    """A value is a number where it reads as a finite one."""
    found: dict[str, float | str] = {}
    for assignment in assignments:
        key, _, value = (part.strip() for part in assignment.rpartition("="))
        if not key or not value:
            raise RefusedError(f"{assignment!r:.80} is not of the form KEY=VALUE")
        if key in found:
            raise RefusedError(f"{key:.80} is given twice")
        try:
            number = float(value.replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            number = math.nan
        found[key] = number if math.isfinite(number) else value
    return found


def numbers(assignments: Iterable[str], scale: float = 1.0) -> dict[str, float]:
    found = {}
    for name, value in pairs(assignments).items():
        if isinstance(value, str):
            raise RefusedError(f"'{name:.80}={value:.40}' is not of the form NAME=NUMBER")
        found[name] = scale * value
    return found


def targets_and_bounds(assignments: Iterable[str]) -> dict[str, dict[str, float]]:
    """The `targets`, `low` and `high` of `KEY=VALUE` and `KEY=LOW..HIGH`. An end may be open."""
    found: dict[str, list[str]] = {"targets": [], "low": [], "high": []}
    for assignment in assignments:
        key, _, value = assignment.rpartition("=")
        if "..." in value:
            # `0...5` may end at 5 or at 0.5.
            raise RefusedError(f"{assignment!r:.80}: give bounds with two dots, as in 0..0.5")
        low, ranged, high = value.partition("..")
        if not (key and ranged and (low or high)):
            found["targets"].append(assignment)
            continue
        found["low"] += [f"{key}={low}"] if low else []
        found["high"] += [f"{key}={high}"] if high else []
    return {field: numbers(given) for field, given in found.items()}
