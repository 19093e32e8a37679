"""From a loop's gains, cuts and damping by plane to what a step does with each mode."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.loops.feedback.config import StepConfig
from beamhelm.loops.feedback.settings import setting_key
from beamhelm.solvers.inverse import Factors


class ModeFilter(NamedTuple):
    """How much of each mode a full step corrects."""

    factors: Factors
    shares: Floats
    costs: Floats
    """Each mode's cost of departing from that step, when a limit is in the way."""
    damping: Floats | None = None
    """What was added to each plane's `tikhonov`."""

    @classmethod
    def of(cls, factors: Factors, cuts: Floats | float, tikhonov: Floats | float) -> "ModeFilter":
        """`cuts` and `tikhonov` are for each mode."""
        kept, squares = factors.values >= cuts, factors.values**2
        # A high cost keeps the modes under the cut still, unless a limit leaves no other way.
        costs = np.where(kept, squares + tikhonov**2, 1.0)
        return cls(factors, kept * squares / costs, costs)


class PlaneSettings:
    """The configuration and the operators' settings, as one number for each plane."""

    def __init__(
        self, solver: StepConfig, planes: Sequence[str], settings: Mapping[str, float | str]
    ) -> None:
        self._solver, self._planes, self.settings = solver, planes, settings
        gains = self._values("gain")
        self.auto = np.array([gain == "auto" for gain in gains])
        self.any_auto, self.all_auto = bool(self.auto.any()), bool(self.auto.all())
        self.gains = np.array([0.0 if gain == "auto" else gain for gain in gains], float)
        self.cuts, self.tikhonov = self.numbers("cut"), self.numbers("tikhonov")
        self._filter: ModeFilter | None = None

    def numbers(self, key: str) -> Floats:
        return np.array(self._values(key), float)

    def filter(self, factors: Factors, damping: Floats | None = None) -> ModeFilter:
        """`damping` is for each plane, and adds to `tikhonov` in quadrature."""
        groups = factors.groups
        if damping is not None:
            tikhonov = np.hypot(self.tikhonov, damping)
            damped = ModeFilter.of(factors, self.cuts[groups], tikhonov[groups])
            return damped._replace(damping=damping)
        if self._filter is None or self._filter.factors is not factors:
            self._filter = ModeFilter.of(factors, self.cuts[groups], self.tikhonov[groups])
        return self._filter

    def _values(self, key: str) -> list[float | str]:
        return [
            self.settings.get(setting_key(key, plane), self._solver.of_plane(key, plane))
            for plane in self._planes
        ]
