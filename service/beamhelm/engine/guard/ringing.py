"""Finds a loop that is unstable because its steps are several times too strong.

Such a loop rings up from the noise so gradually that the ringing is measured as noise, or swings
on at its `max_step` with no step worse than the last. But these swings stop when the loop does.
"""

import statistics
from collections.abc import Callable

from beamhelm.core.checkpointed import Checkpointed
from beamhelm.core.wiring import Terms
from beamhelm.engine.guard.step_response import Noise, StepResponse
from beamhelm.engine.guard.stop import Stop

RISE, IN_A_ROW = 4.0, 3
"""The loop watches if the readings swing this far above their noise at rest, for this many
steps."""
UNSTABLE = 10.0
"""A loop that is only just stable amplifies the noise, but by less than this."""
FADING = 0.9
"""Swings that fall below this share in two steps are dying away."""
KEPT = 9
TIMES, WITHIN = 3, 150
"""It may trip once the watch has stilled the readings this often in a row, with fewer steps
between."""


class Ringing(Checkpointed):
    checkpointed = ("at_rest", "swings", "loud", "unbounded", "times", "steps")

    def __init__(self) -> None:
        self.at_rest: list[float] = []
        """Recent changes between two readings with no step between them."""
        self.restart()

    def restart(self) -> None:
        self.swings: list[float] = []
        """By how much each of the latest steps in a row has overshot."""
        self.loud = 0.0
        """The swing that caused the present watch, if any did."""
        self.unbounded = False
        """That swing is wider than amplified noise, or than hunting between two steps of a DAC."""
        self.times = self.steps = 0

    def add_rest(self, change: float) -> None:
        self.at_rest = [*self.at_rest[1 - KEPT :], change]

    def needs_watch(
        self, answer: StepResponse, noise: Noise, floor: float, grain: Callable[[], float]
    ) -> bool:
        """Takes each step. Before a watch, it forgets the jitter."""
        self.steps += 1
        swings = [*self.swings[1 - IN_A_ROW :], answer.misfit] if answer.overshoots else []
        self.swings = swings
        if len(swings) < IN_A_ROW or swings[-1] < FADING * swings[0]:
            return False
        loud, quiet = min(swings), max(statistics.median(self.at_rest or [0.0]), noise.drift)
        if loud <= RISE * max(quiet, floor):
            return False
        unbounded = loud > max(UNSTABLE * quiet, grain())
        if self.times >= TIMES and not unbounded:
            return False
        self.loud, self.unbounded, self.swings, noise.jitters = loud, unbounded, [], []
        return True

    def watch_s(self, step_s: float) -> float:
        """A short watch may fall on a node of a vibration's beat, so the deciding one is longer."""
        return step_s * (IN_A_ROW + 1 if self.unbounded and self.times + 1 >= TIMES else 1)

    def end_watch(self, moved: float, terms: Terms) -> Stop | None:
        if not self.loud:
            return None
        earlier = self.times if self.steps < WITHIN else 0
        self.times = earlier + 1 if 2 * moved < self.loud else 0
        self.loud, self.steps = 0.0, 0
        if self.times < TIMES or not self.unbounded:
            return None
        return Stop(
            "tripped",
            f"our steps make {terms.readings} worse: they keep up an oscillation; "
            "check the matrix's unit, or lower the gain",
        )
