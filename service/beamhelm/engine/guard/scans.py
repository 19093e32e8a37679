"""Recognises a scan: someone else's equal jumps, which may each coincide with one of our steps."""

import math

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.checkpointed import Checkpointed

REPEATS, KEPT = 4, 10
"""How often a jump must come back to be a scan, and how many of its returns are compared."""
SAME_JUMP, OTHER_STEP = 1.25, 2.0
"""A scan's jumps agree within the first factor, while our steps differ by more than the second."""


class Scan(Checkpointed):
    """What a fault of the loop adds to a step's effect grows and shrinks with that step. So an
    addition that stays the same, or only changes its sign, is a disturbance."""

    checkpointed = ("jump", "returns")

    def __init__(self) -> None:
        self.jump = np.zeros(0)
        """The first of the present series. It gives only the shape, since a fault may echo the one
        disturbance that exposed it."""
        self.returns: list[list[float]] = []
        """Along that shape, the size of each later jump and of our step's predicted effect."""

    def explains(self, misfit: Floats, predicted: Floats, noise: float) -> bool:
        """Takes a step whose effect missed the prediction by more than the noise. Both vectors are
        scaled so that their norm is an rms."""
        if not self._has_the_shape(misfit, noise):
            self.jump, self.returns = misfit, []
            return False
        along = np.abs(np.array([misfit, predicted]) @ self.jump) / np.linalg.norm(self.jump)
        self.returns = [*self.returns[1 - KEPT :], along.tolist()]
        jumps, steps = zip(*self.returns, strict=True)
        alike = max(jumps) < SAME_JUMP * min(jumps)
        return len(jumps) >= REPEATS and alike and max(steps) > OTHER_STEP * min(steps)

    def _has_the_shape(self, misfit: Floats, noise: float) -> bool:
        if len(misfit) != len(self.jump):
            return False
        difference = min(np.linalg.norm(misfit - self.jump), np.linalg.norm(misfit + self.jump))
        return bool(difference < math.hypot((SAME_JUMP - 1) * np.linalg.norm(self.jump), noise))
