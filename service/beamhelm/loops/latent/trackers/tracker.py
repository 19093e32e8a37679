"""What the two trackers have in common."""

from dataclasses import dataclass, field, fields
from typing import Protocol, Self

import numpy as np

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.checkpointed import decode, encode
from beamhelm.core.protocols import State, Stateful
from beamhelm.loops.latent.pulses import Pulse

NINETY = 1.645
"""The half width of a 90% interval, in standard deviations."""


@dataclass(frozen=True, slots=True)
class Posterior:
    """What a tracker concludes from one pulse. All but `latent` may be unknown."""

    latent: Floats
    root: Floats | None = None
    """The latent's covariance is `root.T @ root`."""
    values: Floats | None = None
    """Each row in `Columns.published`, corrected for the part of its error that the pulse shows."""
    half_widths: Floats | None = None
    """The half width of the 90% interval of each row in `Columns.published`."""
    alarm: str = ""
    readbacks: dict[str, float] = field(default_factory=dict)
    """The readbacks that were used, by input."""
    constrained: Mask | None = None
    """The rows in `Columns.published` that this pulse's beam diagnostics would show a change of."""

    def save(self) -> State:
        return {one.name: encode(getattr(self, one.name)) for one in fields(self)}

    @classmethod
    def load(cls, state: State) -> Self:
        if isinstance(state["latent"], list):
            # A recording of version 1 holds no half widths. The next pulse brings them.
            return cls(np.array(state["latent"]), alarm=state["alarm"])
        return cls(**{one.name: decode(state.get(one.name)) for one in fields(cls)})


class Tracker(Stateful, Protocol):
    def follow(self, pulse: Pulse) -> Posterior:
        """Tune the latent vector to the observations of one pulse."""
