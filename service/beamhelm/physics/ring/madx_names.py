"""Finds misspelt names in MAD-X files. To MAD-X, each is just one more variable."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from beamhelm.core.errors import BeamhelmError
from beamhelm.core.spelling import meant
from beamhelm.core.text import first_few

_VARIABLE = re.compile(r"(?:(?:const|real|int)\s+)*(\w+)\s*:?=")
_STRENGTH = re.compile(r"(\w+)\s*(?:,|->)\s*k\d\w*\s*:?=")
_LABEL = re.compile(r"(\w+)\s*:(?!=)")
_KICK = re.compile(r"\b[hv]?kick\s*:?=([^,]*)")


class Statement(NamedTuple):
    order: int
    """Of its file: how many statements had been read when that was opened."""
    place: str
    text: str
    """In lower case, with underscores for dots, as pyAT spells names."""


def words(text: str) -> list[str]:
    return re.findall(r"\b[a-z_]\w*", text)


def check_names(statements: Sequence[Statement], needed: set[str]) -> list[str]:
    """Refuses a value whose name stands nowhere else, and is one slip from a name that lacks it.

    `needed` are the variables that the lattice read. Real files set spare variables and leave
    others unset, so either alone only gives a note.
    """
    mentions = Counter(word for one in statements for word in words(one.text))
    last_set = {m[1]: one.order for one in statements if (m := _VARIABLE.match(one.text))}
    labels = {m[1]: one.order for one in statements if (m := _LABEL.match(one.text))}
    decks = set(labels.values())
    # Kicks are left unset on purpose, and their names are one letter apart.
    kicks = (kick for one in statements for kick in _KICK.findall(one.text))
    needed = needed.difference(*map(words, kicks))

    @cache
    def unset_since(order: int) -> set[str]:
        return {name for name in needed if last_set.get(name, -1) < order}

    spare = []
    for order, place, text in statements:
        found = _VARIABLE.match(text) or _STRENGTH.match(text)
        if not found or mentions[name := found[1]] > 1:
            continue
        # A file that defines no element is there to replace earlier values.
        variables = unset_since(0 if order in decks else order)
        # Families differ by one changed letter, as kqf and kqd do.
        if twin := meant(name, variables if found.re is _VARIABLE else labels, changed=False):
            raise BeamhelmError(
                f"{place} sets {name}, which nothing uses, and not {twin}, which the lattice "
                "does use; correct the spelling, or remove the statement"
            )
        if order not in decks:
            spare.append(f"{name} ({place})")
    notes = {
        "These are set, but nothing uses them": spare,
        "These are used, but nothing sets them": sorted(unset_since(0)),
    }
    return [f"{say}: {', '.join(first_few(names, 5))}." for say, names in notes.items() if names]
