"""One read of a loop's PVs, and the checked readings that a policy is given."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from beamhelm.core.arrays import Floats

# EPICS alarm severities, followed by our own reasons for having no value.
NO_ALARM, MINOR, MAJOR, INVALID, TOO_SHORT, NO_ANSWER, DISCONNECTED = range(7)
NO_UPSTREAM = np.zeros(0)
_CAUSES = {
    MAJOR: "is in MAJOR alarm",
    INVALID: "is in INVALID alarm",
    TOO_SHORT: "has too few elements",
    NO_ANSWER: "does not answer",
    DISCONNECTED: "is not connected",
}


def cause(severity: int) -> str:
    """Why a value cannot be used, given that it cannot."""
    return _CAUSES.get(severity, "is not a finite number")


@dataclass(frozen=True, slots=True)
class Waveform:
    """An array PV as it arrived: flat over Channel Access, shaped from an NTNDArray."""

    data: NDArray[Any]
    stamp_s: float
    severity: int = NO_ALARM
    earlier: tuple["Waveform", ...] = ()
    """The other frames since the last read, oldest first, of a camera whose every shot is read."""
    summary: bytes = b""
    """From a recording: what the policy made of the frame. `data` may then be empty."""
    transfer_s: float = 0.0
    """How long a camera's frame took to fetch."""


@dataclass(frozen=True, slots=True)
class Snapshot:
    """One read of a loop's PVs, in SI and in the order of `Wiring.signals`."""

    time_s: float
    """The local monotonic clock when the read began."""
    wall_s: float
    values: Floats
    """NaN where there was no answer."""
    severities: NDArray[np.int8]
    stamps_s: Floats
    """The IOCs' timestamps as Unix time. Only their advance is trusted."""
    waveforms: Mapping[str, Waveform] = field(default_factory=dict)
    """The array PVs that answered, by name."""
    puts_pending: tuple[str, ...] = ()
    """Channels whose last put had not completed when the read began."""
    puts_failed: Mapping[str, str] = field(default_factory=dict)
    """Channel to cause, for puts that have failed since the read before."""


@dataclass(frozen=True, slots=True)
class Readings:
    """A snapshot as a policy sees it: checked, settled, and with the operators' masks applied."""

    time_s: float
    sensors: Floats
    """NaN where the guard found the value missing, in alarm or stale."""
    stamps_s: Floats
    """Each sensor's IOC timestamp."""
    target: Floats
    """The golden orbit plus any bumps."""
    weights: Floats
    """Multiply each sensor's error; zero where it is NaN or an operator has masked it."""
    setpoints: Floats
    """What the machine has now, so also what was really applied of the last proposal."""
    low: Floats
    high: Floats
    """Limits in force. They always contain `setpoints`, and close on a masked actuator."""
    max_step: Floats
    waveforms: Mapping[str, Waveform] = field(default_factory=dict)
    """The valid array readings that the policy has not been given before."""
    writing: bool = False
    """Whether the proposal is meant for the machine; False in `shadow`."""
    resumed: bool = False
    """True after a start, a hold, a trip or a procedure: learn nothing across the gap."""
    settings: Mapping[str, float | str] = field(default_factory=dict)
    """The values in force of `Parts.settings`. It is the same object until one of them changes."""
    verified: bool = False
    """Since arming, a visible step in every plane has been answered as the matrix predicts, and
    no step is in doubt."""
    origin: Floats | None = None
    """While `writing`: the setpoints from when the loop was armed or renewed."""
    upstream: Floats = field(default_factory=lambda: NO_UPSTREAM)
    """Of the loop that gives the sensors, if one does; `core.bulletin` has their order."""


@dataclass(frozen=True, slots=True)
class ChannelInfo:
    """What a connected PV says of itself, in its own units."""

    server: str = ""
    writable: bool = True
    count: int | None = None
    """How many elements it can hold; None if the protocol does not say."""
    unit: str = ""
    limits: tuple[float, float] | None = None
    """DRVL and DRVH, where they are set."""
    states: tuple[str, ...] = ()
    """An enum's state names."""
    integer: bool = False
    also_served_by: str = ""
    """A second server that answered to the same name."""
    text: str | None = None
    """What a text PV read last, or "" if that was a number. Any other text has the value NaN."""
