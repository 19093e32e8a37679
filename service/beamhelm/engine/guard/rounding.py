"""Tells a setpoint record's rounding of our own put from a clamp, or from another client.

A record that rounds to a DAC's step is never further off than that step, and never moves by less.
So the allowance starts small, shrinks to the smallest move that the record has made, and ends for
a record that keeps what it is given.
"""

import math

import numpy as np

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.checkpointed import Checkpointed

SAME_SETPOINT = 0.002
"""Setpoints within this fraction of `max_step` are equal: records may hold single precision."""
MAX_ROUNDING = 0.05
"""The most by which a record may round a put, as a fraction of `max_step`."""
EXACT_PUTS = 3
"""A record that has kept this many of a controller's puts in a row does not round."""


class Rounding(Checkpointed):
    checkpointed = ("allowed", "put", "put_s", "before", "kept", "exact_puts")

    def __init__(self, max_step: Floats) -> None:
        self._max_step, self._slack = max_step, SAME_SETPOINT * max_step
        self.allowed: Floats = MAX_ROUNDING * max_step
        """How far each record may stand from what it was given."""
        self.put = self.before = self.kept = np.full(len(max_step), np.nan)
        """`put` is the last put, NaN where there was none. `before` holds the setpoints just before
        it, and `kept` what each record made of an earlier put."""
        self.put_s = -math.inf
        self.exact_puts = np.zeros(len(max_step), int)

    def sent(self, now_s: float, before: Floats, after: Floats, by_controller: bool) -> None:
        """Narrows the allowance from how the last put was rounded.

        Only a controller's puts can show that a record is exact: a procedure's goal may lie on the
        DAC's grid.
        """
        moved = (np.abs(after - before) > 0) & (self.allowed > self._slack)
        if not np.count_nonzero(moved):
            return
        was_put = np.isfinite(self.put)
        move = np.abs(before - self.kept)
        allowed = np.where(was_put & (move > 0), np.fmin(self.allowed, 1.001 * move), self.allowed)
        if by_controller:
            exact = self._equal(before, self.put) & ~self._equal(before, self.before)
            self.exact_puts = np.where(was_put, exact * (self.exact_puts + 1), self.exact_puts)
        self.allowed = np.maximum(allowed * (self.exact_puts < EXACT_PUTS), self._slack)
        self.kept = np.where(was_put, before, self.kept)
        self.put, self.before, self.put_s = np.where(moved, after, np.nan), before, now_s

    def explains(self, setpoints: Floats, expected: Floats) -> Mask:
        """Where the first change since our put is that put, rounded."""
        first = self._equal(expected, self.put) | (expected == self.before)
        rounded: Mask = first & (np.abs(setpoints - self.put) <= self.allowed)
        return rounded

    def errors(self, before: Floats, after: Floats) -> Floats:
        """What the records added to the step between these setpoints."""
        errors: Floats = np.nan_to_num(after - self.put)
        return errors * int(np.array_equal(before, self.before, equal_nan=True))

    def _equal(self, one: Floats, other: Floats) -> Mask:
        """Equal, apart from the rounding of a conversion of units there and back."""
        equal: Mask = np.abs(one - other) <= 1e-11 * self._max_step + 1e-15 * np.abs(one)
        return equal
