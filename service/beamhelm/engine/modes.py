"""The modes and procedures of a loop, as tables."""

from collections.abc import Mapping
from dataclasses import dataclass

from beamhelm.core.errors import RefusedError
from beamhelm.core.status import Mode


@dataclass(frozen=True)
class Task:
    """What a tick does, and which of the guard's optional checks apply.

    Holds, setpoints, readbacks, limits and `max_step` are checked for every task.
    """

    proposes: bool = True
    writes: bool = True
    permits: bool = True
    sensors: bool = True
    travel: bool = True
    soft_start: bool = False


# A mode's own task runs unless a procedure does. Only a task that writes can trip.
TASKS: Mapping[str, Task] = {
    "off": Task(proposes=False, writes=False),
    "shadow": Task(writes=False, travel=False),
    "closed": Task(soft_start=True),
    "tripped": Task(proposes=False, writes=False),
    "step": Task(),
    "measure": Task(),
    # These two only go back to where the machine has been, and a restore may have no beam.
    "return": Task(sensors=False, travel=False),
    "restore": Task(permits=False, sensors=False, travel=False),
}

# For each request, the modes in which it is taken and the mode that it leads to.
TRANSITIONS: Mapping[str, Mapping[Mode, Mode]] = {
    "off": {"off": "off", "shadow": "off", "closed": "off"},
    "shadow": {"off": "shadow", "shadow": "shadow", "closed": "shadow"},
    "closed": {"off": "closed", "shadow": "closed", "closed": "closed"},
    "reset": {"off": "off", "shadow": "shadow", "closed": "closed", "tripped": "shadow"},
    "step": {"shadow": "shadow"},
    "measure": {"shadow": "shadow"},
    "restore": {"off": "off", "shadow": "shadow", "closed": "shadow"},
}


def next_mode(request: str, mode: Mode, reason: str) -> Mode:
    allowed = TRANSITIONS[request]
    if mode in allowed:
        return allowed[mode]
    if mode == "tripped":
        raise RefusedError(f"the loop is tripped ({reason}); reset it first")
    raise RefusedError(f"{request} needs the loop in {' or '.join(allowed)}, and it is {mode}")
