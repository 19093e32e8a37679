"""Allows for sensors that read in coarse steps, as a tune from an FFT does."""

import math

import numpy as np

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.checkpointed import Checkpointed

COARSEST = 1000
"""The largest quantum, in multiples of the default resolution: the effect of one `max_step`."""
MARGIN = 1.1


class Quantisation(Checkpointed):
    """A reading that stays exactly the same through our steps may only be rounding them away, so
    they are judged once it moves. But if it ignores more than its smallest change so far, it may
    be frozen. A sensor whose resolution is given needs none of this."""

    checkpointed = ("last", "ignored", "smallest", "coarse")

    def __init__(self, unstated: Mask) -> None:
        self._unstated = unstated
        self.last = np.full(len(unstated), np.nan)
        self.ignored = np.zeros(len(unstated))
        """What our steps should have done to each reading since it last changed."""
        self.smallest = np.full(len(unstated), np.inf)
        self.coarse = np.zeros(len(unstated), bool)
        """The sensors that have ignored a step. Their smallest change is their quantum."""

    def floor(self, weights: Floats, resolutions: Floats) -> float:
        """The weighted rms change that rounding alone can make."""
        quanta = np.where(self.coarse & (self.smallest < COARSEST * resolutions), self.smallest, 0)
        return MARGIN * math.hypot(*quanta * weights) / (math.hypot(*weights) or 1.0)

    def due(self, values: Floats, predicted: Floats | None, resolutions: Floats) -> Floats | None:
        """Takes the next readings, and returns the change that they should show of our steps."""
        change, self.last = np.abs(values - self.last), values
        self.smallest = np.where(change > 0, np.minimum(change, self.smallest), self.smallest)
        owed = self.ignored if predicted is None else self.ignored + predicted
        still = self._unstated & (change == 0)
        self.ignored = np.where(still, owed, 0.0)
        self.coarse = self.coarse | (np.abs(self.ignored) > resolutions)
        if predicted is None:
            return None
        overdue = np.abs(owed) > np.minimum(MARGIN * self.smallest, COARSEST * resolutions)
        return np.where(still, predicted * overdue, owed)
