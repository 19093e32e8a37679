"""Finite policies that an operator authorises. They go through the same tick and guard."""

import numpy as np

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.proposal import Proposal
from beamhelm.core.snapshot import Readings
from beamhelm.engine.checkpointed import Checkpointed
from beamhelm.engine.guard.supplies import SAME_SETPOINT


def _distance(readings: Readings, goal: Floats) -> float:
    """The largest way left to go, in steps; masked actuators and closed limits do not count."""
    reachable = np.clip(goal, readings.low, readings.high)
    return float(np.abs((reachable - readings.setpoints) / readings.max_step).max())


class Ramp(Checkpointed):
    """Goes to given setpoints in a straight line, as fast as the guard allows."""

    checkpointed = ("goal", "first", "last")

    def __init__(self, goal: Floats) -> None:
        self.goal = goal
        self.first = 0.0
        self.last = np.inf

    def propose(self, readings: Readings) -> Proposal:
        goal = np.where(np.isnan(self.goal), readings.setpoints, self.goal)
        left = _distance(readings, goal)
        self.first = max(self.first, left)
        # Within the IOC's rounding, one exact put is still worth making.
        if left < 1e-6 or max(left, self.last) <= SAME_SETPOINT:
            return Proposal(progress=1.0)
        self.last = left
        return Proposal(
            np.clip(goal, readings.low, readings.high), actor="ramp", progress=1 - left / self.first
        )


class Measurement(Checkpointed):
    """Kicks each actuator both ways about its setpoint, and takes the difference of the orbits."""

    checkpointed = (
        *("start", "kicks", "columns", "average", "done", "shots", "upper", "upper_setpoint"),
        "response",
    )

    def __init__(self, start: Floats, kicks: Floats, on: Mask, sensors: int, average: int) -> None:
        self.start, self.kicks, self.average = start, kicks, average
        self.columns: list[int] = np.flatnonzero(on).tolist()
        self.done = 0
        self.shots = np.empty((0, sensors))
        self.upper: Floats | None = None
        self.upper_setpoint = 0.0
        self.response = np.full((sensors, len(start)), np.nan)
        """NaN for a masked actuator, and where a sensor gave no reading."""

    def propose(self, readings: Readings) -> Proposal:
        if readings.resumed:
            # The orbit may have moved during a hold, so this actuator starts over.
            self.upper, self.shots = None, self.shots[:0]
        if self.done < len(self.columns) and _distance(readings, self._goal()) <= SAME_SETPOINT:
            self._sample(readings)
        if self.done == len(self.columns):
            return Proposal(progress=1.0)
        goal = np.clip(self._goal(), readings.low, readings.high)
        moving = _distance(readings, goal) > SAME_SETPOINT
        return Proposal(
            goal if moving else None, actor="measure", progress=self.done / len(self.columns)
        )

    def _goal(self) -> Floats:
        goal, column = self.start.copy(), self.columns[self.done]
        goal[column] += self.kicks[column] if self.upper is None else -self.kicks[column]
        return goal

    def _sample(self, readings: Readings) -> None:
        self.shots = np.vstack([self.shots.reshape(-1, len(readings.sensors)), readings.sensors])
        if len(self.shots) < self.average:
            return
        column = self.columns[self.done]
        orbit, setpoint = self.shots.mean(axis=0), float(readings.setpoints[column])
        self.shots = self.shots[:0]
        if self.upper is None:
            self.upper, self.upper_setpoint = orbit, setpoint
            return
        if self.upper_setpoint != setpoint:
            self.response[:, column] = (self.upper - orbit) / (self.upper_setpoint - setpoint)
        self.upper = None
        self.done += 1
