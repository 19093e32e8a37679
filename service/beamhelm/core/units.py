"""Engineering units as device tables and EGU fields spell them."""

from typing import NamedTuple


class Unit(NamedTuple):
    si: str
    scale: float
    """SI units in one of this unit."""


_UNITS = {
    "m": Unit("m", 1.0),
    "cm": Unit("m", 1e-2),
    "mm": Unit("m", 1e-3),
    "um": Unit("m", 1e-6),
    "micron": Unit("m", 1e-6),
    "microns": Unit("m", 1e-6),
    "nm": Unit("m", 1e-9),
    "rad": Unit("rad", 1.0),
    "mrad": Unit("rad", 1e-3),
    "urad": Unit("rad", 1e-6),
    "a": Unit("A", 1.0),
    "amp": Unit("A", 1.0),
    "amps": Unit("A", 1.0),
    "ma": Unit("A", 1e-3),
    "hz": Unit("Hz", 1.0),
    "khz": Unit("Hz", 1e3),
    "mhz": Unit("Hz", 1e6),
}

_SPELT_OUT = {"meter": "m", "metre": "m", "radian": "rad", "ampere": "a"}
_UNITS |= {word + s: _UNITS[symbol] for word, symbol in _SPELT_OUT.items() for s in ("", "s")}


def _spelling(text: str) -> str:
    # casefold() turns the micro sign into a Greek mu.
    return text.strip().casefold().replace("\N{GREEK SMALL LETTER MU}", "u")


def parse_unit(text: str) -> Unit | None:
    """The unit that `text` names in any letter case, or None if it is not one of ours."""
    return _UNITS.get(_spelling(text))


def same_unit(one: str, other: str) -> bool:
    return (parse_unit(one) or _spelling(one)) == (parse_unit(other) or _spelling(other))


def is_frequency(text: str) -> bool:
    unit = parse_unit(text)
    return unit is not None and unit.si == "Hz"
