"""Describes one of the service's own PVs: what it shows of a status, and what a put asks."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal, NamedTuple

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
    command: Callable[[Any, LoopStatus], Command | None] | None = None
    """What a put asks of the loop; it may raise `RefusedError`. It is given one of `states`, the
    text, or for a `double` the list of numbers and words that were put."""
    live: bool = True
    """INVALID while the loop is not ticking."""
    quantity: str = ""
    """The key of the estimate's quantity that it shows a part of."""
    limits: tuple[float, float] | None = None
    """For displays. The loop itself checks a put."""
    plot: str = ""
    """The title of the screens' plot in which a waveform is drawn."""


def name_part(text: str) -> str:
    """A key or a plane as part of a PV's name. To EPICS, what follows a dot is a field."""
    return re.sub(r"[^\w:+-]", "_", text.replace(".", ":"), flags=re.ASCII)
