"""The textbook controller: a fraction of the pseudo-inverse's step, clipped at the limits."""

import numpy as np

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.proposal import Proposal
from beamhelm.core.protocols import State
from beamhelm.core.snapshot import Readings
from beamhelm.loops.feedback.config import StepConfig
from beamhelm.solvers.inverse import Inverse, Undamped


class Svd:
    def __init__(self, response: Floats, solver: StepConfig, rf: Mask | None = None) -> None:
        self._response, self._gain = response, solver.gain
        self._inverse = Inverse(solver, rf)
        self._undamped = Inverse(Undamped(solver.cut), rf) if solver.tikhonov else self._inverse

    def propose(self, readings: Readings) -> Proposal:
        return self._step(readings, self._inverse, self._gain)

    def whole_move(self, readings: Readings) -> Proposal:
        return self._step(readings, self._undamped, 1.0)

    def _step(self, readings: Readings, inverse: Inverse, gain: float) -> Proposal:
        error = np.where(readings.weights > 0, readings.sensors - readings.target, 0.0)
        factors = inverse.of(self._response, readings.weights, readings.low < readings.high)
        wanted = readings.setpoints + gain * factors.step(error)
        setpoints = np.clip(wanted, readings.low, readings.high)
        predicted = readings.sensors + self._response @ (setpoints - readings.setpoints)
        return Proposal(setpoints, predicted, actor="svd")

    def save(self) -> State:
        return {}

    def load(self, state: State) -> None:
        """It has no memory."""
