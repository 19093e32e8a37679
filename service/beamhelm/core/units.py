"""Engineering units as device tables and EGU fields spell them."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

EGU_LENGTHS = (7, 8, 15)
"""The bytes to which a unit is cut: by Channel Access, by caproto, and by the record itself."""


class Unit(NamedTuple):
    si: str
    scale: float
    """SI units in one of this unit."""


_PREFIXES = {
    "f": ("femto", 1e-15),
    "p": ("pico", 1e-12),
    "n": ("nano", 1e-9),
    "u": ("micro", 1e-6),
    "m": ("milli", 1e-3),
    "c": ("centi", 1e-2),
    "": ("", 1.0),
    "k": ("kilo", 1e3),
    "M": ("mega", 1e6),
    "G": ("giga", 1e9),
}
# Each symbol with its value, the prefixes that control rooms use, and its words. Leaving out the
# other prefixes is what lets `MM` and `mhz` mean one thing.
_SYMBOLS = (
    ("m", Unit("m", 1.0), "numc", ("meter", "metre")),
    ("rad", Unit("rad", 1.0), "num", ("radian",)),
    ("A", Unit("A", 1.0), "pnumk", ("ampere", "amp")),
    ("Hz", Unit("Hz", 1.0), "kMG", ("hertz",)),
    ("V", Unit("V", 1.0), "umkM", ("volt",)),
    ("W", Unit("W", 1.0), "umkM", ("watt",)),
    ("eV", Unit("eV", 1.0), "kMG", ()),
    ("s", Unit("s", 1.0), "fpnum", ("second", "sec")),
    ("C", Unit("C", 1.0), "pn", ()),
    ("T", Unit("T", 1.0), "um", ("tesla",)),
    ("G", Unit("T", 1e-4), "k", ("gauss",)),
    ("Tm", Unit("T m", 1.0), "um", ()),
    ("Gm", Unit("T m", 1e-4), "k", ()),
    ("deg", Unit("deg", 1.0), "", ("degree", "°")),
    ("cts", Unit("counts", 1.0), "", ("count", "cnt")),
    ("micron", Unit("m", 1e-6), "", ("micron",)),
)


def _spellings() -> Iterator[tuple[str, Unit]]:
    for symbol, (si, size), prefixes, words in _SYMBOLS:
        for prefix in ("", *prefixes):
            long_prefix, factor = _PREFIXES[prefix]
            unit = Unit(si, size * factor)
            yield prefix + symbol, unit
            yield from ((long_prefix + word + s, unit) for word in words for s in ("", "s"))
            if prefix:
                yield long_prefix + symbol, unit


_EXACT = dict(_spellings())
_ANY_CASE: dict[str, set[Unit]] = {}
for _name, _unit in _EXACT.items():
    _ANY_CASE.setdefault(_name.casefold(), set()).add(_unit)
# These are taken only as spelt, so that they do not pass for MHz and MeV.
_EXACT |= {"mHz": Unit("Hz", 1e-3), "meV": Unit("eV", 1e-3)}


def _plain(text: str) -> str:
    """Without brackets, or the marks between the factors of a product such as `kG-m`."""
    return re.sub(r"[\s\[\]()*·]|[-.](?=[^\W\d])", "", re.sub("[µμΜ]", "u", text))


@lru_cache
def parse_unit(text: str) -> Unit | None:
    """The unit that `text` names, or None. Letter case counts only where it tells two apart."""
    plain = _plain(text)
    meanings = _ANY_CASE.get(plain.casefold(), set())
    return _EXACT.get(plain) or (next(iter(meanings)) if len(meanings) == 1 else None)


def same_unit(one: str, other: str) -> bool:
    """Also for units that we do not know, and for quotients such as `MV/m`."""
    ones, others = _plain(one).split("/"), _plain(other).split("/")
    return len(ones) == len(others) and all(map(_same_factor, ones, others))


def _same_factor(one: str, other: str) -> bool:
    known = parse_unit(one), parse_unit(other)
    if all(known):
        return known[0] == known[1]
    if one.casefold() != other.casefold():
        return False
    if {one[:1], other[:1]} == {"m", "M"}:
        # Milli against mega, unless it is only a word in capitals, such as MBAR.
        return not any(known) and max(one, other).islower()
    return True


@lru_cache
def egu_matches(egu: str, unit: str) -> bool:
    """Whether a PV's EGU names this unit, allowing for EPICS having cut it short."""
    if same_unit(egu, unit):
        return True
    if len(egu) not in EGU_LENGTHS and len(egu.encode()) not in EGU_LENGTHS:
        return False
    start, meant = _plain(egu), parse_unit(unit)
    if parse_unit(start) is None and meant:
        return any(
            name.startswith(start.casefold()) and units == {meant}
            for name, units in _ANY_CASE.items()
        )
    return not meant and same_unit(start, _plain(unit)[: len(start)])


def unit_ratio(one: str, other: str) -> float | None:
    """How many of `other` there are in `one`; None if they measure different things."""
    first, second = parse_unit(one), parse_unit(other)
    if first and second:
        return first.scale / second.scale if first.si == second.si else None
    return 1.0 if same_unit(one, other) else None


def is_frequency(text: str) -> bool:
    unit = parse_unit(text)
    return unit is not None and unit.si == "Hz"
