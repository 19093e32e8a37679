"""Finds devices and settings by the names and patterns that operators type."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import TypeVar

from beamhelm.core.errors import RefusedError
from beamhelm.core.wiring import Signal

Value = TypeVar("Value")


def by_name(
    given: Mapping[str, Value], devices: Sequence[Signal], noun: str, plane: str = ""
) -> dict[str, Value]:
    """Each value under every device that its name or pattern matches, in any letter case."""
    names = {d.name.casefold(): d.name for d in devices if plane.casefold() in ("", d.plane)}
    found: dict[str, Value] = {}
    for typed, value in given.items():
        key = typed.casefold()
        matches = [key] if key in names else [name for name in names if fnmatchcase(name, key)]
        if not matches:
            where = f" in plane {plane!r:.20}" if plane else ""
            raise RefusedError(f"this loop has no {noun} named {typed!r:.110}{where}")
        found |= {names[name]: value for name in matches}
    return found


def setting_keys(typed: str, keys: Iterable[str]) -> list[str]:
    """The key itself, or those that continue it after a dot: `gain` is `gain.x` and `gain.y`."""
    wanted = typed.casefold()
    known = {key: key.casefold() for key in keys}
    exact = [key for key, folded in known.items() if folded == wanted]
    return exact or [key for key, folded in known.items() if folded.startswith(f"{wanted}.")]
