"""The `least-squares` controller: the best step inside the limits, from screened readings."""

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.proposal import Proposal
from beamhelm.core.protocols import State
from beamhelm.core.snapshot import Readings
from beamhelm.core.wiring import Wiring
from beamhelm.loops.orbit.config import SolverConfig
from beamhelm.loops.orbit.observer import Observation, Observer
from beamhelm.solvers import micado
from beamhelm.solvers.inverse import Factors, Inverse, Undamped, rf_mask

ACTOR = "least-squares"


class LeastSquares:
    def __init__(self, response: Floats, wiring: Wiring, solver: SolverConfig) -> None:
        self._solver, self._rf = solver, rf_mask(wiring)
        self._planes = np.unique([one.plane for one in wiring.actuators], return_inverse=True)[1]
        self._observer = Observer(response, wiring, solver)
        self._inverse = Inverse(solver, self._rf)
        undamped = Inverse(Undamped(solver.cut), self._rf)
        self._undamped = undamped if solver.tikhonov else self._inverse

    @property
    def matrix(self) -> Floats:
        """The configured matrix, with whatever has been learnt."""
        return self._observer.matrix

    def propose(self, readings: Readings) -> Proposal:
        return self.correct(readings, self.observe(readings))

    def whole_move(self, readings: Readings) -> Proposal:
        """Gain, damping and MICADO only set the pace: the steps add up to the same move."""
        seen = self._observer.glance(readings)
        least, most = readings.low - readings.setpoints, readings.high - readings.setpoints
        factors = self._undamped.of(self.matrix, seen.weights, least < most)
        step = factors.bounded_step(seen.error, least, most)
        return Proposal(readings.setpoints + step, rejected=seen.rejected)

    def observe(self, readings: Readings) -> Observation:
        """Call once for each reading, whichever controller then steps."""
        return self._observer.observe(readings)

    def correct(self, readings: Readings, seen: Observation, gain: float | None = None) -> Proposal:
        counts = {"matrix_updates": 1} if seen.learnt else {}
        if seen.wait:
            return Proposal(actor=ACTOR, why=seen.wait, rejected=seen.rejected, counts=counts)
        least, most = readings.low - readings.setpoints, readings.high - readings.setpoints
        step = self.full_step(seen.error, seen.weights, least, most)
        if self._solver.deadband_m and self._is_in_deadband(step, seen.weights):
            why = "inside the deadband"
            return Proposal(actor=ACTOR, why=why, rejected=seen.rejected, counts=counts)
        limited = np.count_nonzero(((step <= least) | (step >= most)) & (least < most))
        wanted = readings.setpoints + (gain or self._solver.gain) * step
        setpoints = np.minimum(np.maximum(wanted, readings.low), readings.high)
        return Proposal(
            setpoints,
            readings.sensors + self.matrix @ (setpoints - readings.setpoints),
            actor=ACTOR,
            why=f"{limited} of the correctors would pass a limit" if limited else "",
            rejected=seen.rejected,
            counts=counts,
        )

    def full_step(self, error: Floats, weights: Floats, least: Floats, most: Floats) -> Floats:
        """The whole correction of `error`, with each actuator's step from `least` to `most`."""
        factors = self._inverse.of(self.matrix, weights, least < most)
        if self._solver.micado:
            chosen = micado.choose(factors, error, least, most, self._planes, self._solver.micado)
            factors = Factors(self.matrix, weights, chosen, self._solver, self._rf)
        return factors.bounded_step(error, least, most)

    def save(self) -> State:
        return self._observer.save()

    def load(self, state: State) -> None:
        self._observer.load(state)

    def _is_in_deadband(self, step: Floats, weights: Floats) -> bool:
        correctable = (self.matrix @ step)[weights > 0]
        return bool(correctable @ correctable < self._solver.deadband_m**2 * len(correctable))
