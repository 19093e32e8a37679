"""Updates the response matrix from the orbit's answer to the loop's own steps.

In a closed loop each step is made from the last reading's noise and drift, so a plain secant
update learns those. This one listens only to steps that stand far above the recent disturbances,
and believes only answers that a change of optics could give.
"""

import math
from collections.abc import Sequence

import numpy as np

from beamhelm.core.arrays import Floats, Ints, Mask

MEMORY = 16
"""Readings over which the disturbances are judged."""
SIGNAL = 8.0
"""How far a step's effect must stand above them."""
QUIETEST_M = 0.5e-6
WORTH_LEARNING = 0.15
"""Smaller errors of the matrix cost the loop nothing."""
GAINS = (0.3, 6.0)
"""The believable answers along a step, as multiples of the configured matrix's."""
FADE = 0.1
"""What is left of a sudden disturbance's warning after each believable answer."""


class LearntMatrix:
    def __init__(self, response: Floats, planes: Sequence[Ints]) -> None:
        self.configured = response
        self.matrix = response
        """Replaced, never changed in place."""
        self.surprises_m: list[list[float]] = [[] for _ in planes]
        self.alarms_m = [0.0 for _ in planes]
        self._planes = planes

    def see(self, step: Floats, effect: Floats, surprise: Floats, trusted: Mask) -> bool:
        """Whether the matrix changed. `effect` is what it expected of `step`."""
        before = self.matrix
        for index, plane in enumerate(self._planes):
            rows = plane[trusted[plane]]
            if len(rows) and self._is_a_lesson(index, effect[rows], surprise[rows]):
                self._learn(rows, step, effect[rows], surprise[rows])
        return self.matrix is not before

    def _is_a_lesson(self, plane: int, effect: Floats, surprise: Floats) -> bool:
        effect_m, surprise_m = _rms(effect), _rms(surprise)
        recent = self.surprises_m[plane]
        # A low quantile, since the surprises of large steps hold the matrix's own error.
        usual_m = sorted(recent)[len(recent) // 4] if recent else 0.0
        recent[:] = [*recent[1 - MEMORY :], surprise_m]
        if not _believable(effect, effect + surprise):
            self.alarms_m[plane] = max(surprise_m, self.alarms_m[plane] / 2)
            return False
        self.alarms_m[plane] *= FADE
        disturbance_m = max(usual_m, self.alarms_m[plane], QUIETEST_M)
        return effect_m > SIGNAL * disturbance_m and surprise_m > max(
            WORTH_LEARNING * effect_m, 2 * disturbance_m
        )

    def _learn(self, rows: Ints, step: Floats, effect: Floats, surprise: Floats) -> None:
        """Broyden's update with steps measured by their orbits.

        A change of focusing alters a ring's strong modes and hardly its weak ones; so does this.
        """
        if _believable(self.configured[rows] @ step, effect + surprise):
            self.matrix = self.matrix.copy()
            self.matrix[rows] += np.outer(surprise, effect @ self.matrix[rows] / (effect @ effect))


def _believable(expected: Floats, answer: Floats) -> bool:
    """Of a fitting size, and less than 60 degrees from the expected direction."""
    along, square = float(expected @ answer), float(expected @ expected)
    in_range = GAINS[0] * square < along < GAINS[1] * square
    return in_range and 4 * along**2 > square * float(answer @ answer)


def _rms(values: Floats) -> float:
    return math.sqrt(values @ values / len(values))
