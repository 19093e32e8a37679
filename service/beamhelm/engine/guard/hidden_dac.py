"""Allows for supplies that round a setpoint to their DAC's step, while the record shows no sign.

Small steps then do nothing, or far too much, and a quiet loop hunts between two DAC steps. A
machine that is too strong looks the same at first, but its swings soon outgrow any DAC's.
"""

import math
from collections.abc import Callable

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.checkpointed import Checkpointed
from beamhelm.core.wiring import Wiring
from beamhelm.engine.guard.judged_step import Harm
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

    def __init__(
        self, wiring: Wiring, sensors: Sensors, project: Callable[[Floats], Floats]
    ) -> None:
        """`project` gives a row's product with the effect of each actuator's `max_step`."""
        self._sensors, self._project = sensors, project
        self._plain = PLAIN if all(sensor.resolution for sensor in wiring.sensors) else math.inf
        self.dac_seen = False
        """Steps that a DAC could have spoilt would have tripped the loop. Until then they count, so
        that a real fault trips with its first larger one."""

    def grain(self, vectors: Floats, weights: Floats) -> float:
        """How far the coarsest allowed DACs could take a step's response from its prediction, in
        the direction in which it differs. `vectors` are those of `StepResponse`."""
        misfit = vectors[1] - vectors[2]
        scale = float(np.linalg.norm(misfit) * np.linalg.norm(weights)) or 1.0
        effect = float(np.linalg.norm(self._project(misfit * weights))) / scale
        return min(MARGIN * MAX_ROUNDING * effect, self._plain * self._sensors.finest)

    def sift(
        self, harm: Harm | None, answer: StepResponse, grain: Callable[[], float]
    ) -> Harm | None:
        """Marks harm that a DAC could have caused, or drops it if one has been seen."""
        # A DAC reverses no step.
        spoilt = harm and answer.misfit > answer.predicted / 2 and answer.along > -answer.change / 2
        if not (harm and spoilt and answer.misfit <= grain()):
            return harm
        return None if self.dac_seen else harm._replace(by_dac=True)
