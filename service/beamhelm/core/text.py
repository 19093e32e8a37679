"""Wording that messages share."""

import re
from collections.abc import Iterable


def first_few(items: Iterable[str], most: int) -> list[str]:
    """The start of a list that may name every device in the ring, and how many are left."""
    listed = list(items)
    return listed if len(listed) <= most else [*listed[:most], f"and {len(listed) - most} more"]


def some(items: Iterable[str], most: int = 3) -> str:
    return "; ".join(first_few(items, most))


def one_line(text: str) -> str:
    """A user's text, which must not forge a line of a log or of `status`."""
    return "".join(character if character.isprintable() else " " for character in text).strip()


def without_numbers(message: str) -> str:
    """The message without its numbers, to recognise repeats. Digits inside a name stay."""
    return re.sub(r"(?<![\w:])-?\d[\d.e+-]*", "", message)
