"""How the sensors answered a step, and how much they move without one."""

import math
import statistics
from typing import NamedTuple

import numpy as np

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.checkpointed import Checkpointed

TOO_STRONG, TOO_WEAK = 8.0, 0.1
"""The plausible range of the measured change over the predicted one."""
DRIFT_DECAY = 0.95
"""Multiplies the measured drift at each step, so that a past disturbance stops hiding faults."""


class StepResponse(NamedTuple):
    """One step's predicted and measured effect.

    Each field is a weighted rms over the sensors, in the unit of the most finely resolved one.
    """

    predicted: float
    change: float
    along: float
    """The part of the change that lies along the prediction; negative if against it."""
    error_before: float
    error_after: float
    error_predicted: float
    error_along: float
    """The part of the remaining error that lies along the prediction."""

    @staticmethod
    def vectors(
        before: Floats, after: Floats, target: Floats, predicted: Floats | None, weights: Floats
    ) -> Floats | None:
        """What `of` takes; None if no sensor can be compared."""
        change = after - before
        predicted = np.zeros(len(change)) if predicted is None else predicted
        vectors: Floats = np.array([before - target, change, predicted])
        if np.count_nonzero(missing := np.isnan(change)):
            vectors[:, missing] = 0.0
            weights = np.where(missing, 0.0, weights)
        total = math.sqrt(weights @ weights)
        return vectors * (weights / total) if total else None

    @classmethod
    def of(cls, vectors: Floats) -> "StepResponse":
        """The rows are the error before, the change and the prediction, scaled to give means."""
        (ee, ec, ep), (_, cc, cp), (_, _, pp) = (vectors @ vectors.T).tolist()
        predicted = math.sqrt(pp)
        return cls(
            predicted,
            math.sqrt(cc),
            cp / predicted if predicted else 0.0,
            math.sqrt(ee),
            math.sqrt(max(ee + 2 * ec + cc, 0.0)),
            math.sqrt(max(ee + 2 * ep + pp, 0.0)),
            (ep + cp) / predicted if predicted else 0.0,
        )

    @property
    def misfit(self) -> float:
        """The change less the prediction."""
        square = self.change**2 - 2 * self.along * self.predicted + self.predicted**2
        return math.sqrt(max(square, 0.0))

    @property
    def wrongness(self) -> float:
        """How far the change goes the wrong way, or beyond any plausible size."""
        return max(-self.along, self.along - TOO_STRONG * self.predicted)

    @property
    def too_far(self) -> bool:
        return self.along > 3 * self.predicted

    @property
    def overshoots(self) -> bool:
        """Whether the change went past the target, and so far that no gain up to 1 would settle."""
        return self.error_along > 0 and self.along > 2 * self.predicted

    def agrees(self, noise: float) -> bool:
        """Whether a step that stands out of the noise did about what the matrix says."""
        half = self.predicted / 2
        close = abs(self.along - self.predicted) < half and self.misfit < half + noise / 2
        return self.predicted > noise and close

    def hint(self, noise: float) -> int:
        """+1 if the change seems too large and -1 if reversed, though it may be noise; else 0."""
        return int(math.copysign(self.wrongness > noise / 4, self.along))

    def advice(self, actuator: str) -> str:
        if self.along < 0:
            return f"it moves the wrong way; check the matrix's sign and the {actuator}s' polarity"
        if self.too_far:
            times = self.along / self.predicted
            return f"it moves {times:.0f} times too far; check the matrix's unit"
        if self.error_predicted > self.error_before:
            return "the controller steps away from the target; check its sign"
        return "check that the matrix fits the present optics"


def by_plane(vectors: Floats, planes: list[Mask]) -> dict[int, StepResponse]:
    """The response of each plane that has a sensor in use, by the plane's index."""
    used = vectors.any(axis=0)
    return {
        i: StepResponse.of(vectors[:, rows] * math.sqrt(np.count_nonzero(used) / count))
        for i, plane in enumerate(planes)
        if (count := np.count_nonzero(rows := plane & used))
    }


class Noise(Checkpointed):
    """What the readings do by themselves. A smaller change proves nothing about a step."""

    checkpointed = ("jitters", "restless", "drift", "drift_s")

    def __init__(self, sensors: int) -> None:
        # The rms of a few sensors scatters widely, so it takes more samples and a wider margin.
        sensors = max(sensors, 1)
        self._needed, self._kept = max(1, 8 // sensors), max(9, 100 // sensors)
        self._sensors = sensors
        self.jitters: list[float] = []
        """Recent changes from one reading to the next that no step explains."""
        self.restless = np.zeros(sensors, bool)
        """The sensors that have ever changed. The others add nothing to an average."""
        self.drift = 0.0
        self.drift_s = math.inf
        """The readings moved by `drift` in this time, when last they were watched."""

    @property
    def is_known(self) -> bool:
        return len(self.jitters) >= self._needed

    @property
    def jitter(self) -> float:
        return statistics.median(self.jitters or [0.0])

    def add_jitter(self, change: float) -> None:
        self.jitters = [*self.jitters[1 - self._kept :], change]

    def level(self, duration_s: float) -> float:
        """The smallest significant change over this time. Steady drift is extrapolated to it."""
        jitter = self.jitter
        steady = math.sqrt(max(self.drift**2 - jitter**2, 0.0)) * duration_s / self.drift_s
        return max(self.level_at_rest, 2 * self.drift, 2 * steady)

    @property
    def level_at_rest(self) -> float:
        return max(2.0, self._scatter) * self.jitter

    def negligible(self, duration_s: float) -> float:
        """The largest step whose misfit is a sample of the jitter. With a larger one, a fault would
        raise the level, and so hide itself."""
        return self.level(duration_s) * min(1.0, 3 / self._scatter)

    @property
    def averages_out(self) -> bool:
        """Whether there are so many sensors that jitter never passes for a hint."""
        return self._sensors >= 64

    @property
    def _scatter(self) -> float:
        sensors = int(np.count_nonzero(self.restless)) or self._sensors
        samples = sensors * max(len(self.jitters), 1)
        return 7 / math.sqrt(sensors) * (1 + 8 / samples)
