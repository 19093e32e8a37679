"""Allows for supplies that round a setpoint to their DAC's step, while the record shows no sign.

Small steps then do nothing, or far too much, and a quiet loop hunts between two DAC steps. A
machine that is too strong looks the same at first, but its swings soon outgrow any DAC's.
"""

import math

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.checkpointed import Checkpointed
from beamhelm.core.wiring import Wiring
from beamhelm.engine.guard.rounding import MAX_ROUNDING
from beamhelm.engine.guard.sensors import Sensors
from beamhelm.engine.guard.step_response import StepResponse

MARGIN = 1.5
"""Allows for several DACs that step at once, and for a machine that is stronger than its matrix."""
PLAIN = 30
"""Where the sensors' resolution is known, no larger multiple of it is put down to a DAC. A matrix
in the wrong unit would excuse anything."""


class HiddenDac(Checkpointed):
    checkpointed = ("dac_seen",)

    def __init__(self, wiring: Wiring, sensors: Sensors, response: Floats | None) -> None:
        self._wiring, self._sensors = wiring, sensors
        self.use_matrix(response)
        self.dac_seen = False
        """Steps that a DAC could have spoilt would have tripped the loop. Until then they count, so
        that a real fault trips with its first larger one."""

    def use_matrix(self, response: Floats | None) -> None:
        wiring, scales = self._wiring, self._sensors.scales
        self.grain = 0.0
        """The rms change that the coarsest allowed DAC may add to a step, or take from it."""
        if response is None or not response.size:
            return
        effects = np.sqrt(scales**2 @ response**2 / (scales @ scales))
        largest = float((effects * [actuator.max_step for actuator in wiring.actuators]).max())
        known = all(sensor.resolution for sensor in wiring.sensors)
        plain = PLAIN * self._sensors.finest if known else math.inf
        self.grain = min(MARGIN * MAX_ROUNDING * largest, plain)

    def could_cause(self, answer: StepResponse) -> bool:
        """A DAC reverses no step."""
        spoilt = answer.predicted / 2 < answer.misfit <= self.grain
        return spoilt and answer.along > -answer.change / 2
