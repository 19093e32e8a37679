"""Finds a loop that is unstable because its steps are several times too strong.

Such a loop rings up from the noise so gradually that the ringing is measured as noise, and no step
ever stands out. But this noise stops when the loop does.
"""

import statistics

from beamhelm.core.checkpointed import Checkpointed
from beamhelm.core.wiring import Terms
from beamhelm.engine.guard.step_response import Noise
from beamhelm.engine.guard.stop import Stop

RISE, IN_A_ROW = 4.0, 3
"""The loop watches if the jitter is this far above that at rest, for this many steps."""
KEPT = 9
TIMES, WITHIN = 3, 60
"""It trips if the watch stills the readings this often in a row, with fewer steps between."""


class Ringing(Checkpointed):
    checkpointed = ("at_rest", "loud", "times", "steps")

    def __init__(self) -> None:
        self.at_rest: list[float] = []
        """Recent changes between two readings with no step between them."""
        self.loud = 0.0
        """The jitter that caused the present watch, if any did."""
        self.times = self.steps = 0

    def add_rest(self, change: float) -> None:
        self.at_rest = [*self.at_rest[1 - KEPT :], change]

    def needs_watch(self, noise: Noise, floor: float) -> bool:
        """Takes each step that was lost in the noise. Before a watch, it forgets the jitter."""
        self.steps += 1
        latest = noise.jitters[-IN_A_ROW:]
        quiet = max(statistics.median(self.at_rest or [0.0]), noise.drift, floor)
        if len(latest) < IN_A_ROW or min(latest) <= RISE * quiet:
            return False
        self.loud, noise.jitters = min(latest), []
        return True

    def end_watch(self, moved: float, terms: Terms) -> Stop | None:
        if not self.loud:
            return None
        earlier = self.times if self.steps < WITHIN else 0
        self.times = earlier + 1 if 2 * moved < self.loud else 0
        self.loud, self.steps = 0.0, 0
        if self.times < TIMES:
            return None
        self.times = 0
        return Stop(
            "tripped",
            f"our steps make {terms.readings} worse: they start an oscillation that grows; "
            "check the matrix's unit, or lower the gain",
        )
