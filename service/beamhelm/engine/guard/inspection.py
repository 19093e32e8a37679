"""The first half of the guard: checks a snapshot, and turns it into readings or a stop."""

from collections.abc import Callable, Mapping

import numpy as np

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.config.guard import GuardConfig
from beamhelm.core.protocols import State, Stateful
from beamhelm.core.snapshot import (
    NO_ANSWER,
    NO_UPSTREAM,
    ChannelInfo,
    Readings,
    Snapshot,
    Waveform,
    cause,
)
from beamhelm.core.text import some
from beamhelm.core.wiring import Wiring
from beamhelm.engine.guard.conditions import Conditions
from beamhelm.engine.guard.fast_feedback import FastKicks
from beamhelm.engine.guard.freshness import Freshness
from beamhelm.engine.guard.hand_over import HandOver, HandOverState
from beamhelm.engine.guard.hidden_dac import HiddenDac
from beamhelm.engine.guard.limits import Limits
from beamhelm.engine.guard.outage import Outage
from beamhelm.engine.guard.quantisation import Quantisation
from beamhelm.engine.guard.response_check import ResponseCheck
from beamhelm.engine.guard.sensors import Sensors
from beamhelm.engine.guard.settling import Settling
from beamhelm.engine.guard.silence import Silence
from beamhelm.engine.guard.stop import Stop
from beamhelm.engine.guard.supplies import Supplies
from beamhelm.engine.guard.switches import ActuatorSwitches
from beamhelm.engine.guard.upstream import UpstreamCheck
from beamhelm.engine.modes import Task
from beamhelm.engine.overrides import Overrides

IDLE = Stop("idle", "")


class Inspector:
    """Holds all the guard's checks, and runs those that come before the policy proposes."""

    def __init__(
        self,
        wiring: Wiring,
        config: GuardConfig,
        overrides: Overrides,
        response: Floats | None,
        predict: Callable[[Floats, Floats], Floats] | None = None,
    ) -> None:
        self.wiring, self.config, self.overrides = wiring, config, overrides
        self.response = response
        """With a matrix, the sensors' answer to each step is checked."""
        self._predict = predict
        self.upstream = UpstreamCheck(wiring.upstream, config) if wiring.upstream else None
        self.channels: Mapping[str, ChannelInfo] = {}
        self.freshness = Freshness(len(wiring.signals))
        self.conditions = Conditions(wiring, config)
        self.silence = Silence(config)
        self.outage = Outage(config.max_alarm_s if wiring.pauses_when_blind else 0.0)
        self.sensors = Sensors(wiring, config, response)
        self.supplies = Supplies(wiring, config)
        self.roster = ActuatorSwitches(wiring, config.resume_delay_s)
        self.hand_over = HandOver(wiring, config)
        self.fast = FastKicks(wiring, wiring.fast, config) if wiring.fast else None
        self.settling = Settling(wiring, config)
        self.limits = Limits(wiring, config, self.supplies.rounding)
        dac = HiddenDac(wiring, self.sensors, self._project)
        self.response_check = ResponseCheck(self.sensors.planes.values(), wiring.terms, dac)
        # A ring's BPMs are checked against each other, which finds a stuck one.
        alike = wiring.terms.rms_unit
        self.quantisation = (
            None if alike else Quantisation(wiring, self.sensors, self.limits.max_step, response)
        )
        self._switched = any(actuator.switches for actuator in wiring.actuators)
        self._heartbeats = any(sensor.heartbeat_pv for sensor in wiring.sensors)

    @property
    def actuators_on(self) -> Mask:
        """The actuators that neither an operator nor their own switches have masked."""
        return self._in_use(self.overrides)

    def _in_use(self, overrides: Overrides) -> Mask:
        on = overrides.actuators_on
        return on & ~self.roster.out if self._switched else on

    def _project(self, row: Floats) -> Floats:
        assert self.response is not None
        return row @ self.response * self.limits.max_step * self.actuators_on

    def describe(self, channels: Mapping[str, ChannelInfo]) -> None:
        self.channels = channels
        self.limits.describe(channels)

    def use_matrix(self, response: Floats | None) -> None:
        """Resolutions that follow from the matrix become what a start with this one would give."""
        self.response = response
        self.sensors.use_matrix(self.wiring, response)
        if self.quantisation:
            self.quantisation.use_matrix(response)

    def arm(self, task: Task) -> None:
        """Start from the setpoints that the machine has now."""
        self.renew()
        self.distrust(task)
        self.hand_over.accept(self.supplies.expected)
        self.silence.pauses_s = []

    def distrust(self, task: Task) -> None:
        self.response_check.restart(task.soft_start and self.config.soft_start, task.writes)
        self.settling.resumed = True
        if self.quantisation:
            self.quantisation.restart()

    def renew(self, actuators: Mask | bool = True) -> None:
        self.limits.origin = np.where(actuators, self.supplies.expected, self.limits.origin)

    def moves(self, task: Task) -> bool:
        """Whether this task has actuators to move, and so to check."""
        return bool(self.wiring.actuators) and (task.unparks or not self.wiring.parked)

    def inspect(self, snapshot: Snapshot, task: Task) -> Readings | Stop:
        """Every check sees every snapshot, so that what is shown is current in any mode."""
        waveforms = self.freshness.observe(snapshot)
        advanced_s, sensors = self.freshness.advanced_s, self.sensors
        self.conditions.observe(snapshot, advanced_s, self.channels)
        if self.fast:
            self.fast.observe(snapshot, advanced_s, self.channels)
        if self.upstream:
            self.upstream.observe(snapshot)
        writing = task.writes and self.supplies.has_sent
        sensors.observe(snapshot, advanced_s, self.channels, self.overrides.sensors_on, writing)
        stop = self._most_serious(snapshot, task)
        if stop or not task.proposes:
            self.settling.interrupt(gap=stop is None or stop.verdict != "waiting")
            return stop or IDLE
        if self.moves(task) and (stop := self._await_readings(snapshot, task)):
            return stop
        if self.fast and task.sensors and (stop := self.fast.gate(self.settling.rested_s)):
            return stop
        resumed, self.settling.resumed = self.settling.resumed, False
        return self.readings(snapshot, self.overrides, waveforms, task.writes, resumed)

    def _most_serious(self, snapshot: Snapshot, task: Task) -> Stop | None:
        now_s, sensors_on, moves = snapshot.time_s, self.overrides.sensors_on, self.moves(task)
        switched = self._follow_switches(snapshot, task) if self._switched else None
        # BPMs may drop out during an injection, so a hold comes before their count.
        hold = self.conditions.hold_stop(now_s)
        if self.fast and task.sensors:
            hold = hold or self.fast.hold_stop()
        if self.upstream and task.sensors:
            hold = hold or self.upstream.stop(now_s)
        needs_sensors = task.sensors and moves and not hold
        unanswered = self._unanswered(snapshot, task, needs_sensors)
        silence = self.silence.observe(now_s, unanswered, task.writes)
        shortage = self.sensors.shortage(sensors_on) if needs_sensors else ""
        outage = self.outage.observe(now_s, shortage)
        supplies = self._watch_supplies(snapshot, task) if self.wiring.actuators else None
        if task.permits and (permit := self.conditions.permit_stop(late=False)):
            return permit
        stops = (supplies, switched, silence, hold) if moves else (silence, hold)
        for stop in stops:
            if stop and stop.verdict == "tripped":
                return stop
        if pause := silence or hold:
            return pause
        if outage:
            # It is no fault that a screen is taken out, or a TCAV switched off.
            passing = self.upstream or self.silence.recovering(now_s)
            return Stop("held", shortage) if passing else outage
        if question := self.hand_over.question:
            return Stop("held", question)
        return (switched or supplies) if moves else None

    def _unanswered(self, snapshot: Snapshot, task: Task, needs_sensors: bool) -> str:
        """Names the PVs that the task needs and that have not answered; empty if there are none."""
        late, wiring = snapshot.severities == NO_ANSWER, self.wiring
        if not np.count_nonzero(late):
            return ""
        if task.permits and (permit := self.conditions.permit_stop(late=True)):
            return permit.reason
        for noun, rows in (("setpoint", wiring.setpoint_rows), ("readback", wiring.readback_rows)):
            silent = np.flatnonzero(late[rows] & self.actuators_on) if self.moves(task) else ()
            if names := some(f"{wiring.signals[rows][i].label} {cause(NO_ANSWER)}" for i in silent):
                return f"{noun} {names}"
        switches = self.roster.switches
        if task.is_procedure and (silent := np.flatnonzero(switches.late & self.actuators_on)).size:
            return some(
                f"a switch of {wiring.actuators[i].name} {cause(NO_ANSWER)}" for i in silent
            )
        on = self.overrides.sensors_on
        return self.sensors.late_shortage(snapshot, on) if needs_sensors else ""

    def _watch_supplies(self, snapshot: Snapshot, task: Task) -> Stop | None:
        supplies, hand_over, on = self.supplies, self.hand_over, self.actuators_on
        theirs = hand_over.observe(snapshot.time_s, self.conditions, supplies.expected)
        # A procedure's goal and its way back would undo what the others did.
        stop = supplies.observe(
            snapshot, on, bool(self.silence.unanswered), theirs and not task.is_procedure
        )
        if hand_over.custody == HandOverState.RETURNING:
            hand_over.take_back(supplies.expected, on)
            self.distrust(task)
        if not task.soft_start:
            hand_over.accept(supplies.expected)
        return stop

    def _follow_switches(self, snapshot: Snapshot, task: Task) -> Stop | None:
        roster, wanted, noun = self.roster, self.overrides.actuators_on, self.wiring.terms.actuator
        leaving = roster.observe(snapshot, self.channels, task.is_procedure) & wanted
        returning = roster.returning(snapshot.time_s, task.writes)
        # A procedure's goal was announced without them, and holds their old setpoints.
        if np.count_nonzero(returning) and not task.is_procedure:
            if task.writes:
                returning[self._unfit(snapshot, returning & wanted)] = False
            roster.out = roster.out & ~returning
            self.supplies.adopt(snapshot, returning)
            # Travel is not renewed, or a switch that flickers would lift its bound.
            self.renew(returning & np.isnan(self.limits.origin))
            if task.writes and np.count_nonzero(returning & wanted):
                self.distrust(task)
        if np.count_nonzero(leaving):
            self.settling.resumed = True
            if task.is_procedure:
                actuators, why = self.wiring.actuators, roster.why()
                names = some(f"{actuators[i].name} {why[int(i)]}" for i in np.flatnonzero(leaving))
                return Stop("tripped", names)
        if not np.count_nonzero(self.actuators_on):
            return Stop("held", f"every {noun} is masked, or out by its enable or status PV")
        return None

    def _unfit(self, snapshot: Snapshot, which: Mask) -> list[int]:
        """The actuators among `which` that would trip the loop as soon as they joined it."""
        setpoints = snapshot.values[self.wiring.setpoint_rows]
        return [
            *np.flatnonzero(which & ~self.supplies.readable(snapshot)).tolist(),
            *self.supplies.readbacks.straying(snapshot, which),
            *self.limits.outside(setpoints, which),
        ]

    def _await_readings(self, snapshot: Snapshot, task: Task) -> Stop | None:
        sensors = self.sensors
        awaited = sensors.good & self.overrides.sensors_on & sensors.live & task.sensors
        if sensors.on_change.active and task.sensors:
            return self.settling.gate_on_change(snapshot.time_s, sensors.on_change, awaited)
        current_s = sensors.current_s
        if self.upstream:
            # An estimate comes some time after its pulse, which may be from before the last step.
            ages_s = snapshot.wall_s - snapshot.stamps_s[self.wiring.sensor_rows]
            current_s = np.fmin(current_s, snapshot.time_s - ages_s)
        return self.settling.gate(snapshot, current_s, awaited, self.actuators_on)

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
        on, usable = self._in_use(overrides), self.sensors.good & overrides.sensors_on
        # A masked actuator that cannot be read is given as zero. It is never written.
        expected = self.supplies.expected
        setpoints = np.where(np.isnan(expected), 0.0, expected)
        return Readings(
            time_s=snapshot.time_s,
            sensors=self.sensors.values - self.fast.effect if self.fast else self.sensors.values,
            stamps_s=snapshot.stamps_s[self.wiring.sensor_rows],
            target=overrides.target,
            weights=overrides.weights * self.sensors.scales * usable,
            setpoints=setpoints,
            low=np.where(on, np.minimum(self.limits.low, setpoints), setpoints),
            high=np.where(on, np.maximum(self.limits.high, setpoints), setpoints),
            max_step=self.limits.max_step,
            waveforms=waveforms or {},
            writing=writing,
            resumed=resumed,
            settings=overrides.settings,
            verified=writing and self.response_check.verified(usable),
            origin=self.limits.origin if writing else None,
            upstream=self.upstream.numbers if self.upstream else NO_UPSTREAM,
        )

    def save(self) -> State:
        return {name: check.save() for name, check in self._checks().items()}

    def load(self, state: State) -> None:
        """A check that an older recording lacks starts afresh."""
        for name, check in self._checks().items():
            check.load(state.get(name, {}))

    def _checks(self) -> dict[str, Stateful]:
        """The checks that have state, by their names in a recording."""
        names = ("freshness", "conditions", "silence", "supplies", "settling", "limits")
        return {name: getattr(self, name) for name in (*names, "roster", "hand_over", "outage")} | {
            "effect": self.response_check,
            "on_change": self.sensors.on_change,
            "rounding": self.supplies.rounding,
            **({"upstream": self.upstream} if self.upstream else {}),
            **({"quantisation": self.quantisation} if self.quantisation else {}),
        }
