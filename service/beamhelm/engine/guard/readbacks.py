"""Whether the supplies' readbacks show their setpoints, and whether the last step has arrived."""

import math

import numpy as np

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.checkpointed import Checkpointed
from beamhelm.core.config.guard import GuardConfig
from beamhelm.core.snapshot import INVALID, Snapshot, cause
from beamhelm.core.wiring import Wiring
from beamhelm.engine.guard.rounding import SAME_SETPOINT

ARRIVED = 0.9
"""The fraction of a step that the readbacks must show."""
RESOLVED = 10
"""A readback is sure to show a step that is this many times its `coarseness`."""


class Readbacks(Checkpointed):
    checkpointed = (
        *("values", "readbacks_before", "progress", "progress_s", "patience_s", "coarseness"),
        *("offset_ranges", "offset_period"),
    )

    def __init__(self, wiring: Wiring, config: GuardConfig) -> None:
        self._wiring, self._config, actuators = wiring, config, wiring.actuators
        self._max_step = np.array([actuator.max_step for actuator in actuators])
        self._tolerance = np.array(
            [a.tolerance or config.readback_tolerance * a.max_step for a in actuators]
        )
        self._with_offset = [i for i, actuator in enumerate(actuators) if actuator.offset_pv]
        self._offset_rows = [wiring.helper_row(actuators[i].offset_pv) for i in self._with_offset]
        self.values = self.readbacks_before = self._previous = np.full(len(actuators), np.nan)
        """The readbacks, less any feed-forward's offset; NaN where either cannot be read."""
        self.progress = self.progress_s = 0.0
        self.patience_s = 1.0
        """How long these supplies take, as learned from the last step that readbacks resolved."""
        self.coarseness = np.full(len(actuators), SAME_SETPOINT / RESOLVED)
        """Each readback's noise, or the largest step that it has failed to show, over
        `max_step`."""
        self.offset_ranges = np.full((2, 2, len(self._with_offset)), np.nan)
        """The offsets' lowest and highest values, in this period and in the one before."""
        self.offset_period = 0

    def observe(self, snapshot: Snapshot) -> None:
        rows, self._previous = self._wiring.readback_rows, self.values
        self.values = np.where(snapshot.severities[rows] < INVALID, snapshot.values[rows], np.nan)
        if self._with_offset:
            self._take_off_offsets(snapshot)

    def _take_off_offsets(self, snapshot: Snapshot) -> None:
        """Subtracts the offsets. A readback may lag, so any recent value of its offset is
        allowed."""
        rows, columns = self._offset_rows, self._with_offset
        readable = (snapshot.severities[rows] < INVALID) & np.isfinite(snapshot.values[rows])
        offsets = np.where(readable, snapshot.values[rows], np.nan)
        period = int(2 * snapshot.time_s / self._config.settle_timeout_s)
        now, earlier = self.offset_ranges
        if period != self.offset_period:
            now, earlier, self.offset_period = np.array([offsets, offsets]), now, period
        now = np.array([np.fmin(now[0], offsets), np.fmax(now[1], offsets)])
        self.offset_ranges = np.array([now, earlier])
        excess = self.values[columns] - snapshot.values[self._wiring.setpoint_rows][columns]
        offset = excess.clip(np.fmin(now[0], earlier[0]), np.fmax(now[1], earlier[1]))
        self.values[columns] -= np.where(readable, offset, np.nan)

    def straying(self, snapshot: Snapshot, enabled: Mask) -> dict[int, str]:
        """The actuators whose readbacks do not show their setpoints, and how."""
        setpoints = snapshot.values[self._wiring.setpoint_rows]
        strays = enabled & ~(np.abs(self.values - setpoints) <= self._tolerance)
        return {i: self._how(snapshot, i) for i in strays.nonzero()[0].tolist()}

    def _how(self, snapshot: Snapshot, i: int) -> str:
        wiring, values, severities = self._wiring, snapshot.values, snapshot.severities
        actuator, row = wiring.actuators[i], wiring.readback_rows.start + i
        if severities[row] >= INVALID or not math.isfinite(values[row]):
            return cause(severities[row])
        setpoint = values[wiring.setpoint_rows][i]
        text = f"reads {actuator.show(values[row])} for a setpoint of {actuator.show(setpoint)}"
        if not actuator.offset_pv:
            return text
        row = wiring.helper_row(actuator.offset_pv)
        if math.isnan(self.values[i]):
            return f"cannot be checked, as its offset {actuator.offset_pv} {cause(severities[row])}"
        return f"{text} and an offset of {actuator.show(values[row])}"

    def sent(self, now_s: float) -> None:
        self.readbacks_before, self.progress, self.progress_s = self.values, 0.0, now_s

    def at_rest(self, setpoints: Floats, enabled: Mask) -> None:
        """Estimates each readback's noise from how it moves while no step is under way."""
        noise = np.minimum(np.abs(self.values - self._previous), np.abs(self.values - setpoints))
        self.coarseness = np.fmax(self.coarseness, np.where(enabled, noise / self._max_step, 0.0))

    def arrived(
        self, now_s: float, setpoints: Floats, step: Floats, took_s: float | None, overdue: bool
    ) -> bool:
        """Steps smaller than the tolerance must be waited for too, or a slow supply oscillates.

        `took_s` is how long the step was seen to be under way, if it was watched throughout.
        """
        asked = step / self._max_step
        if (size := float(asked @ asked)) == 0:
            return True
        seen = np.where(step != 0, (self.values - self.readbacks_before) / self._max_step, 0.0)
        missed = np.minimum(np.abs(seen - asked), np.abs(self.values - setpoints) / self._max_step)
        sizes = np.abs(asked)
        if np.count_nonzero((sizes > RESOLVED * self.coarseness) & (2 * missed > sizes)):
            if overdue:
                missed = np.where(step != 0, np.fmax(missed, np.nanmedian(missed[step != 0])), 0.0)
                self.coarseness = np.fmax(self.coarseness, missed)
            self.progress_s = now_s - self.patience_s
            return overdue
        progress = float(seen @ asked) / size
        if progress >= ARRIVED:
            if took_s is not None and float((seen - asked) @ (seen - asked)) < 0.1 * size:
                self.patience_s = took_s
            return True
        if progress > self.progress + 0.02:
            self.progress, self.progress_s = progress, now_s
        # Coarse readbacks never show a small step: give it the time that a large one took.
        return overdue or now_s > self.progress_s + self.patience_s
