"""A feedback loop's controller: a fraction of the best step inside the limits."""

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.checkpointed import Checkpointed
from beamhelm.core.errors import RefusedError
from beamhelm.core.proposal import Proposal
from beamhelm.core.snapshot import Readings
from beamhelm.core.wiring import Wiring
from beamhelm.loops.feedback.config import StepConfig
from beamhelm.solvers.inverse import Inverse

NO_MATRIX = "there is no response matrix; run `response measure`, then `load` the result"


class MatrixController(Checkpointed):
    def __init__(self, response: Floats, wiring: Wiring, solver: StepConfig) -> None:
        self._response, self._gain = response, solver.gain
        # In units of `max_step`, actuators of any unit are comparable.
        self._unit = np.array([actuator.max_step for actuator in wiring.actuators])
        self._scaled = response * self._unit
        self._inverse = Inverse(solver)
        self._undamped = Inverse(solver.model_copy(update={"tikhonov": 0.0}))

    def propose(self, readings: Readings) -> Proposal:
        return self._step(readings, self._inverse, self._gain)

    def whole_move(self, readings: Readings) -> Proposal:
        return self._step(readings, self._undamped, 1.0)

    def _step(self, readings: Readings, inverse: Inverse, gain: float) -> Proposal:
        error = np.where(readings.weights > 0, readings.sensors - readings.target, 0.0)
        least, most = (
            (end - readings.setpoints) / self._unit for end in (readings.low, readings.high)
        )
        factors = inverse.of(self._scaled, readings.weights, least < most)
        step = gain * self._unit * factors.bounded_step(error, least, most)
        setpoints = (readings.setpoints + step).clip(readings.low, readings.high)
        predicted = readings.sensors + self._response @ (setpoints - readings.setpoints)
        return Proposal(setpoints, predicted, actor="least-squares")


class NoMatrix(Checkpointed):
    """Stands in until a matrix has been measured."""

    def propose(self, readings: Readings) -> Proposal:
        return Proposal(why=NO_MATRIX)

    def whole_move(self, readings: Readings) -> Proposal:
        raise RefusedError(NO_MATRIX)
