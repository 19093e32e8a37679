"""The seek loop's policy: bounded extremum seeking on real setpoints."""

import math
from collections.abc import Sequence

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.checkpointed import State
from beamhelm.core.errors import RefusedError
from beamhelm.core.proposal import Estimate, Proposal, Quantity
from beamhelm.core.snapshot import Readings
from beamhelm.core.text import some
from beamhelm.core.wiring import Actuator
from beamhelm.loops.seek.config import SeekLoop
from beamhelm.loops.seek.costs import ShotCost
from beamhelm.loops.seek.settling import Dither
from beamhelm.solvers.extremum_seeking import Seeker

NO_COST = "there is no valid cost"
PULL, PULL_CUBED = 0.03, 0.3
"""Draws knobs back to where they began: the share of a step at one half range from there."""


class Seek:
    """Averages the cost over fresh shots, and then takes one step of the dither."""

    def __init__(self, knobs: Sequence[Actuator], cost: ShotCost, config: SeekLoop) -> None:
        self._names = [knob.name for knob in knobs]
        self._middle = np.array([(knob.high + knob.low) / 2 for knob in knobs])
        self._half_range = np.array([(knob.high - knob.low) / 2 for knob in knobs])
        self._cost, self._config, self._settles = cost, config, config.settles
        self._seeker = Seeker(len(knobs), config.gain, config.amplitude, config.dither)
        self._dither = Dither(len(knobs), config.amplitude)
        self._costs: list[float] = []
        self._at: list[float] = []
        """The setpoints at which those costs were measured."""
        self._judged: list[float] = []
        """The last step's mean cost and its timestamp."""
        self._home: list[float] = []
        """The position at which the loop was closed."""
        self._target: float | str | None = None
        self._offset = 0.0
        """Keeps the dither's phase continuous while the cost's scale changes."""
        self._valid_s = math.inf

    @property
    def largest_step(self) -> Floats:
        return np.asarray(self._seeker.largest_step * self._half_range)

    def centre(self) -> Floats | None:
        """Where the knobs belong once the loop is opened."""
        centre = self._seeker.centre if self._dither.share else self._dither.centre
        return None if centre is None else self._middle + centre * self._half_range

    def propose(self, readings: Readings) -> Proposal:
        self._follow_operator(readings)
        if readings.resumed or readings.setpoints.tolist() != self._at:
            self._costs, self._at = [], readings.setpoints.tolist()
        # The guard waits for fresh readings only from the sensors that are in use.
        cost = self._cost(readings) if readings.weights.all() else math.nan
        if not math.isfinite(cost):
            self._valid_s = min(self._valid_s, readings.time_s)
            if readings.time_s - self._valid_s > 1.0 + 2 * self._config.period_s:
                raise RefusedError(NO_COST)
            return Proposal(actor="seek", why="waiting for a valid cost")
        self._valid_s = math.inf
        self._costs.append(cost)
        if len(self._costs) < self._config.average:
            return self._proposal(readings, None, f"averaging {self._config.average} shots")
        mean, self._costs = sum(self._costs) / len(self._costs), []
        position = self._step((readings.setpoints - self._middle) / self._half_range, mean)
        self._judged = [mean, float(readings.stamps_s.max())]
        goal = (self._middle + position * self._half_range).clip(readings.low, readings.high)
        if self._dither.share:
            return self._proposal(readings, goal, f"the cost is {mean:.4g}")
        there = (np.abs(goal - readings.setpoints) < 0.05 * self.largest_step).all()
        return self._proposal(readings, None if there else goal, f"settled; the cost is {mean:.4g}")

    def _follow_operator(self, readings: Readings) -> None:
        # A dither that has not been applied, or was interrupted, has no centre worth keeping.
        if readings.resumed or not readings.writing:
            self._seeker.restart()
        moved = readings.resumed and self._was_moved(readings.setpoints)
        if moved or not readings.writing or not self._home:
            self._home = ((readings.setpoints - self._middle) / self._half_range).tolist()
        target = readings.settings.get("target")
        if moved or not readings.writing or target != self._target:
            self._dither.wake()
            self._target = target

    def _was_moved(self, setpoints: Floats) -> bool:
        """By others, in a hand-over or while a knob was masked."""
        left_at = (self._at or setpoints) if self._dither.share else self.centre()
        return bool((np.abs(setpoints - np.asarray(left_at)) > 2 * self.largest_step).any())

    def _step(self, position: Floats, cost: float) -> Floats:
        before = self._dither.share
        self._dither.observe(position, cost, self._settles)
        if not self._settles:
            return self._seeker.step(position, cost)
        if not (share := self._dither.share):
            self._seeker.restart()
            return self._dither.centre
        # A smaller dither changes the cost less, so the gain rises to keep the search alive.
        self._offset += cost / (before or share) - cost / share
        move = self._seeker.step(position, cost / share + self._offset) - position
        if len(position) > 1:
            away, largest = position - self._home, self._seeker.largest_step
            move = (move - share * largest * (PULL * away + PULL_CUBED * away**3)).clip(
                -largest, largest
            )
        return np.asarray(position + share * move)

    def _proposal(self, readings: Readings, setpoints: Floats | None, why: str) -> Proposal:
        estimate = None
        if self._judged:
            mean, stamp_s = self._judged
            estimate = Estimate({"cost": Quantity(mean, label="measured")}, stamp_s)
        warnings = self._warnings(readings) if readings.writing else []
        return Proposal(setpoints, estimate=estimate, actor="seek", why=why, warnings=warnings)

    def _warnings(self, readings: Readings) -> list[str]:
        found, dither, centre = [], self._dither, self.centre()
        if centre is not None:
            room = np.minimum(centre - readings.low, readings.high - centre)
            near = (room < 1.5 * self._config.amplitude * self._half_range) & (
                readings.low < readings.high
            )
            if near.any():
                found.append(f"at a limit: {some(self._names[i] for i in np.flatnonzero(near))}")
        if self._target is not None and (dither.stalled_at or 0.0) > dither.tolerance:
            found.append(f"the target is missed by {dither.stalled_at:.3g}, and no longer nearing")
        return found

    def save(self) -> State:
        return {
            "seeker": self._seeker.save(),
            "costs": list(self._costs),
            "at": self._at,
            "judged": self._judged,
            "dither": self._dither.save(),
            "search": [self._home, self._target, self._offset, self._valid_s],
        }

    def load(self, state: State) -> None:
        self._seeker.load(state["seeker"])
        self._costs, self._at, self._judged = list(state["costs"]), state["at"], state["judged"]
        # A recording of version 1 is of a dither that never settled, and replays as one.
        self._settles = self._config.settles and "dither" in state
        if "dither" in state:
            self._dither.load(state["dither"])
            self._home, self._target, self._offset, self._valid_s = state["search"]
