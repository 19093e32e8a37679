"""What a policy hands back. It moves nothing until the guard approves it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from beamhelm.core.arrays import Floats
from beamhelm.core.flat_quantities import FlatQuantities

Label = Literal["measured", "inferred", "prior", "withheld"]
"""A `withheld` value must not be used. It has no interval, and its PV is INVALID."""


class Quantity(NamedTuple):
    """One published number or vector, with its 90% interval where it has one."""

    value: float | Floats
    low: float | Floats | None = None
    high: float | Floats | None = None
    label: Label = "inferred"


@dataclass(frozen=True, slots=True)
class QuantitySpec:
    """A quantity that a policy may publish, known before the first tick so that PVs can exist."""

    unit: str = ""
    length: int = 1
    description: str = ""


@dataclass(frozen=True, slots=True)
class InstrumentState:
    """Whether an instrument's last good reading, and its picture, still stand for the beam."""

    stamp_s: float | None
    age_s: float | None
    """The age of the last good reading; None before the first."""
    problem: str = ""
    """Why it is not current, such as `screen out`, `TCAV off` or `no beam: ...`."""


@dataclass(frozen=True)
class Estimate:
    """What is known of the beam. A tracker's always has the quantities `latent` and `residual`."""

    quantities: Mapping[str, Quantity]
    """Keys are fit for PV names, such as `IP:bunch_length`."""
    stamp_s: float
    """The timestamp of the newest measurement behind it."""
    stale: bool = False
    """Nothing usable has arrived for a while: this is the last good estimate."""
    alarm: str = ""
    """Why it must not be trusted, such as a beam that the model cannot explain."""
    instruments: Mapping[str, InstrumentState] = field(default_factory=dict)
    """By name. A quantity `NAME:measured:...` is as valid as its instrument, whatever `stale` and
    `alarm` say of the model."""

    @cached_property
    def flat(self) -> FlatQuantities:
        """For the recorder and the status alike."""
        return FlatQuantities(self.quantities)


def instrument_of(key: str) -> str:
    """The name of the instrument that measured a quantity directly; empty for a model's."""
    name, direct, _ = key.partition(":measured:")
    return name if direct else ""


@dataclass(frozen=True, slots=True)
class Proposal:
    """Setpoints, an estimate, both, or only the reason for having neither."""

    setpoints: Floats | None = None
    """The absolute setpoints in SI. The guard may scale the step to them as a whole."""
    predicted: Floats | None = None
    """The readings that are expected after the whole step. A policy that raises the error on
    purpose must say so here."""
    estimate: Estimate | None = None
    actor: str = ""
    """Which controller or tracker acted."""
    why: str = ""
    rejected: Mapping[str, str] = field(default_factory=dict)
    """Sensor or camera name to the reason why the policy left it out."""
    counts: Mapping[str, int] = field(default_factory=dict)
    """Events of this tick to add to counters, such as `unmatched`. Keys come from a fixed set."""
    progress: float | None = None
    """A procedure's fraction done; it ends at 1."""
    warnings: Sequence[str] = ()
    """Warnings, which stay in the loop's status until a later proposal no longer has them."""
    summaries: Mapping[str, bytes] = field(default_factory=dict)
    """What the policy made of each new camera frame; empty bytes if it did not look. Given that as
    `Waveform.summary`, it proposes the same without the frame, so a recording need not keep it."""


@dataclass(frozen=True, slots=True)
class Picture:
    """A density on physical axes, for display."""

    title: str
    pixels: Floats
    """Indexed [y, x], with both axes ascending."""
    x_label: str
    y_label: str
    """With the unit, such as `z (m)`."""
    extent: tuple[float, float, float, float]
    """Left, right, bottom and top edges."""
