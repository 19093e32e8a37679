"""Tells a sensor that reads in coarse steps, as a tune from an FFT does, from a frozen one."""

import math

import numpy as np

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.checkpointed import Checkpointed
from beamhelm.core.text import some
from beamhelm.core.wiring import Wiring
from beamhelm.engine.guard.on_change import VISIBLE
from beamhelm.engine.guard.sensors import Sensors
from beamhelm.engine.guard.stop import Stop
from beamhelm.engine.guard.suspicion import IDLE_STEPS
from beamhelm.solvers.inverse import NULL, strong_basis

MOST_QUANTA, MOST_MAX_STEPS = 3, 1.5
"""How much a reading may ignore. A drift can cancel some of our steps."""
MARGIN = 1.1
KEPT = 12
"""How many of each sensor's changes its quantum is taken from."""
ALONE = 0.7
"""The leverage above which other sensors would not stop frozen ones from winding up a knob."""


class Quantisation(Checkpointed):
    """A reading that stays exactly the same through our steps may only be rounding them away, so
    they are judged once it moves. If it ignores too much, the loop stops stepping for as long
    again. A drift that cancelled the steps would then show; if nothing does, the loop trips."""

    checkpointed = (
        *("last", "earlier", "changes", "changed_s", "coarse"),
        *("ignored", "steps", "since_s", "due_s"),
    )

    def __init__(
        self, wiring: Wiring, sensors: Sensors, max_step: Floats, response: Floats | None
    ) -> None:
        self._wiring, self._sensors, self._max_step = wiring, sensors, max_step
        count = len(wiring.sensors)
        self.use_matrix(response)
        self.last = self.earlier = np.full(count, np.nan)
        """Each reading, and what it was before its last change."""
        self.changes = np.full((KEPT, count), np.inf)
        """Each sensor's latest changes, the newest first."""
        self.changed_s = np.full(count, -np.inf)
        self.coarse = np.zeros(count, bool)
        """The sensors that have ignored a step, or come back to the very same value."""
        self.restart()

    def use_matrix(self, response: Floats | None) -> None:
        self._effects = self._max_step * (
            np.zeros((len(self._wiring.sensors), 1)) if response is None else response
        )
        self._coarsest = np.maximum(
            MOST_MAX_STEPS * np.abs(self._effects).max(axis=1, initial=0.0),
            MOST_QUANTA * self._sensors.resolutions,
        )

    def restart(self) -> None:
        self.ignored, self.steps = np.zeros((2, len(self.last)))
        """What our steps should have done to each reading since it last changed, and how many
        they were."""
        self.since_s, self.due_s = np.full((2, len(self.last)), np.inf)
        """When it had ignored one quantum, and when the wait for a change ends."""

    @property
    def _quanta(self) -> Floats:
        """The second smallest change, since one may be a new calibration."""
        quanta: Floats = np.partition(self.changes, 1, axis=0)[1]
        return quanta

    def _owed(self, predicted: Floats | None) -> Floats:
        return self.ignored if predicted is None else self.ignored + predicted

    def floor(
        self, values: Floats, weights: Floats, predicted: Floats | None, since_s: float
    ) -> float:
        """The weighted rms change that rounding alone can have made since then. A reading that has
        not moved, and was not meant to, adds none."""
        coarse = self.coarse | (values == self.earlier)
        if not np.count_nonzero(coarse):
            return 0.0
        quanta = self._quanta
        quanta = np.where(np.isinf(quanta), self.changes[0], quanta)
        moved = (values != self.last) | (self.changed_s > since_s)
        rounds = coarse & (moved | (np.abs(self._owed(predicted)) > self._sensors.resolutions))
        errors = np.where(rounds & (quanta < self._coarsest), quanta, 0.0)
        return MARGIN * math.hypot(*errors * weights) / (math.hypot(*weights) or 1.0)

    def due(self, now_s: float, values: Floats, predicted: Floats | None) -> Floats | None:
        """Takes the next readings, and returns the change that they should show of our steps."""
        change, returned = np.abs(values - self.last), values == self.earlier
        self.earlier, self.last = np.where(change > 0, self.last, self.earlier), values
        self.changes = np.where(change > 0, np.vstack([change, self.changes[:-1]]), self.changes)
        self.changed_s = np.where(change > 0, now_s, self.changed_s)
        owed, still = self._owed(predicted), change == 0
        self.ignored = np.where(still, owed, 0.0)
        ignoring = np.abs(self.ignored) > self._sensors.resolutions
        self.steps = np.where(ignoring, self.steps + (predicted is not None), 0)
        self.coarse = self.coarse | ignoring | returned
        if predicted is None:
            return None
        # Beyond one quantum the steps are judged at once, since a flicker may come before `stop`.
        quanta = np.minimum(MARGIN * self._quanta, self._coarsest)
        return np.where(still, predicted * (np.abs(owed) > quanta), owed)

    def stop(self, now_s: float, weights: Floats, actuators_on: Mask) -> Stop | None:
        least = VISIBLE * self._sensors.resolutions
        most = np.minimum(np.maximum(MOST_QUANTA * self._quanta, least), self._coarsest)
        shares = np.abs(self.ignored) / most
        self.since_s = np.where(shares > 1 / MOST_QUANTA, np.minimum(self.since_s, now_s), np.inf)
        frozen = (weights > 0) & (shares > 1) & (self.steps >= IDLE_STEPS)
        if np.count_nonzero(frozen):
            backed_up = frozen & ~self._alone(weights, actuators_on)
            self.ignored, frozen = np.where(backed_up, 0.0, self.ignored), frozen & ~backed_up
        wait_s = np.maximum(1.5 * (now_s - self.since_s), self._sensors.max_age_s)
        self.due_s = np.where(frozen, np.minimum(self.due_s, now_s + wait_s), np.inf)
        if not np.count_nonzero(frozen):
            return None
        names = some(self._wiring.sensors[i].name for i in np.flatnonzero(frozen))
        if now_s < self.due_s.min():
            return Stop("waiting", f"waiting for a change in {names}, which our steps should make")
        return Stop(
            "tripped",
            f"our steps have no effect on {names}: check the matrix's unit, the supplies and the "
            "sensor; if it reads in coarse steps, set its resolution",
        )

    def _alone(self, weights: Floats, actuators_on: Mask) -> Mask:
        """The still readings that show a move of the actuators which the others hardly show."""
        still, alone = self.steps > 0, np.zeros(len(weights), bool)
        basis = strong_basis(self._effects[:, actuators_on] * weights[:, None], cut=NULL)[still]
        leverages, patterns = np.linalg.eigh(basis @ basis.T)
        shares = (patterns[:, leverages > ALONE] ** 2).sum(axis=1)
        alone[still] = shares > 0.1 / len(shares)
        return alone
