"""Updates the response matrix from the orbit's response to the loop's own steps (Broyden's method).

In a closed loop each step is made from the last reading's noise and drift, so a plain secant update
learns those. This one uses only steps that stand far above the recent disturbances, accepts only
responses that a change of optics could give, and undoes an update if a disturbance follows.

A step's `effect` is the change that the matrix predicts. Its `innovation` is the measured change
minus the predicted one.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from beamhelm.core.arrays import Floats, Ints, Mask, rms
from beamhelm.core.checkpointed import State, decode, encode
from beamhelm.loops.orbit.orbit_fit import CORRECTOR_ERROR
from beamhelm.solvers.inverse import strong_basis

MEMORY = 16
"""Readings over which the disturbances are judged."""
SIGNAL = 8.0
"""How many times larger than the disturbances a step's effect must be."""
QUIETEST_M = 0.5e-6
WORTH_LEARNING = 0.2
"""Smaller errors of the matrix cost the loop nothing."""
GAINS = (0.3, 6.0)
"""The plausible range of the response along a step, as multiples of the predicted one."""
BETTER = 0.8
"""The configured matrix wins back a plane when it misses a step by less than this share of what
a matrix that was updated on a large orbit does."""
PROBATION = 8
"""For this many readings after an update, a disturbance of a like size undoes it."""

Advice = Literal["ignore", "learn", "watch", "forget"]


class StepProducts(NamedTuple):
    """One plane's mean products of a step's expected `effect` and its `innovation`."""

    effect_squared: float
    product: float
    innovation_squared: float

    @classmethod
    def of(cls, effect: Floats, innovation: Floats) -> "StepProducts":
        return cls(rms(effect) ** 2, float(effect @ innovation) / len(effect), rms(innovation) ** 2)

    @property
    def believable(self) -> bool:
        """Whether the response has a plausible size, and is within 60 degrees of the prediction."""
        square, along = self.effect_squared, self.effect_squared + self.product
        whole = square + 2 * self.product + self.innovation_squared
        return GAINS[0] * square < along < GAINS[1] * square and 4 * along**2 > square * whole

    @property
    def across_m(self) -> float:
        """The rms of the innovation that does not lie along the effect."""
        return math.sqrt(max(self.innovation_squared - self.product**2 / self.effect_squared, 0.0))


@dataclass
class Disturbances:
    """How much one plane's orbit moves by itself, as an rms."""

    recent_m: list[float] = field(default_factory=list)
    sudden_m: float = 0.0
    """The latest large disturbance. It fades only as far as later readings are calm."""
    lesson_m: float = 0.0
    """The largest innovation behind an update that may still be undone."""
    probation: int = 0
    """For how many more readings that update may be undone."""
    nonlinear: bool = False
    """The matrix was updated on a large orbit, and may have taken sextupoles for optics."""

    def advise(self, answer: StepProducts) -> Advice:
        effect_m, innovation_m = (
            math.sqrt(answer.effect_squared),
            math.sqrt(answer.innovation_squared),
        )
        self.probation = max(self.probation - 1, 0)
        if not answer.believable:
            self._note(innovation_m)
            self.sudden_m = max(innovation_m, self.sudden_m / 2) if effect_m else innovation_m
            return "forget" if self.probation and innovation_m > self.lesson_m / 4 else "ignore"
        if not self.recent_m:
            return "watch" if innovation_m > effect_m else "ignore"
        self.sudden_m = min(self.sudden_m, max(innovation_m, self.sudden_m / 2))
        usual_m = max(sorted(self.recent_m)[len(self.recent_m) // 2], QUIETEST_M)
        if effect_m < SIGNAL * usual_m:
            # What lies along the step may be the matrix's error, growing into an oscillation.
            self._note(answer.across_m)
            return "ignore"
        if effect_m < SIGNAL * self.sudden_m:
            return "watch" if innovation_m > effect_m else "ignore"
        if innovation_m < WORTH_LEARNING * effect_m:
            return "ignore"
        self.lesson_m = max(innovation_m, self.lesson_m if self.probation else 0.0)
        self.probation = PROBATION
        return "learn"

    def _note(self, moved_m: float) -> None:
        self.recent_m = [*self.recent_m[1 - MEMORY :], moved_m]


class LearnedMatrix:
    """The response matrix, with the updates that the loop's own steps have given it."""

    def __init__(self, response: Floats, planes: Sequence[Ints]) -> None:
        self.configured = response
        self.matrix = response
        """The matrix in use. It is replaced, never changed in place."""
        self.disturbances = [Disturbances() for _ in planes]
        self._planes = planes
        self._bases = [strong_basis(response[rows]) for rows in planes]
        self._members = np.array([np.isin(np.arange(len(response)), rows) for rows in planes]).T
        self._means_for, self._means = b"", np.zeros(self._members.shape)

    def see(
        self, step: Floats, effect: Floats, innovation: Floats, trusted: Mask, large: bool
    ) -> bool:
        """`effect` is what the matrix expected of `step`, and `innovation` what happened besides.

        True if only a reading without a step can tell a wrong matrix from a disturbance.
        """
        if (key := trusted.tobytes()) != self._means_for:
            members = self._members & trusted[:, None]
            self._means_for, self._means = key, members / np.maximum(members.sum(axis=0), 1)
            self._seen = [bool(plane.any()) for plane in members.T]
        products = np.array((effect * effect, effect * innovation, innovation * innovation))
        watch = False
        for at, means in enumerate(products.dot(self._means).T.tolist()):
            plane = self.disturbances[at]
            advice = plane.advise(StepProducts(*means)) if self._seen[at] else "ignore"
            watch |= advice == "watch"
            if advice == "forget" or (
                plane.nonlinear
                and self._configured_is_better(at, step, effect, innovation, trusted)
            ):
                plane.probation, plane.nonlinear = 0, False
                self._replace(self._planes[at], self.configured[self._planes[at]])
            elif advice == "learn":
                plane.nonlinear |= large
                self._learn(at, step, effect + innovation, trusted, large)
        return watch

    def save(self) -> State:
        return {
            "matrix": encode(None if self.matrix is self.configured else self.matrix),
            "disturbances": [asdict(plane) for plane in self.disturbances],
        }

    def load(self, state: State) -> None:
        learnt = decode(state["matrix"])
        self.matrix = self.configured if learnt is None else learnt.reshape(self.configured.shape)
        self.disturbances = [Disturbances(**plane) for plane in state["disturbances"]]

    def _configured_is_better(
        self, at: int, step: Floats, effect: Floats, innovation: Floats, trusted: Mask
    ) -> bool:
        rows = self._members[:, at] & trusted
        miss = effect + innovation - self.configured @ step
        return bool(
            effect.any() and rows.any() and rms(miss[rows]) < BETTER * rms(innovation[rows])
        )

    def _learn(self, at: int, step: Floats, change: Floats, trusted: Mask, large: bool) -> None:
        plane = self._planes[at]
        rows = plane[trusted[plane]]
        expected = self.configured[rows] @ step
        if not StepProducts.of(expected, change[rows] - expected).believable:
            return
        # A step in the weak modes is large kicks that nearly cancel, and ordinary gain errors spoil
        # that. They say nothing of the optics.
        ordinary_m = CORRECTOR_ERROR * math.sqrt(np.mean(self.configured[rows] ** 2 @ step**2))
        if rms(change[rows] - self.matrix[rows] @ step) < 3 * ordinary_m:
            return
        basis, block = self._bases[at], self.matrix[plane]
        updated = _updated(block, basis[:, :2], trusted[plane], step, change[rows])
        if large:
            # Orbits that the correctors cannot make would shift where the loop comes to rest.
            updated = block + basis @ (basis.T @ (updated - block))
        self._replace(plane, updated)

    def _replace(self, plane: Ints, block: Floats) -> None:
        self.matrix = self.matrix.copy()
        self.matrix[plane] = block


def _updated(block: Floats, pair: Floats, seen: Mask, step: Floats, answer: Floats) -> Floats:
    """One plane's rows, changed so that `step` gives `answer` at the BPMs that are `seen`.

    `pair` holds the orbits of the two largest singular values, orthonormal.
    """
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
