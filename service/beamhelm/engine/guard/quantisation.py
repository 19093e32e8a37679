"""Tells a sensor that reads in coarse steps, as a tune from an FFT does, from a frozen one."""

import math

import numpy as np

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.checkpointed import Checkpointed
from beamhelm.core.text import some
from beamhelm.core.wiring import Wiring
from beamhelm.engine.guard.on_change import VISIBLE
from beamhelm.engine.guard.sensors import Sensors
from beamhelm.engine.guard.stop import Stop
from beamhelm.engine.guard.suspicion import IDLE_STEPS

COARSEST = 1500
"""The largest quantum, in multiples of the default resolution. That is the effect of one
`max_step` even where each of two sensors has its own actuator."""
MOST_QUANTA = 3
"""How much a reading may ignore. A drift can cancel some of our steps."""
MARGIN = 1.1


class Quantisation(Checkpointed):
    """A reading that stays exactly the same through our steps may only be rounding them away, so
    they are judged once it moves. If it ignores too much, the loop stops stepping for as long
    again. A drift that cancelled the steps would then show; if nothing does, the loop trips."""

    checkpointed = ("last", "ignored", "steps", "since_s", "due_s", "smallest", "coarse")

    def __init__(self, wiring: Wiring, sensors: Sensors) -> None:
        self._wiring, self._sensors, count = wiring, sensors, len(wiring.sensors)
        self._coarsest = np.array([VISIBLE if s.resolution else COARSEST for s in wiring.sensors])
        self.last = np.full(count, np.nan)
        self.smallest = np.full(count, np.inf)
        self.coarse = np.zeros(count, bool)
        """The sensors that have ignored a step. Their smallest change is their quantum."""
        self.restart()

    def restart(self) -> None:
        self.ignored, self.steps = np.zeros((2, len(self.last)))
        """What our steps should have done to each reading since it last changed, and how many
        they were."""
        self.since_s, self.due_s = np.full((2, len(self.last)), np.inf)
        """When the first of them was judged, and when the wait for a change ends."""

    def floor(self, weights: Floats) -> float:
        """The weighted rms change that rounding alone can make."""
        known = self.coarse & (self.smallest < self._coarsest * self._sensors.resolutions)
        quanta = np.where(known, self.smallest, 0)
        return MARGIN * math.hypot(*quanta * weights) / (math.hypot(*weights) or 1.0)

    def due(self, now_s: float, values: Floats, predicted: Floats | None) -> Floats | None:
        """Takes the next readings, and returns the change that they should show of our steps."""
        change, self.last = np.abs(values - self.last), values
        self.smallest = np.where(change > 0, np.minimum(change, self.smallest), self.smallest)
        owed, still = self.ignored if predicted is None else self.ignored + predicted, change == 0
        self.ignored = np.where(still, owed, 0.0)
        self.steps = np.where(still, self.steps + (predicted is not None), 0)
        self.since_s = np.where(self.steps, np.minimum(self.since_s, now_s), np.inf)
        self.coarse = self.coarse | (np.abs(self.ignored) > self._sensors.resolutions)
        if predicted is None:
            return None
        # Beyond one quantum the steps are judged at once, since a flicker may come before `stop`.
        quanta = np.minimum(MARGIN * self.smallest, self._coarsest * self._sensors.resolutions)
        return np.where(still, predicted * (np.abs(owed) > quanta), owed)

    def stop(self, now_s: float, used: Mask) -> Stop | None:
        resolutions = self._sensors.resolutions
        most = np.clip(MOST_QUANTA * self.smallest / resolutions, VISIBLE, self._coarsest)
        frozen = used & (np.abs(self.ignored) > most * resolutions) & (self.steps >= IDLE_STEPS)
        wait_s = np.maximum(now_s - self.since_s, self._sensors.max_age_s)
        self.due_s = np.where(frozen, np.minimum(self.due_s, now_s + wait_s), np.inf)
        if not np.count_nonzero(frozen):
            return None
        names = some(self._wiring.sensors[i].name for i in np.flatnonzero(frozen))
        if now_s < self.due_s.min():
            return Stop("waiting", f"waiting for a change in {names}, which our steps should make")
        return Stop(
            "tripped",
            f"our steps have no effect on {names}: check the matrix's unit, the supplies and the "
            "sensor; if it reads in coarse steps, set its resolution",
        )
