"""Times a shortage of sensors, for a loop whose sensors are expected to drop out at times."""

import math

from beamhelm.core.checkpointed import Checkpointed
from beamhelm.engine.guard.stop import Stop


class Outage(Checkpointed):
    checkpointed = ("since_s",)

    def __init__(self, longest_s: float) -> None:
        self._longest_s = longest_s
        self.since_s = math.inf

    def observe(self, now_s: float, shortage: str) -> Stop | None:
        self.since_s = min(self.since_s, now_s) if shortage else math.inf
        if not shortage:
            return None
        if now_s - self.since_s < self._longest_s:
            return Stop("held", shortage)
        lasted = f", for {self._longest_s:g} s" if self._longest_s else ""
        return Stop("tripped", shortage + lasted)
