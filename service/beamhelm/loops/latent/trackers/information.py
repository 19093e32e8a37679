"""What measurements have said of the fitted vector, and how that fades."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.checkpointed import decode, encode
from beamhelm.core.protocols import State
from beamhelm.loops.latent.trackers.algebra import identity, inverse, solve


@dataclass(frozen=True, slots=True)
class Information:
    """A Gaussian likelihood: its cost is `point @ precision @ point - 2 pull @ point`.

    The prior that goes with it has zero mean and unit covariance.
    """

    precision: Floats
    pull: Floats

    @classmethod
    def none(cls, size: int) -> Self:
        return cls(np.zeros((size, size)), np.zeros(size))

    def __add__(self, other: Self) -> Self:
        return type(self)(self.precision + other.precision, self.pull + other.pull)

    def __mul__(self, weight: float) -> Self:
        return type(self)(self.precision * weight, self.pull * weight)

    @property
    def covariance(self) -> Floats:
        """The posterior covariance."""
        return inverse(self.precision + identity(len(self.pull)))

    def cost(self, point: Floats) -> float:
        return float(point @ self.precision @ point - 2 * self.pull @ point)

    def faded(self, correlation: Floats | float) -> Self:
        """What it says of a later point, given each element's correlation between the two."""
        spread = identity(len(self.pull)) + self.precision * (1 - correlation**2)
        kept = solve(spread, np.column_stack([self.precision, self.pull])).T * correlation
        return type(self)(kept[:-1].T * correlation, kept[-1])

    def diffused(self, variances: Floats) -> Self:
        """After a random walk: the mean stays, and the posterior widens as far as the prior."""
        covariance = self.covariance
        widths, axes = np.linalg.eigh(covariance + np.diag(variances))
        precision = (axes / widths.clip(max=1)) @ axes.T
        return type(self)(precision - identity(len(widths)), precision @ covariance @ self.pull)

    def save(self) -> State:
        return encode(np.vstack([self.precision, self.pull]))

    @classmethod
    def load(cls, state: State) -> Self:
        stacked = decode(state)
        return cls(stacked[:-1], stacked[-1])


class Memory:
    """What each diagnostic said last.

    Each is remembered once. A filter over many pulses would average away errors that do not change
    between them, the model's and the calibration's, and claim too much.
    """

    def __init__(self, size: int, drift_time_s: float, jitter: float) -> None:
        self._size, self._drift_time_s, self._jitter = size, drift_time_s, jitter
        self.entries: dict[str, tuple[float, Information]] = {}
        """Each diagnostic's latest information, with its time."""

    def recall(self, time_s: float, without: list[str]) -> Information:
        """All that the other diagnostics said, each part faded from its own time to this one."""
        known, last_s = Information.none(self._size), None
        entries = (entry for name, entry in self.entries.items() if name not in without)
        for then_s, information in sorted(entries, key=lambda entry: entry[0]):
            if last_s is not None and then_s > last_s:
                known = known.faded(self.correlation(then_s - last_s))
            known, last_s = known + information, then_s
        return known if last_s is None else known.faded(self.correlation(time_s - last_s))

    def correlation(self, elapsed_s: float) -> float:
        """The correlation between the inputs of two pulses."""
        # The monotonic clock starts anew with the host, and then the age is unknown.
        drift = math.exp(-elapsed_s / self._drift_time_s) if elapsed_s >= 0 else 0.0
        return (1 - self._jitter**2 / 2) * drift

    def save(self) -> State:
        return {name: [then_s, known.save()] for name, (then_s, known) in self.entries.items()}

    def load(self, state: State) -> None:
        self.entries = {
            name: (then_s, Information.load(known)) for name, (then_s, known) in state.items()
        }
