"""The `least-squares` controller: the best step inside the limits, from screened readings."""

import math

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.checkpointed import State
from beamhelm.core.snapshot import Readings
from beamhelm.core.wiring import Wiring
from beamhelm.loops.feedback.controller import MatrixController, ScreenedReadings
from beamhelm.loops.feedback.mode_filter import ModeFilter, PlaneSettings
from beamhelm.loops.feedback.settings import planes_of
from beamhelm.loops.orbit.config import SolverConfig
from beamhelm.loops.orbit.observer import OrbitObserver
from beamhelm.loops.orbit.rf import planes_with_rf, rf_scales
from beamhelm.solvers import micado
from beamhelm.solvers.inverse import NULL, Factors

LINEAR_M = 100e-6
"""Below this rms of correctable orbit the sextupoles hardly matter."""
DAMPING_STEPS = 8
"""Damping is rounded to this many values an octave, so that a loop which rests on limits can keep
its quadratic programme."""


class LeastSquares(MatrixController):
    noun = "correctors"

    def __init__(self, response: Floats, wiring: Wiring, solver: SolverConfig) -> None:
        super().__init__(response, wiring, solver, planes_with_rf(wiring), rf_scales(wiring))
        self._micado, self._deadband_m = solver.micado, solver.deadband_m
        self._micado_planes = np.unique(planes_of(wiring), return_inverse=True)[1]
        self.observer = OrbitObserver(response, wiring, solver)
        self._damped = False
        """Whether the last step was damped."""

    def observe(self, readings: Readings) -> ScreenedReadings:
        seen = self.observer.observe(readings, self._damped)
        self._damped = False
        self.matrix = self.observer.matrix
        return seen

    def peek(self, readings: Readings) -> ScreenedReadings:
        return self.observer.peek(readings)

    def save(self) -> State:
        return super().save() | {"observer": self.observer.save(), "damped": self._damped}

    def load(self, state: State) -> None:
        super().load(state)
        self._damped = state.get("damped", False)
        self.observer.load(state.get("observer") or self.observer.upgraded(state))
        self.matrix = self.observer.matrix

    def _damping(
        self, factors: Factors, amplitudes: Floats, settings: PlaneSettings
    ) -> Floats | None:
        """Damping for a large orbit, where large kicks in the weak modes push the tunes on to a
        resonance."""
        total = factors.total_weight
        if not amplitudes.dot(amplitudes) > LINEAR_M**2 * total:
            return None
        correctable = amplitudes * (settings.filter(factors).shares > 0)
        squares = correctable.dot(correctable) / total
        if not squares > LINEAR_M**2 or not (per_mm := settings.numbers("damping")).any():
            return None
        self._damped = True
        excess_mm = 1e3 * (math.sqrt(squares) - LINEAR_M)
        rounded: float = 2 ** (np.round(DAMPING_STEPS * np.log2(excess_mm + 1e-9)) / DAMPING_STEPS)
        return per_mm * rounded

    def _solve(
        self, modes: ModeFilter, amplitudes: Floats, least: Floats, most: Floats
    ) -> tuple[Floats, int]:
        if self._micado:
            every = modes.factors
            chosen = micado.choose(
                every, amplitudes, least, most, self._micado_planes, self._micado
            )
            few = every.only(chosen)
            amplitudes = few.amplitudes(every.matrix @ every.step(amplitudes))
            modes = self._settings.filter(few, modes.damping)
        return super()._solve(modes, amplitudes, least, most)

    def _lasting_filter(self, factors: Factors, settings: PlaneSettings) -> ModeFilter:
        """A few correctors at a time, MICADO reaches the modes under the cut too."""
        if self._micado:
            return ModeFilter.of(factors, NULL, 0.0)
        return super()._lasting_filter(factors, settings)

    def _reason_to_stay(self, step: Floats, seen: ScreenedReadings) -> str:
        if not self._deadband_m:
            return ""
        correctable = (self.matrix @ step)[seen.weights > 0]
        inside = correctable @ correctable < self._deadband_m**2 * len(correctable)
        return "inside the deadband" if inside else ""
