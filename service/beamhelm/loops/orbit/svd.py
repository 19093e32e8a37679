"""The textbook controller: a fraction of the pseudo-inverse's step, clipped at the limits."""

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.wiring import Wiring
from beamhelm.loops.feedback.config import StepConfig
from beamhelm.loops.feedback.controller import MatrixController
from beamhelm.loops.feedback.mode_filter import ModeFilter, PlaneSettings
from beamhelm.loops.orbit.rf import planes_with_rf, rf_scales
from beamhelm.solvers.inverse import Factors


class Svd(MatrixController):
    actor = "svd"

    def __init__(self, response: Floats, wiring: Wiring, solver: StepConfig) -> None:
        super().__init__(response, wiring, solver, planes_with_rf(wiring), rf_scales(wiring))

    def _solve(
        self, modes: ModeFilter, amplitudes: Floats, least: Floats, most: Floats
    ) -> tuple[Floats, int]:
        return modes.factors.step(-modes.shares * amplitudes), 0

    def _lasting_filter(self, factors: Factors, settings: PlaneSettings) -> ModeFilter:
        """The filter that gives where clipped steps end: each mode's step, not its orbit, is then
        in balance with the limits."""
        shares = settings.filter(factors).shares
        return ModeFilter(factors, np.sign(shares), shares)
