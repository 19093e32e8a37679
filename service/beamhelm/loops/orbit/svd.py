"""The textbook controller: a fraction of the pseudo-inverse's step, clipped at the limits."""

import numpy as np

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.proposal import Proposal
from beamhelm.core.protocols import State
from beamhelm.core.snapshot import Readings
from beamhelm.loops.orbit.config import SolverConfig
from beamhelm.solvers.inverse import Inverse


class Svd:
    def __init__(self, response: Floats, solver: SolverConfig, rf: Mask | None = None) -> None:
        self._response, self._gain = response, solver.gain
        self._inverse = Inverse(solver, rf)

    def propose(self, readings: Readings) -> Proposal:
        error = np.where(readings.weights > 0, readings.sensors - readings.target, 0.0)
        factors = self._inverse.of(self._response, readings.weights, readings.low < readings.high)
        wanted = readings.setpoints + self._gain * factors.step(error)
        setpoints = np.clip(wanted, readings.low, readings.high)
        predicted = readings.sensors + self._response @ (setpoints - readings.setpoints)
        return Proposal(setpoints, predicted, actor="svd")

    def save(self) -> State:
        return {}

    def load(self, state: State) -> None:
        """It has no memory."""
