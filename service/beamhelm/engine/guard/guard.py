"""The guard: turns a snapshot into readings, and a proposal into an approved step."""

import math
from collections.abc import Mapping

import numpy as np

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.checkpointed import Checkpointed
from beamhelm.core.config.guard import GuardConfig
from beamhelm.core.proposal import Estimate, Proposal, instrument_of
from beamhelm.core.protocols import State
from beamhelm.core.snapshot import ChannelInfo, Readings, Snapshot, Waveform
from beamhelm.core.text import some
from beamhelm.core.tick import Approved
from beamhelm.core.wiring import Wiring
from beamhelm.engine.guard.conditions import Conditions
from beamhelm.engine.guard.freshness import Freshness
from beamhelm.engine.guard.limits import Limits
from beamhelm.engine.guard.response_check import ResponseCheck
from beamhelm.engine.guard.sensors import Sensors, sensor_resolutions
from beamhelm.engine.guard.settling import Settling
from beamhelm.engine.guard.stop import Stop
from beamhelm.engine.guard.supplies import Supplies
from beamhelm.engine.modes import Task
from beamhelm.engine.overrides import Overrides


class Guard:
    def __init__(
        self, wiring: Wiring, config: GuardConfig, overrides: Overrides, response: Floats | None
    ) -> None:
        self.wiring, self.config, self.overrides = wiring, config, overrides
        self.response = response
        """With a matrix, the sensors' answer to each step is checked."""
        resolutions = sensor_resolutions(wiring, response)
        finest = float(resolutions.min(initial=np.inf))
        self.sensor_scales: Floats = finest / resolutions
        """Each turns a sensor's error into the unit of the most finely resolved sensor."""
        self.channels: Mapping[str, ChannelInfo] = {}
        self.freshness = Freshness(len(wiring.signals))
        self.conditions = Conditions(wiring, config)
        self.sensors = Sensors(wiring, config)
        self.supplies = Supplies(wiring, config)
        self.settling = Settling(wiring, config)
        self.limits = Limits(wiring, config)
        self.response_check = ResponseCheck(self.sensors.planes.values(), finest, wiring.terms)
        self._predicted: Floats | None = None

    def describe(self, channels: Mapping[str, ChannelInfo]) -> None:
        self.channels = channels
        self.limits.describe(channels)

    def arm(self, task: Task) -> None:
        """Start from the setpoints that the machine has now."""
        self.renew()
        self.distrust(task)

    def distrust(self, task: Task) -> None:
        self.response_check.restart(soft=task.soft_start and self.config.soft_start)
        self.settling.resumed = True

    def renew(self, actuators: Mask | bool = True) -> None:
        self.limits.origin = np.where(actuators, self.supplies.expected, self.limits.origin)

    def moves(self, task: Task) -> bool:
        """Whether this task has actuators to move, and so to check."""
        return bool(self.wiring.actuators) and (task.unparks or not self.wiring.parked)

    def inspect(self, snapshot: Snapshot, task: Task) -> Readings | Stop:
        """Every check sees every snapshot, so that what is shown is current in any mode."""
        waveforms = self.freshness.observe(snapshot)
        advanced_s, overrides = self.freshness.advanced_s, self.overrides
        self.conditions.observe(snapshot, advanced_s, self.channels)
        self.sensors.observe(snapshot, advanced_s, overrides.sensors_on)
        moves, on = self.moves(task), overrides.actuators_on
        supplies = self.supplies.observe(snapshot, on) if self.wiring.actuators else None
        stop = self._most_serious(snapshot, task, supplies if moves else None)
        if stop or not task.proposes:
            self.settling.interrupt(gap=stop is None or stop.verdict != "waiting")
            return stop or Stop("idle", "")
        usable = self.sensors.good & overrides.sensors_on
        if moves:
            awaited = usable & self.sensors.live & task.sensors
            fresh = self.settling.gate(snapshot, advanced_s, awaited, waveforms)
            if isinstance(fresh, Stop):
                return fresh
            waveforms = fresh
        resumed, self.settling.resumed = self.settling.resumed, False
        return self.readings(snapshot, overrides, waveforms, task.writes, resumed)

    def readings(
        self,
        snapshot: Snapshot,
        overrides: Overrides | None = None,
        waveforms: Mapping[str, Waveform] | None = None,
        writing: bool = False,
        resumed: bool = True,
    ) -> Readings:
        """The snapshot that was last inspected, as a policy sees it under these overrides."""
        overrides = overrides or self.overrides
        on, usable = overrides.actuators_on, self.sensors.good & overrides.sensors_on
        # A masked actuator that cannot be read is pinned, so its number reaches no supply.
        setpoints = np.nan_to_num(self.supplies.expected)
        return Readings(
            time_s=snapshot.time_s,
            sensors=self.sensors.values,
            stamps_s=snapshot.stamps_s[self.wiring.sensor_rows],
            target=overrides.target,
            weights=overrides.weights * self.sensor_scales * usable,
            setpoints=setpoints,
            low=np.where(on, np.minimum(self.limits.low, setpoints), setpoints),
            high=np.where(on, np.maximum(self.limits.high, setpoints), setpoints),
            max_step=self.limits.max_step,
            waveforms=waveforms or {},
            writing=writing,
            resumed=resumed,
            settings=overrides.settings,
        )

    def _most_serious(self, snapshot: Snapshot, task: Task, supplies: Stop | None) -> Stop | None:
        if task.permits and (permit := self.conditions.permit_stop()):
            return permit
        if supplies and supplies.verdict == "tripped":
            return supplies
        # BPMs may drop out during an injection, so a hold comes before their count.
        if hold := self.conditions.hold_stop(snapshot.time_s):
            self.sensors.enough_s = snapshot.time_s
            return hold
        if task.sensors and self.moves(task):
            return self.sensors.stop(snapshot, self.overrides.sensors_on) or supplies
        return supplies

    def approve(self, readings: Readings, proposal: Proposal, task: Task) -> Approved | Stop:
        response = self.response
        self._predicted = None
        outputs = self._outputs(proposal.estimate)
        if isinstance(outputs, Stop):
            return outputs
        wanted = proposal.setpoints
        if wanted is not None and (malformed := self._malformed(wanted)):
            return malformed
        if response is not None and task.sensors and (stop := self._judge(readings, proposal)):
            return stop
        if wanted is None:
            return Approved(None, outputs=outputs) if outputs else Stop("idle", "")
        asked = wanted - readings.setpoints
        on = self.overrides.actuators_on
        fitted = self.limits.fit(readings.time_s, readings.setpoints, asked, on, task.travel)
        if isinstance(fitted, Stop):
            return fitted
        step, scale = fitted
        if response is not None and proposal.predicted is not None:
            scale *= self.response_check.fraction if task.soft_start else 1.0
            dropped = np.flatnonzero(step != asked)
            change = proposal.predicted - readings.sensors - response[:, dropped] @ asked[dropped]
            self._predicted = scale * change
        if not (moved := tuple(np.flatnonzero(step).tolist())):
            return Stop("idle", "")
        return Approved(readings.setpoints + scale * step, moved, outputs, scale)

    def _judge(self, readings: Readings, proposal: Proposal) -> Stop | None:
        rejected = self.overrides.sensors_named(proposal.rejected)
        if proposal.rejected and (
            shortage := self.sensors.shortage(self.overrides.sensors_on, rejected)
        ):
            return Stop("tripped", shortage)
        return self.response_check.judge(readings, (readings.weights > 0) & ~rejected)

    def sent(self, snapshot: Snapshot, approved: Approved) -> None:
        if approved.setpoints is not None:
            on = self.overrides.actuators_on
            self.supplies.sent(snapshot, np.where(on, approved.setpoints, self.supplies.expected))
            self.settling.sent(snapshot)
            self.response_check.predicted = self._predicted
            # A move that came with no prediction must not be taken for noise.
            if self._predicted is None:
                self.response_check.before = None

    def _malformed(self, wanted: Floats) -> Stop | None:
        if np.isfinite(wanted).all():
            return None
        names = some(self.wiring.actuators[i].name for i in np.flatnonzero(~np.isfinite(wanted)))
        return Stop("tripped", f"the controller proposed a value that is not finite for {names}")

    def _outputs(self, estimate: Estimate | None) -> dict[str, Floats] | Stop:
        if estimate is None:
            return {}
        outputs = {}
        for key in self.wiring.outputs:
            # The machine's PVs cannot carry our alarm, so they get only the size of the misfit.
            withheld = estimate.stale or (bool(estimate.alarm) and key != "residual")
            if instrument := estimate.instruments.get(instrument_of(key)):
                withheld = bool(instrument.problem)
            if key in estimate.quantities and not withheld:
                outputs[key] = np.atleast_1d(
                    np.asarray(estimate.quantities[key].value, dtype=float)
                )
                if not math.isfinite(outputs[key].sum()):
                    return Stop("tripped", f"the estimate's {key} is not finite")
        return outputs

    def save(self) -> State:
        return {name: check.save() for name, check in self._checks().items()}

    def load(self, state: State) -> None:
        for name, check in self._checks().items():
            check.load(state[name])

    def _checks(self) -> dict[str, Checkpointed]:
        """By their names in a recording."""
        names = ("freshness", "conditions", "sensors", "supplies", "settling", "limits")
        return {name: getattr(self, name) for name in names} | {"effect": self.response_check}
