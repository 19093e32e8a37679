"""A loop: the tick, and the operators' commands that are applied between ticks."""

from dataclasses import asdict
from datetime import timedelta

import numpy as np

from beamhelm.core import commands
from beamhelm.core.arrays import Floats
from beamhelm.core.commands import Command, Reply
from beamhelm.core.errors import NotYetError, RefusedError, UnconfirmedError
from beamhelm.core.protocols import Parts, State
from beamhelm.core.snapshot import Snapshot
from beamhelm.core.status import Outcome
from beamhelm.engine import moves
from beamhelm.engine.changes import CHANGES
from beamhelm.engine.cycle import Cycle
from beamhelm.engine.guard.stop import some
from beamhelm.engine.modes import TASKS, next_mode
from beamhelm.engine.preflight import findings, implausible_matrix
from beamhelm.engine.procedures import Measurement, Ramp


class Loop(Cycle):
    saved: State | None = None
    """The setpoints by name, and the time, for `restore`."""
    _writes_when_closed = 0

    def command(self, command: Command, origin: str = "") -> Reply:
        """Raises `RefusedError`, having changed nothing, if the command cannot be carried out."""
        if change := CHANGES.get(command.action):
            return Reply(message=change(self, command, origin))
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
        self.reason = f"set to {mode} by {origin or 'a program'}"
        if command.why:
            self.reason += f": {command.why}"
        return f"now {mode}; {message}" if message else f"now {mode}"

    def _close(self, confirmed: bool) -> str:
        snapshot = self._check("closed")
        message = ""
        if (response := self.parts.response) is not None:
            error = self.guard.sensors.values - self.overrides.target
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
        if any(change.wall_s < started_s - 1 for change in self.overrides.differences()):
            return "changes from before this start are in force"
        return "" if self.overrides.has_golden else "there is no golden orbit"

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
        response = self.require_response("a step")
        self._check("step")
        # A single step has no soft start to find a wrong unit while the move is still tiny.
        if not command.confirm and (finding := implausible_matrix(self.parts)):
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
        move = np.nan_to_num(goal - self.guard.supplies.expected) * self.overrides.actuators_on
        if outside := self.guard.limits.outside(goal, self.overrides.actuators_on):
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
        self.require_response("a response measurement")
        self._check("measure")
        self._save_setpoints()
        kicks = command.kick_fraction * self.guard.limits.max_step
        on, sensors = self.overrides.actuators_on, len(self.parts.wiring.sensors)
        start = np.nan_to_num(self.guard.supplies.expected)
        measurement = Measurement(start, kicks, on, sensors, command.average)
        self._start("measure", measurement, "the response is measured; every corrector is back")
        return f"measuring {np.count_nonzero(on)} actuators"

    def _renew(self, command: commands.Renew, origin: str) -> str:
        self.guard.renew()
        return "total travel now counts from the present setpoints"

    def _preview(self, command: commands.Preview, origin: str) -> Reply:
        response = self.require_response("a preview")
        if (move := self._next_move()) is None:
            why = self.last.reason if self.last else ""
            raise self.refusal(f"no step is on offer: {why or f'the loop is {self.mode}'}")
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

    def _pictures(self, command: commands.ShowPictures, origin: str) -> Reply:
        if self.parts.pictures is None or command.place not in ("", *self.parts.places):
            raise RefusedError(f"this loop has no pictures of {command.place!r}")
        return Reply(data={"pictures": [asdict(one) for one in self.parts.pictures(command.place)]})

    def _check(self, request: str) -> Snapshot:
        """Everything that must hold before writing starts."""
        next_mode(request, self.mode, self.reason)
        if self.procedure:
            raise RefusedError(f"{self.procedure.name} is still running")
        snapshot, guard = self.require_snapshot(), self.guard
        found = findings(self.parts, guard, snapshot, TASKS[request])
        if failures := [str(finding) for finding in found if finding.level == "failure"]:
            raise self.refusal(some(failures))
        if request != "closed" and (hold := guard.conditions.hold_stop(snapshot.time_s)):
            if any(guard.conditions.failures):
                raise RefusedError(hold.reason)
            raise NotYetError(hold.reason)  # Only the delay after the hold is left.
        # Another feedback, on whatever host, shows itself by moving the setpoints again and again.
        quiet_s, moved_s = max(1.0, 3 * self.config.period_s), guard.supplies.foreign_s
        if len(moved_s) > 2 and snapshot.time_s < min(
            moved_s[0] + 3 * quiet_s, moved_s[-1] + quiet_s
        ):
            raise NotYetError("another client keeps moving these setpoints")
        return snapshot

    def _start(self, name: str, policy: Ramp | Measurement | None, success: str) -> None:
        self.mode = next_mode(name, self.mode, self.reason)
        self.guard.arm(TASKS[name])
        self.begin(name, policy, Outcome(ok=True, message=success))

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
        if not (tick and tick.readings and tick.approved and last):
            return None
        if tick.approved.setpoints is None:
            return None
        if last.verdict in ("held", "refused") or not self.task.proposes:
            return None
        return tick.approved.setpoints - tick.readings.setpoints
