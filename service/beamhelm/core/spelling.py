"""Finds the name that a misspelt one was meant to be."""

from collections.abc import Container
from string import ascii_lowercase

_LETTERS = f"{ascii_lowercase}_"
# Shorter names all resemble each other, and longer ones are not typed.
_LENGTHS = range(3, 65)


def meant(typed: str, names: Container[str], *, changed: bool = True) -> str | None:
    """One of the lower-case `names` that has one letter more, less, swapped or `changed`.

    Digits never count, since names that differ in a number belong to different devices.
    """
    if len(typed) not in _LENGTHS or typed in names:
        return None
    slips = []
    for at in range(len(typed) + 1):
        start, rest = typed[:at], typed[at:]
        slips += [start + letter + rest for letter in _LETTERS]
        if rest and not rest[0].isdigit():
            slips += [start + letter + rest[1:] for letter in ("", *_LETTERS * changed)]
        if not rest[:2].isdigit():
            slips.append(start + rest[:2][::-1] + rest[2:])
    return next((slip for slip in slips if slip in names), None)
