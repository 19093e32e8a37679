"""What a tick does in each mode. A procedure brings a task of its own."""

from collections.abc import Mapping
from dataclasses import dataclass

from beamhelm.core.status import Mode


@dataclass(frozen=True)
class Task:
    """What a tick does, and which of the guard's optional checks apply.

    Holds, setpoints, readbacks, limits and `max_step` are checked for every task. Only a task
    that writes can trip.
    """

    proposes: bool = True
    writes: bool = True
    permits: bool = True
    sensors: bool = True
    travel: bool = True
    soft_start: bool = False
    unparks: bool = True
    """It may move actuators that are kept for procedures."""
    response: bool = True
    """The sensors must answer each step as the matrix predicts."""

    @property
    def is_procedure(self) -> bool:
        """It writes, but not as a closed loop."""
        return self.writes and not self.soft_start


TASKS: Mapping[Mode, Task] = {
    "off": Task(proposes=False, writes=False, unparks=False),
    "shadow": Task(writes=False, travel=False, unparks=False),
    "closed": Task(soft_start=True, unparks=False),
    "tripped": Task(proposes=False, writes=False, unparks=False),
}
