"""The step that the response check is judging."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.snapshot import Readings
from beamhelm.engine.guard.step_response import StepResponse


class Harm(NamedTuple):
    answer: StepResponse
    """The response, of one plane or of all, that made things worse."""
    size: float
    by_dac: bool = False
    """The supplies' DACs could have caused it."""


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
    promised: Floats | None
    on_purpose: bool

    def harm(
        self, whole: StepResponse, planes: Iterable[StepResponse], noise: float
    ) -> Harm | None:
        for plane in planes:
            # Sextupoles couple the planes, so one alone counts only if it follows its own step.
            if abs(plane.along) > 0.7 * plane.change and plane.wrongness > noise:
                return Harm(plane, plane.wrongness)
        worse = whole.error_after - whole.error_before
        if worse > noise and (self.on_purpose or self._may_worsen()):
            worse = min(worse, whole.error_after - whole.error_predicted)
        size = max(worse, whole.wrongness)
        return Harm(whole, size) if size > noise else None

    def _may_worsen(self) -> bool:
        """Whether the step was allowed to raise the error. It is if the policy `promised` so, or if
        it would have lessened the error had the records not rounded it."""
        before = self._error(self.before)
        if self.promised is not None and before <= self._error(self.promised) < math.inf:
            return True
        rounding = self.rounding()
        unrounded = self.before + self.predicted - rounding
        return bool(rounding.any()) and self._error(unrounded) < before

    def _error(self, values: Floats) -> float:
        """Their weighted distance from the target, over the sensors that can be compared."""
        used = (self.weights > 0) & np.isfinite(self.before)
        return math.hypot(*((values - self.readings.target) * self.weights)[used])
