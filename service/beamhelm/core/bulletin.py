"""What one loop tells the loops that take their readings from it."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum

from beamhelm.core.arrays import Floats
from beamhelm.core.proposal import Quantity


@dataclass(frozen=True, slots=True)
class Bulletin:
    """The estimate of one pulse. Times are Unix times on this host's clock."""

    model_hash: str
    taken_s: float
    """The pulse came no earlier than this."""
    latent: Floats
    root: Floats | None
    """The latent's covariance is `root.T @ root`."""
    quantities: Mapping[str, Quantity]
    measured: Mapping[str, tuple[float, float]]
    """Each quantity's value and `taken_s` at the last pulse whose diagnostics constrained it."""
    alarm: str = ""


class UpstreamState(IntEnum):
    """The state of the loop that gives the readings."""

    OK = 0
    SILENT = 1
    ALARM = 2
    OTHER_MODEL = 3


STATE, TAKEN, LATENT = 0, 1, slice(2, None)
"""Where the latest bulletin's numbers stand in `Readings.upstream`."""
