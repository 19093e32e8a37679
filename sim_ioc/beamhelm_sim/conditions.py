"""Serves whatever permits and holds a loop names, with values that meet or break their rules."""

import math
from collections.abc import Iterable

import numpy as np

from beamhelm.core.config.guard import Condition
from beamhelm_sim.records import Cell, Database, States

BEAM_CURRENT_MA = 400.0


class ConditionPvs:
    def __init__(self, database: Database, conditions: Iterable[Condition]) -> None:
        """A PV that is already served, such as a toroid's charge, is left to its owner."""
        wanted = [condition for condition in conditions if condition.pv not in database]
        self._signals = [_serve(database, condition) for condition in wanted]

    def show(self, stamp_s: float, *, met: bool) -> None:
        for cell, good, bad in self._signals:
            cell.post(good if met else bad, stamp_s)


def _serve(database: Database, condition: Condition) -> tuple[Cell, float, float]:
    """The PV, a value that meets the rule, and one that breaks it."""
    allowed = condition.allowed
    if allowed and isinstance(allowed[0], str):
        record = States(np.zeros(1, int), enum_strings=(allowed[0][:25], "Tripped"))
        return Cell(database.add(condition.pv, record)), 0, 1
    cell = database.cell(condition.pv)
    if numbers := [state for state in allowed if not isinstance(state, str)]:
        return cell, numbers[0], max(numbers) + 1 if 0 in numbers else 0
    low = -math.inf if condition.min is None else condition.min
    high = math.inf if condition.max is None else condition.max
    if condition.min is None:
        return cell, min(0.0, high), abs(high) + 1
    good = max(BEAM_CURRENT_MA, 2 * low) if condition.max is None else (low + high) / 2
    return cell, good, 0.0 if low > 0 else low - 1
