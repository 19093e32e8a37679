"""The step that the response check is judging."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.snapshot import Readings


class JudgedStep(NamedTuple):
    """A step, and the readings on either side of it."""

    before: Floats
    readings: Readings
    weights: Floats
    predicted: Floats
    duration_s: float
    floor: float
    """The smallest change that can be judged, however quiet the sensors."""
    rounding: Callable[[], Floats]
    """Gives the part of `predicted` that comes from records which rounded the step."""

    def may_worsen(self, promised: Floats | None) -> bool:
        """Whether the step was allowed to raise the error. It is if the policy `promised` so, or if
        it would have lessened the error had the records not rounded it."""
        before = self._error(self.before)
        if promised is not None and before <= self._error(promised) < math.inf:
            return True
        rounding = self.rounding()
        unrounded = self.before + self.predicted - rounding
        return bool(rounding.any()) and self._error(unrounded) < before

    def _error(self, values: Floats) -> float:
        """Their weighted distance from the target, over the sensors that can be compared."""
        used = (self.weights > 0) & np.isfinite(self.before)
        return math.hypot(*((values - self.readings.target) * self.weights)[used])
