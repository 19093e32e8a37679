"""Describes one of the service's own PVs: what it shows of a status, and what a put asks."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, NamedTuple

from beamhelm.core.commands import Command
from beamhelm.core.status import LoopStatus

Value = float | str | list[float]


class Severity(IntEnum):
    NONE = 0
    MINOR = 1
    MAJOR = 2
    INVALID = 3


class Sample(NamedTuple):
    value: Value
    severity: Severity = Severity.NONE
    stamp_s: float | None = None
    """A measurement's own timestamp. Without one, a PV is stamped when its value changes."""


@dataclass(frozen=True)
class Pv:
    suffix: str
    type: Literal["double", "enum", "text"]
    description: str
    read: Callable[[LoopStatus], Sample | None] | None = None
    """None from it means no value: the PV keeps its last one and goes INVALID."""
    unit: str = ""
    precision: int = 0
    length: int = 1
    states: tuple[str, ...] = ()
    command: Callable[[str], Command | None] | None = None
    """What a put of one of `states` asks of the loop."""
    live: bool = True
    """INVALID while the loop is not ticking."""
    quantity: str = ""
    """The key of the estimate's quantity that it shows a part of."""
