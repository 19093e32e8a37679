"""Updates the response matrix from the orbit's answer to the loop's own steps.

In a closed loop each step is made from the last reading's noise and drift, so a plain secant
update learns those. This one listens only to steps that stand far above the recent disturbances,
believes only answers that a change of optics could give, and forgets a lesson that a disturbance
follows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from beamhelm.core.arrays import Floats, Ints, Mask, rms

MEMORY = 16
"""Readings over which the disturbances are judged."""
SIGNAL = 8.0
"""How far a step's effect must stand above them."""
QUIETEST_M = 0.5e-6
WORTH_LEARNING = 0.2
"""Smaller errors of the matrix cost the loop nothing."""
GAINS = (0.3, 6.0)
"""The believable answers along a step, as multiples of the expected one."""
PROBATION = 8
"""Readings after a lesson in which a disturbance of its size discredits it."""

Advice = Literal["ignore", "learn", "watch", "forget"]


@dataclass
class Disturbances:
    """How much one plane's orbit moves by itself, as an rms."""

    recent_m: list[float] = field(default_factory=list)
    sudden_m: float = 0.0
    """The latest large one. It fades only as far as later readings show calm."""
    lesson_m: float = 0.0
    """The largest surprise that was learnt from, while on probation."""
    probation: int = 0

    def advise(self, effect: Floats, surprise: Floats) -> Advice:
        effect_m, surprise_m = rms(effect), rms(surprise)
        self.probation = max(self.probation - 1, 0)
        if not _believable(effect, effect + surprise):
            self._note(surprise_m)
            self.sudden_m = max(surprise_m, self.sudden_m / 2) if effect_m else surprise_m
            return "forget" if self.probation and surprise_m > self.lesson_m / 4 else "ignore"
        if not self.recent_m:
            return "watch" if surprise_m > effect_m else "ignore"
        self.sudden_m = min(self.sudden_m, max(surprise_m, self.sudden_m / 2))
        usual_m = max(sorted(self.recent_m)[len(self.recent_m) // 2], QUIETEST_M)
        if effect_m < SIGNAL * usual_m:
            # What lies along the step may be the matrix's error, growing into an oscillation.
            self._note(rms(surprise - effect * (effect @ surprise) / (effect @ effect)))
            return "ignore"
        if effect_m < SIGNAL * self.sudden_m:
            return "watch" if surprise_m > effect_m else "ignore"
        if surprise_m < WORTH_LEARNING * effect_m:
            return "ignore"
        self.lesson_m = max(surprise_m, self.lesson_m if self.probation else 0.0)
        self.probation = PROBATION
        return "learn"

    def _note(self, moved_m: float) -> None:
        self.recent_m = [*self.recent_m[1 - MEMORY :], moved_m]


class LearntMatrix:
    def __init__(self, response: Floats, planes: Sequence[Ints]) -> None:
        self.configured = response
        self.matrix = response
        """Replaced, never changed in place."""
        self.disturbances = [Disturbances() for _ in planes]
        self._planes = planes
        self._betatron = [_strongest_pair(response[rows]) for rows in planes]

    def see(self, step: Floats, effect: Floats, surprise: Floats, trusted: Mask) -> bool:
        """`effect` is what the matrix expected of `step`, and `surprise` what happened besides.

        True if only a reading without a step can tell a wrong matrix from a disturbance.
        """
        watch = False
        for plane, pair, noise in zip(self._planes, self._betatron, self.disturbances, strict=True):
            seen = trusted[plane]
            rows = plane[seen]
            advice = noise.advise(effect[rows], surprise[rows]) if len(rows) else "ignore"
            watch |= advice == "watch"
            if advice == "forget":
                noise.probation = 0
                self._replace(plane, self.configured[plane])
            elif advice == "learn":
                answer = effect[rows] + surprise[rows]
                if _believable(self.configured[rows] @ step, answer):
                    self._replace(plane, _updated(self.matrix[plane], pair, seen, step, answer))
        return watch

    def _replace(self, plane: Ints, block: Floats) -> None:
        self.matrix = self.matrix.copy()
        self.matrix[plane] = block


def _updated(block: Floats, pair: Floats, seen: Mask, step: Floats, answer: Floats) -> Floats:
    """One plane's rows, changed so that `step` gives `answer` at the BPMs that are `seen`."""
    effect = block[seen] @ step
    # A tune shift scales the sine and cosine betatron modes alike, so one step teaches both.
    betatron = pair @ (pair.T @ block)
    part = betatron[seen] @ step
    gain = 1 + part @ (answer - effect) / (part @ part + 0.1 * (effect @ effect))
    block = block + (np.clip(gain, *GAINS) - 1) * betatron
    # The rest by Broyden's update, with steps measured by their orbits: weak modes hardly change.
    effect = block[seen] @ step
    block[seen] += np.outer(answer - effect, effect @ block[seen] / (effect @ effect))
    return block


def _strongest_pair(block: Floats) -> Floats:
    """The orbits of the two largest singular values, orthonormal."""
    kicks = np.linalg.eigh(block.T @ block)[1][:, -2:]
    return np.linalg.qr(block @ kicks)[0]


def _believable(expected: Floats, answer: Floats) -> bool:
    """Of a fitting size, and less than 60 degrees from the expected direction."""
    along, square = float(expected @ answer), float(expected @ expected)
    in_range = GAINS[0] * square < along < GAINS[1] * square
    return in_range and 4 * along**2 > square * float(answer @ answer)
