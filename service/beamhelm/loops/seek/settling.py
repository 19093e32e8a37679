"""Sets the size of a seek loop's dither: it dies away at an optimum, and returns if the cost
moves."""

import math

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.checkpointed import Checkpointed
from beamhelm.solvers.extremum_seeking import PERIOD_STEPS

WINDOW = 2 * PERIOD_STEPS
"""The steps in one window. Two are compared to see whether the search still makes progress."""
STILL = 0.25
"""The knobs count as still if their centre moves by less than this share of the dither's radius
from one window to the next."""
SHRINK, SMALLEST = 0.5, 0.2
BASELINE, RECENT = 12, 3
"""At rest, the first of these many costs set the baseline, and the last are compared with it."""
SIGMAS = 5.0


class Dither(Checkpointed):
    checkpointed = ("share", "costs", "path", "swing", "baseline", "stalled_at")

    def __init__(self, knobs: int, amplitude: float) -> None:
        self._amplitude = amplitude
        self.path = np.empty((0, knobs))
        """The latest positions, each from -1 to 1."""
        self.swing = 0.0
        """The rms change of the cost that the full dither makes, noise included."""
        self.wake()

    def wake(self) -> None:
        self.share = 1.0
        """The dither's share of the configured amplitude; zero at rest."""
        self.costs: list[float] = []
        self.path = self.path[:0]
        self.baseline: list[float] = []
        """The mean and the rms noise of the cost at rest."""
        self.stalled_at: float | None = None
        """The cost, once it has stopped falling."""

    @property
    def centre(self) -> Floats:
        return np.asarray(self.path[-WINDOW:].mean(axis=0))

    def observe(self, position: Floats, cost: float, settles: bool) -> None:
        """Unless it `settles`, the dither keeps its size, and only the progress is judged."""
        self.costs = [*self.costs[1 - 2 * WINDOW :], cost]
        if not self.share:
            self._watch()
            return
        self.path = np.vstack([self.path[1 - 2 * WINDOW :], position])
        if len(self.costs) == 2 * WINDOW:
            self._judge(settles)

    def _judge(self, settles: bool) -> None:
        earlier, later = np.reshape(self.costs, (2, WINDOW))
        if self.share == 1:
            self.swing = float(later.std())
        falling = earlier.mean() - later.mean() > 2 * later.std() * math.sqrt(2 / WINDOW)
        moved = np.abs(self.centre - self.path[:WINDOW].mean(axis=0)).max()
        self.stalled_at = None if falling else float(later.mean())
        # Spare knobs may wander along a level valley, so a level cost counts as still too.
        level = abs(earlier.mean() - later.mean()) < 0.1 * later.std()
        if later.mean() > earlier.mean() + self.swing:
            self.share = 1.0
        elif settles and not falling and (level or moved < STILL * self._amplitude):
            self.share = SHRINK * self.share if SHRINK * self.share > SMALLEST else 0.0
        self.costs = self.costs[WINDOW:] if self.share else []

    def _watch(self) -> None:
        if not self.baseline:
            # The first cost at rest was still measured on the dither.
            if len(self.costs) > BASELINE:
                self.baseline = [float(np.mean(self.costs[1:])), float(np.std(self.costs[1:]))]
                self.stalled_at = self.baseline[0]
            if self.stalled_at is not None and self.costs[-1] > self.stalled_at + self.tolerance:
                self.wake()
            return
        mean, noise = self.baseline
        moved = abs(np.mean(self.costs[-RECENT:]) - mean)
        if moved > max(SIGMAS * noise / math.sqrt(RECENT), 0.5 * self.swing):
            self.wake()

    @property
    def tolerance(self) -> float:
        """The largest change of the cost that the dither itself could explain."""
        return 4 * self.swing
