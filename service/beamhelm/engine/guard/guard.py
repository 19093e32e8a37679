"""The guard: turns a snapshot into readings, and a proposal into an approved step."""

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.proposal import Proposal
from beamhelm.core.snapshot import (
    Readings,
    Snapshot,
)
from beamhelm.core.text import some
from beamhelm.core.tick import Approved
from beamhelm.engine.guard.inspection import IDLE, Inspector
from beamhelm.engine.guard.outputs import writable_outputs
from beamhelm.engine.guard.stop import Stop
from beamhelm.engine.modes import Task

DEADBAND = 10
"""The change that a sensor which has not posted may be hiding, in multiples of its resolution."""


class Guard(Inspector):
    """Runs every check: `inspect` before the policy proposes, and `approve` after."""

    def change_by(self, move: Floats) -> Floats:
        """What the matrix expects the sensors to show of a move, beside any fast feedback."""
        change = self._modelled(move)
        return self.fast.left_of(change) if self.fast else change

    def _modelled(self, move: Floats) -> Floats:
        """The sensors' change by a move from the present setpoints."""
        if self._predict and self.upstream:
            return self._predict(self.upstream.numbers, move)
        assert self.response is not None
        return self.response @ move

    def approve(self, readings: Readings, proposal: Proposal, task: Task) -> Approved | Stop:
        outputs = writable_outputs(self.wiring.outputs, proposal.estimate)
        if isinstance(outputs, Stop):
            return outputs
        wanted = proposal.setpoints
        if wanted is not None and (malformed := self._malformed(wanted)):
            return malformed
        checked = self.response is not None and task.sensors and task.response
        if not checked:
            self.response_check.before = None
        elif stop := self._judge(readings, proposal):
            return stop
        if wanted is None:
            return Approved(None, outputs=outputs) if outputs else IDLE
        asked = wanted - readings.setpoints
        on = self.actuators_on
        fitted = self.limits.fit(readings.time_s, readings.setpoints, asked, on, task.travel)
        if isinstance(fitted, Stop):
            return fitted
        step, scale = fitted
        if not (moved := tuple(step.nonzero()[0].tolist())):
            return IDLE
        if checked:
            scale *= self.response_check.fraction if task.soft_start else 1.0
            on_purpose = proposal.progress is not None or len(moved) < np.count_nonzero(asked)
            if self.fast and (stop := self.fast.fight_stop(self.response, scale * step)):
                return stop
            self.response_check.expect(proposal.predicted, bool(on_purpose))
        return Approved(readings.setpoints + scale * step, moved, outputs, scale)

    def _judge(self, readings: Readings, proposal: Proposal) -> Stop | None:
        assert self.response is not None
        check, sensors, weights = self.response_check, self.sensors, readings.weights
        if proposal.rejected:
            rejected = self.overrides.sensors_named(proposal.rejected)
            if shortage := sensors.shortage(self.overrides.sensors_on, rejected):
                return Stop("tripped", shortage)
            weights = weights * ~rejected
        predicted, floor = None, sensors.finest
        if check.stepped:
            predicted = -self._modelled(-self.supplies.last_step(self.actuators_on))
            if sensors.on_change.active or self._heartbeats:
                posted_s = self.freshness.advanced_s[self.wiring.sensor_rows]
                if np.count_nonzero((weights > 0) & (posted_s <= check.before_s)):
                    floor *= DEADBAND
        frozen = None
        if coarse := self.quantisation:
            # The floor is from earlier changes, or a fault's first effect would hide itself.
            floor = max(floor, coarse.floor(readings.sensors, weights, predicted, check.origin_s))
            predicted = coarse.due(readings.time_s, readings.sensors, predicted)
            frozen = coarse.stop(readings.time_s, weights, self.actuators_on)
        return check.judge(readings, weights, predicted, floor, self._rounding_effect) or frozen

    def _rounding_effect(self) -> Floats:
        supplies = self.supplies
        errors = supplies.rounding.errors(supplies.before, supplies.expected)
        return self._modelled(errors * self.actuators_on)

    def sent(self, snapshot: Snapshot, approved: Approved, task: Task) -> None:
        if approved.setpoints is None:
            return
        on, supplies, sensors = self.actuators_on, self.supplies, self.sensors
        setpoints = np.where(on, approved.setpoints, supplies.expected)
        supplies.sent(snapshot.time_s, setpoints, by_controller=not task.is_procedure)
        self.settling.sent(snapshot)
        self.response_check.stepped = True
        if sensors.on_change.active and self.response is not None:
            usable = sensors.good & self.overrides.sensors_on & sensors.may_rest
            sensors.on_change.sent(snapshot.time_s, self.response @ supplies.last_step(on), usable)

    def _malformed(self, wanted: Floats) -> Stop | None:
        finite = np.isfinite(wanted)
        if np.count_nonzero(finite) == len(wanted):
            return None
        names = some(self.wiring.actuators[i].name for i in np.flatnonzero(~finite))
        return Stop("tripped", f"the controller proposed a value that is not finite for {names}")
