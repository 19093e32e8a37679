"""The outcome of one tick."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from beamhelm.core.arrays import Floats
from beamhelm.core.proposal import Proposal
from beamhelm.core.snapshot import ChannelInfo, Readings, Snapshot
from beamhelm.core.status import Mode, Verdict


@dataclass(frozen=True, slots=True)
class Approved:
    """The only thing that a machine writes. Only `engine.guard` makes one."""

    setpoints: Floats | None
    """Every actuator's setpoint after the step, in SI."""
    moved: tuple[int, ...] = ()
    """The actuators to put."""
    outputs: Mapping[str, Floats] = field(default_factory=dict)
    """Estimate quantities, by the keys of `Wiring.outputs`."""
    scale: float = 1.0
    """The fraction of the proposed step that is left."""


@dataclass(slots=True)
class Tick:
    """Filled in as the tick proceeds; sinks get it finished."""

    number: int
    snapshot: Snapshot
    mode: Mode
    procedure: str = ""
    channels: Mapping[str, ChannelInfo] | None = None
    """What the PVs say of themselves, on the ticks when that has changed."""
    verdict: Verdict = "idle"
    reason: str = ""
    readings: Readings | None = None
    masked: Mapping[str, str] = field(default_factory=dict)
    """Sensor name to the reason why the guard left it out."""
    proposal: Proposal | None = None
    approved: Approved | None = None
    sent: bool = False
    """The approved step went to the machine."""
    timings_s: dict[str, float] = field(default_factory=dict)
    """By stage, and `total` from the start of the read to the end of the write."""
