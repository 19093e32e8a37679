"""What the two trackers have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.protocols import State
from beamhelm.loops.latent.observations import Observation


@dataclass(frozen=True, slots=True)
class Posterior:
    latent: Floats
    root: Floats | None = None
    """The symmetric root of its covariance, if the tracker knows one."""
    doubt: float = 1.0
    """The factor on the variance of the model's own errors."""
    alarm: str = ""

    def save(self) -> State:
        root = None if self.root is None else self.root.tolist()
        return {
            "latent": self.latent.tolist(),
            "root": root,
            "doubt": self.doubt,
            "alarm": self.alarm,
        }

    @classmethod
    def load(cls, state: State) -> Self:
        root = None if state["root"] is None else np.array(state["root"])
        return cls(np.array(state["latent"]), root, state["doubt"], state["alarm"])


class Tracker(Protocol):
    def follow(self, pulse: Sequence[Observation], time_s: float) -> Posterior:
        """Tune the latent vector to the observations of one pulse."""

    def save(self) -> State: ...

    def load(self, state: State) -> None: ...
