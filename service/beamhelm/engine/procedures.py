"""Procedures: policies that an operator starts and that come to an end, such as a ramp.

They go through the same tick and guard as a controller.
"""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.checkpointed import Checkpointed
from beamhelm.core.proposal import Proposal
from beamhelm.core.snapshot import Readings
from beamhelm.core.status import Outcome
from beamhelm.engine.guard.rounding import MAX_ROUNDING
from beamhelm.engine.modes import Task

if TYPE_CHECKING:
    from beamhelm.engine.loop import Loop


class Procedure(Checkpointed, ABC):
    """It must checkpoint every attribute, and ends by proposing `progress=1`."""

    name: ClassVar[str]
    """As the status shows it, and as a recording finds the class again."""
    task: ClassVar[Task] = Task()
    by_name: ClassVar[dict[str, type["Procedure"]]] = {}

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            cls.by_name[cls.name] = cls

    @abstractmethod
    def propose(self, readings: Readings) -> Proposal: ...

    @property
    def way_back(self) -> Floats | None:
        """The setpoints to return to when it ends or is stopped; None to stay."""
        return None

    def conclude(self, loop: "Loop", folder: Path) -> Outcome | None:
        """Keeps its result in the loop's state folder. An outcome replaces the announced one."""
        return None


def steps_left(readings: Readings, goal: Floats) -> float:
    """The largest distance to the goal, in units of `max_step`, as far as the limits allow."""
    reachable = np.clip(goal, readings.low, readings.high)
    return float(np.abs((reachable - readings.setpoints) / readings.max_step).max())


def has_arrived(left: float, left_before: float) -> bool:
    """Whether a ramp is over, given its distance from the goal now and at the last reading.

    A record that rounds never gets there exactly, so one put from close by is enough.
    """
    return left < 1e-6 or max(left, left_before) <= MAX_ROUNDING


class Ramp(Procedure):
    """Goes to given setpoints in a straight line, as fast as the guard allows. NaN stays put."""

    name = "ramp"
    checkpointed: ClassVar[tuple[str, ...]] = ("goal", "first", "last")

    def __init__(self, goal: Floats) -> None:
        self.goal = goal
        self.first = 0.0
        self.last = np.inf

    def propose(self, readings: Readings) -> Proposal:
        goal = np.where(np.isnan(self.goal), readings.setpoints, self.goal)
        left = steps_left(readings, goal)
        self.first = max(self.first, left)
        if has_arrived(left, self.last):
            return Proposal(progress=1.0)
        self.last = left
        return Proposal(
            np.clip(goal, readings.low, readings.high), actor="ramp", progress=1 - left / self.first
        )


class ReturnRamp(Ramp):
    """Undoes a measurement's kick or a dither. It only goes where the machine has just been."""

    name = "return"
    task = Task(sensors=False, travel=False, response=False)


class RestoreRamp(Ramp):
    """Goes to saved setpoints, with or without beam."""

    name = "restore"
    task = Task(permits=False, sensors=False, travel=False, response=False)


class SingleStep(Procedure):
    """The loop's own controller proposes until one step is sent; this then sees it verified."""

    name = "step"
    checkpointed = ("sent",)
    sent = False

    def propose(self, readings: Readings) -> Proposal:
        return Proposal(progress=1.0)
