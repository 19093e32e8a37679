"""Measures the response matrix."""

import math
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.proposal import Proposal
from beamhelm.core.snapshot import Readings
from beamhelm.core.status import Outcome
from beamhelm.core.text import some
from beamhelm.engine.guard.rounding import SAME_SETPOINT
from beamhelm.engine.modes import Task
from beamhelm.engine.procedures import Procedure, has_arrived, steps_left
from beamhelm.solvers.device_gains import describe_gains
from beamhelm.store.response import write_response

if TYPE_CHECKING:
    from beamhelm.engine.loop import Loop


class ResponseMeasurement(Procedure):
    """Kicks each actuator both ways about its setpoint, and takes the readings' difference."""

    name = "measure"
    task = Task(response=False)
    checkpointed = (
        *("start", "kicks", "columns", "average", "done", "shots", "upper", "upper_setpoint"),
        *("response", "left"),
    )
    left = math.inf
    """How far the present goal was at the last reading, in `max_step`."""

    def __init__(self, start: Floats, kicks: Floats, on: Mask, sensors: int, average: int) -> None:
        self.start, self.kicks, self.average = start, kicks, average
        self.columns: list[int] = np.flatnonzero(on).tolist()
        self.done = 0
        self.shots = np.empty((0, sensors))
        self.upper: Floats | None = None
        self.upper_setpoint = 0.0
        self.response = np.full((sensors, len(start)), np.nan)
        """NaN for an actuator that is left out, and where a sensor gave no reading."""

    @property
    def way_back(self) -> Floats:
        kicked = np.isin(np.arange(len(self.start)), self.columns)
        return np.where(kicked, self.start, np.nan)

    def propose(self, readings: Readings) -> Proposal:
        if readings.resumed:
            # The readings may have moved during a hold, so this actuator starts over.
            self.upper, self.shots, self.left = None, self.shots[:0], math.inf
        if self.done < len(self.columns) and self._is_at_goal(readings):
            self._sample(readings)
        if self.done == len(self.columns):
            return Proposal(progress=1.0)
        goal = np.clip(self._goal(), readings.low, readings.high)
        moving, self.left = not self._is_at_goal(readings), steps_left(readings, goal)
        return Proposal(
            goal if moving else None, actor="measure", progress=self.done / len(self.columns)
        )

    def _is_at_goal(self, readings: Readings) -> bool:
        left = steps_left(readings, self._goal())
        return left <= SAME_SETPOINT or has_arrived(left, self.left)

    def _goal(self) -> Floats:
        goal, column = self.start.copy(), self.columns[self.done]
        goal[column] += self.kicks[column] if self.upper is None else -self.kicks[column]
        return goal

    def _sample(self, readings: Readings) -> None:
        self.shots = np.vstack([self.shots.reshape(-1, len(readings.sensors)), readings.sensors])
        if len(self.shots) < self.average:
            return
        column = self.columns[self.done]
        mean, setpoint = self.shots.mean(axis=0), float(readings.setpoints[column])
        self.shots, self.left = self.shots[:0], math.inf
        if self.upper is None:
            self.upper, self.upper_setpoint = mean, setpoint
            return
        if self.upper_setpoint != setpoint:
            self.response[:, column] = (self.upper - mean) / (self.upper_setpoint - setpoint)
        self.upper = None
        self.done += 1

    def conclude(self, loop: "Loop", folder: Path) -> Outcome:
        wiring, present, gaps = loop.parts.wiring, loop.parts.response, np.isnan(self.response)
        path = folder / f"response-{datetime.now(UTC):%Y%m%d-%H%M%S}.csv"
        lines = [f"every {wiring.terms.actuator} is back", f"the matrix is in {path}"]
        if present is not None:
            lines.append(describe_gains(self.response, present, wiring, self.kicks))
        if gaps.any():
            rows = gaps[:, self.columns].any(axis=1)
            names = [wiring.sensors[i].name for i in np.flatnonzero(rows)]
            names += [wiring.actuators[i].name for i in np.flatnonzero(gaps.all(axis=0))]
            filled = "set to zero" if present is None else "copied from the present matrix"
            lines.append(f"not measured, and {filled}: {some(names)}")
        try:
            matrix = np.where(gaps, 0.0 if present is None else present, self.response)
            write_response(path, wiring, matrix)
        except OSError as error:
            return Outcome(ok=False, message=f"cannot write {path}: {error.strerror}")
        return Outcome(ok=True, message="; ".join(lines), path=str(path))
