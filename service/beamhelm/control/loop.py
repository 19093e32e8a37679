"""A loop: the tick, and the operators' commands that are applied between ticks."""

from collections.abc import Mapping
from dataclasses import asdict
from datetime import timedelta

import numpy as np

from beamhelm.control import moves
from beamhelm.control.cycle import Cycle
from beamhelm.control.guard.stop import some
from beamhelm.control.modes import TASKS, next_mode
from beamhelm.control.orbit.bumps import local_bump
from beamhelm.control.preflight import findings, implausible_matrix
from beamhelm.control.procedures import Measurement, Ramp
from beamhelm.control.tuning import Tuning
from beamhelm.core import commands
from beamhelm.core.arrays import Floats
from beamhelm.core.commands import Command, Reply
from beamhelm.core.errors import NotYetError, RefusedError, UnconfirmedError
from beamhelm.core.protocols import Parts, State
from beamhelm.core.snapshot import Snapshot
from beamhelm.core.status import Event, Outcome


class Loop(Cycle):
    saved: State | None = None
    """The setpoints by name, and the time, for `restore`."""
    _writes_when_closed = 0

    def command(self, command: Command, origin: str = "") -> Reply:
        """Raises `RefusedError`, having changed nothing, if the command cannot be carried out."""
        reply: Reply | str = getattr(self, f"_{command.action}")(command, origin)
        return Reply(message=reply) if isinstance(reply, str) else reply

    def swap(self, parts: Parts) -> None:
        """Go on with another controller or matrix, which must prove itself anew."""
        self.parts, self.last_step = parts, None
        self.guard.distrust(self.task)

    def _mode(self, command: commands.SetMode, origin: str) -> str:
        mode = next_mode(command.mode, self.mode, self.reason)
        if mode != "closed":
            message = self._open()
        elif self.mode == "closed":
            return "the loop is already closed"
        else:
            message = self._close(command.confirm)
        self.mode = mode
        self.reason = f"set to {mode} by {origin or 'a program'}" + f": {command.why}" * bool(
            command.why
        )
        return f"now {mode}; {message}" if message else f"now {mode}"

    def _close(self, confirmed: bool) -> str:
        snapshot = self._check("closed")
        message = ""
        if (response := self.parts.response) is not None:
            error = self.guard.sensors.values - self.tuning.target
            move = moves.whole_correction(self.guard, response, -error)
            message = moves.describe(self.guard, response, move)
            if not confirmed and (doubt := self._doubt_of_the_target(snapshot)):
                moves.require_confirmation(self.guard, move, f"{doubt}; {message}")
        self._save_setpoints()
        self.guard.arm(TASKS["closed"])
        self._writes_when_closed = self.writes
        return message

    def _doubt_of_the_target(self, snapshot: Snapshot) -> str:
        started_s = snapshot.wall_s - (snapshot.time_s - self.guard.conditions.first_s)
        if any(change.wall_s < started_s - 1 for change in self.tuning.differences()):
            return "changes from before this start are in force"
        return "" if self.tuning.has_golden else "there is no golden orbit"

    def _open(self) -> str:
        """Stops writing; but a dither or a measurement is first taken out again."""
        procedure = self.procedure
        if procedure and isinstance(procedure.policy, Measurement):
            outcome = Outcome(
                ok=False, message="the measurement was aborted; every corrector is back"
            )
            self.begin("return", Ramp(procedure.policy.start), outcome)
            return "putting the correctors back; stop again to leave them where they are"
        # Before its first step, a policy knows only the centre of an earlier run.
        stepped = self.mode == "closed" and self.writes > self._writes_when_closed
        if procedure:
            self.end(Outcome(ok=False, message=f"{procedure.name} was stopped before its end"))
        elif stepped and self.parts.rest and (rest := self.parts.rest()) is not None:
            self.begin(
                "return", Ramp(rest), Outcome(ok=True, message="back at the dither's centre")
            )
            return "returning to the dither's centre; stop again to stay here"
        return ""

    def _abort(self, command: commands.Abort, origin: str) -> str:
        if not self.procedure:
            raise RefusedError("no procedure is running")
        return "already on the way back" if self.procedure.name == "return" else self._open()

    def _reset(self, command: commands.Reset, origin: str) -> str:
        if self.mode != "tripped":
            return f"the loop is {self.mode}, not tripped"
        self.mode = next_mode("reset", self.mode, self.reason)
        self.reason = f"reset by {origin or 'a program'}"
        return "the trip is cleared and the loop is in shadow"

    def _step(self, command: commands.Step, origin: str) -> str:
        response = self._response("a step")
        self._check("step")
        # A single step has no soft start to find a wrong unit while the move is still tiny.
        for finding in () if command.confirm else implausible_matrix(self.parts):
            raise UnconfirmedError(str(finding))
        message = "making one step"
        if (move := self._next_move()) is not None:
            message += f": {moves.describe(self.guard, response, move)}"
            if not command.confirm:
                moves.require_confirmation(self.guard, move, message)
        if self.saved is None:
            self._save_setpoints()
        self._start("step", None, "the step is made")
        return message

    def _restore(self, command: commands.Restore, origin: str) -> str:
        snapshot = self._check("restore")
        if self.saved is None:
            raise RefusedError("there is nothing to restore: this loop has not been armed")
        goal = np.array(
            [self.saved["setpoints"].get(a.name, np.nan) for a in self.parts.wiring.actuators]
        )
        move = np.nan_to_num(goal - self.guard.supplies.expected) * self.tuning.actuators_on
        if outside := self.guard.limits.outside(goal, self.tuning.actuators_on):
            details = (f"{self.parts.wiring.actuators[i].name} {how}" for i, how in outside.items())
            raise RefusedError(f"the saved setpoints cannot be reached: {some(details)}")
        age = timedelta(seconds=round(snapshot.wall_s - self.saved["wall_s"]))
        effect = moves.describe(self.guard, self.parts.response, move)
        message = f"the setpoints were saved {age} ago; {effect}"
        if not command.confirm:
            if not set(self._hosts()) <= set(self.saved["hosts"]):
                hosts = ", ".join(self.saved["hosts"])
                raise UnconfirmedError(f"they were read from other IOCs, on {hosts}; {message}")
            moves.require_confirmation(self.guard, move, message)
        self.reason = f"restored by {origin or 'a program'}"
        self._start("restore", Ramp(goal), "the saved setpoints are restored")
        return message

    def _measure(self, command: commands.MeasureResponse, origin: str) -> str:
        self._response("a response measurement")
        self._check("measure")
        self._save_setpoints()
        kicks = command.kick_fraction * self.guard.limits.max_step
        on, sensors = self.tuning.actuators_on, len(self.parts.wiring.sensors)
        start = np.nan_to_num(self.guard.supplies.expected)
        measurement = Measurement(start, kicks, on, sensors, command.average)
        self._start("measure", measurement, "the response is measured; every corrector is back")
        return f"measuring {np.count_nonzero(on)} actuators"

    def _renew(self, command: commands.Renew, origin: str) -> str:
        self.guard.renew()
        return "total travel now counts from the present setpoints"

    def _preview(self, command: commands.Preview, origin: str) -> Reply:
        response = self._response("a preview")
        if (move := self._next_move()) is None:
            why = self.last.reason if self.last else ""
            raise self._refusal(f"no step is on offer: {why or f'the loop is {self.mode}'}")
        wiring, orbit = self.parts.wiring, self.guard.sensors.values + response @ move
        data = {
            "step": {a.name: step for a, step in zip(wiring.actuators, move.tolist(), strict=True)},
            "orbit_m": {
                s.name: float(y)
                for s, y in zip(wiring.sensors, orbit, strict=True)
                if np.isfinite(y)
            },
        }
        return Reply(message=moves.describe(self.guard, response, move), data=data)

    def _adjust(self, command: commands.Adjust, origin: str) -> str:
        values: dict[str, object] = {f"enabled {name}": on for name, on in command.enabled.items()}
        values |= {f"weight {name}": weight for name, weight in command.weights.items()}
        if self.procedure:
            raise RefusedError(f"{self.procedure.name} is running; abort it first")
        was_on = self.tuning.actuators_on
        trial = self._trial(self._changed(values, command, origin))
        if self.task.writes and (trial.actuators_on & ~was_on).any():
            raise RefusedError(
                "an actuator joins only through the arming checks; open the loop first"
            )
        if (
            self.parts.wiring.actuators
            and not (trial.weights * trial.sensors_on).any()
            and trial.weights.size
        ):
            raise RefusedError("that would leave no sensor in use")
        if was_on.any() and not trial.actuators_on.any():
            raise RefusedError("that would leave no actuator in use; stop the loop instead")
        self.tuning.load(trial.save())
        return some((f"{key} = {str(value).lower()}" for key, value in values.items()), most=20)

    def _golden(self, command: commands.SetGolden, origin: str) -> str:
        self._response("a golden orbit")
        names = list(self.tuning.sensor_index)
        orbit = dict(zip(names, self.tuning.golden.tolist(), strict=True))
        if command.orbit_m is not None:
            self.tuning.require_sensors(command.orbit_m)
            return self._retarget(
                self._changed({"golden orbit": orbit | command.orbit_m}, command, origin), command
            )
        if self.last is None:
            raise NotYetError("the loop has not read the machine yet")
        stop = self.guard.conditions.permit_stop()
        if problem := (stop and stop.reason) or self.guard.sensors.shortage(self.tuning.sensors_on):
            raise self._refusal(f"there is no orbit to capture: {problem}")
        # Bumps stay on top of the golden orbit, so they are not part of it.
        present = self.guard.sensors.values - (self.tuning.target - self.tuning.golden)
        read = {name: float(y) for name, y in zip(names, present, strict=True) if np.isfinite(y)}
        message = self._retarget(
            self._changed({"golden orbit": orbit | read}, command, origin), command
        )
        missed = [name for name in names if name not in read]
        return message + f"; unreadable and left as before: {some(missed)}" * bool(missed)

    def _bump(self, command: commands.SetBump, origin: str) -> str:
        response, bump = self._response("a bump"), {}
        if command.offsets_m:
            self.tuning.require_sensors(command.offsets_m)
            offsets = local_bump(response, self.parts.wiring, command.offsets_m).tolist()
            bump = {name: y for name, y in zip(self.tuning.sensor_index, offsets, strict=True) if y}
        elif f"bump {command.name}" not in self.tuning.save():
            raise RefusedError(f"there is no bump named {command.name!r}")
        return self._retarget(
            self._changed({f"bump {command.name}": bump}, command, origin), command
        )

    def _revert(self, command: commands.Revert, origin: str) -> str:
        if self.task.writes:
            raise RefusedError("this unmasks devices and moves the target; open the loop first")
        self.tuning.load({})
        return "the loop is as configured"

    def _pictures(self, command: commands.ShowPictures, origin: str) -> Reply:
        if self.parts.pictures is None or command.place not in ("", *self.parts.places):
            raise RefusedError(f"this loop has no pictures of {command.place!r}")
        return Reply(data={"pictures": [asdict(one) for one in self.parts.pictures(command.place)]})

    def _check(self, request: str) -> Snapshot:
        """Everything that must hold before writing starts."""
        next_mode(request, self.mode, self.reason)
        if self.procedure:
            raise RefusedError(f"{self.procedure.name} is still running")
        if self.last is None:
            raise NotYetError("the loop has not read the machine yet")
        snapshot, guard = self.last.snapshot, self.guard
        found = findings(self.parts, guard, snapshot, TASKS[request])
        if failures := [str(finding) for finding in found if finding.level == "failure"]:
            raise self._refusal(some(failures))
        if request != "closed" and (hold := guard.conditions.hold_stop(snapshot.time_s)):
            raise (RefusedError if any(guard.conditions.failures) else NotYetError)(hold.reason)
        # Another feedback, on whatever host, shows itself by moving the setpoints again and again.
        quiet_s, moved_s = max(1.0, 3 * self.config.period_s), guard.supplies.foreign_s
        if len(moved_s) > 2 and snapshot.time_s < min(
            moved_s[0] + 3 * quiet_s, moved_s[-1] + quiet_s
        ):
            raise NotYetError("another client keeps moving these setpoints")
        return snapshot

    @property
    def starting(self) -> bool:
        """Whether PVs may still be connecting, and timestamps have yet to prove themselves."""
        now_s = self.last.snapshot.time_s if self.last else 0.0
        return now_s - self.guard.conditions.first_s < self.guard.config.max_age_s

    def _refusal(self, reason: str) -> RefusedError:
        return NotYetError(reason) if self.starting else RefusedError(reason)

    def _start(self, name: str, policy: Ramp | Measurement | None, success: str) -> None:
        self.mode = next_mode(name, self.mode, self.reason)
        self.guard.arm(TASKS[name])
        self.begin(name, policy, Outcome(ok=True, message=success))

    def _response(self, purpose: str) -> Floats:
        if self.parts.response is None:
            raise RefusedError(f"only an orbit loop has {purpose}")
        return self.parts.response

    def _save_setpoints(self) -> None:
        present = zip(
            self.parts.wiring.actuators, self.guard.supplies.expected.tolist(), strict=True
        )
        if self.last and self.parts.wiring.actuators:
            setpoints = {actuator.name: value for actuator, value in present if np.isfinite(value)}
            self.saved = {
                "wall_s": self.last.snapshot.wall_s,
                "hosts": self._hosts(),
                "setpoints": setpoints,
            }

    def _hosts(self) -> list[str]:
        infos = (self.guard.channels.get(a.channel) for a in self.parts.wiring.actuators)
        return sorted({info.server.partition(":")[0] for info in infos if info})

    def _next_move(self) -> Floats | None:
        """The latest approved step, while it is still current."""
        tick, last = self.last_step, self.last
        if (
            not (tick and tick.readings and tick.approved and last)
            or tick.approved.setpoints is None
        ):
            return None
        if last.verdict in ("held", "refused") or not self.task.proposes:
            return None
        return tick.approved.setpoints - tick.readings.setpoints

    def _changed(self, values: Mapping[str, object], command: Command, origin: str) -> State:
        wall_s = self.last.snapshot.wall_s if self.last else 0.0
        event = Event(wall_s=wall_s, level="info", message=command.why, origin=origin)
        return self.tuning.changed(values, event)

    def _trial(self, state: State) -> Tuning:
        trial = Tuning(self.parts.wiring)
        trial.load(state)
        return trial

    def _retarget(self, state: State, command: commands.Move) -> str:
        """The loop will follow a new target, so one that is far off needs confirming."""
        response, target = self._response("a target"), self._trial(state).target
        change, error = target - self.tuning.target, target - self.guard.sensors.values
        message = f"the target moves by up to {1e6 * np.abs(change).max():.1f} um"
        if not command.confirm:
            # A target that comes to where the orbit is, as in a capture, moves nothing.
            ways = (change, np.where(np.isfinite(error), error, change))
            sizes = [np.abs(moves.whole_correction(self.guard, response, way)) for way in ways]
            moves.require_confirmation(self.guard, np.minimum(*sizes), message)
        self.tuning.load(state)
        return message
