"""A loop: the tick, and what the handlers of operators' commands can ask of it."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from beamhelm.core.arrays import Mask
from beamhelm.core.commands import Command, Move, Reply
from beamhelm.core.config.loop import LoopConfig
from beamhelm.core.errors import NotYetError, RefusedError
from beamhelm.core.protocols import Deferred, Journal, Machine, Parts, Sink
from beamhelm.core.snapshot import Snapshot
from beamhelm.core.status import Event, Exclusion, Outcome
from beamhelm.core.text import some
from beamhelm.core.tick import Tick
from beamhelm.engine import changes, steering
from beamhelm.engine.cycle import Cycle
from beamhelm.engine.modes import Task
from beamhelm.engine.preflight import findings
from beamhelm.engine.procedures import Procedure
from beamhelm.engine.restore_points import RestorePoints

HANDLERS = {**steering.HANDLERS, **changes.HANDLERS}
_MASKED = {"operator": "masked", "plane": "its plane is switched off"}


class Loop(Cycle):
    """A `Cycle` that also takes operators' commands, between its ticks."""

    def __init__(
        self,
        parts: Parts,
        config: LoopConfig,
        machine: Machine,
        journal: Journal | None = None,
        sinks: Sequence[Sink] = (),
        claim: Callable[[list[str]], None] = lambda channels: None,
    ) -> None:
        """`claim` is given the channels before any is written, and may raise `RefusedError`."""
        super().__init__(parts, config, machine, journal, sinks)
        self._claim = claim
        self.restore_points = RestorePoints(self.guard)
        self.rejections = parts.rejections
        """Those of the latest controller that judges sensors. They outlast one that does not."""
        self.writes_when_closed = 0
        self._proposed_warnings: Sequence[str] = ()

    def tick(self) -> Tick:
        tick = super().tick()
        self.restore_points.observe(tick, in_procedure=self.procedure is not None)
        if tick.proposal or tick.mode == "off":
            self._proposed_warnings = tick.proposal.warnings if tick.proposal else ()
        if tick.proposal is None and tick.verdict != "waiting":
            self.last_step = None
        if self.guard.conditions.handing_over:
            # A stop must not go back to a dither's centre from before others took over.
            self.writes_when_closed = self.writes
        return tick

    def command(self, command: Command, origin: str = "") -> Reply:
        """Raises `RefusedError`, having changed nothing, if the command cannot be carried out."""
        answer = self.handle(command, origin)
        return answer.finish(answer.work()) if isinstance(answer, Deferred) else answer

    def handle(self, command: Command, origin: str) -> Reply | Deferred:
        """Like `command`, but leaves any slow work to the caller."""
        self.admit(command)
        handler = self.parts.handlers.get(command.action) or HANDLERS.get(command.action)
        if handler is None:
            raise RefusedError(f"this loop has no command {command.action!r}")
        if command.rule.effect == "writes":
            self.claim(self.overrides.actuators_on)
        reply = handler(self, command, origin)
        return Reply(message=reply) if isinstance(reply, str) else reply

    def admit(self, command: Command) -> None:
        """Applies the command's row of the table of commands."""
        rule = command.rule
        if rule.effect != "stops" and command.if_mode not in (None, self.mode):
            raise RefusedError(f"the loop is now {self.mode}, not {command.if_mode}")
        if self.mode not in rule.modes:
            if self.mode == "tripped":
                raise RefusedError(f"the loop is tripped ({self.reason}); reset it first")
            modes = " or ".join(rule.modes)
            raise RefusedError(
                f"{command.request} needs the loop in {modes}, and it is {self.mode}"
            )
        if self.procedure and not rule.during_procedure:
            raise RefusedError(f"{self.procedure.name} is still running")

    def claim(self, actuators: Mask) -> None:
        wiring = self.parts.wiring
        channels = [wiring.actuators[i].channel for i in np.flatnonzero(actuators)]
        self._claim([*channels, *wiring.outputs.values()])

    @property
    def starting(self) -> bool:
        """Whether PVs may still be connecting, or timestamps have not yet been seen to advance."""
        now_s = self.last.snapshot.time_s if self.last else 0.0
        on_change, since_s = self.guard.sensors.on_change, self.guard.conditions.first_s
        return now_s - since_s < on_change.rest_s or on_change.undecided

    def refusal(self, reason: str) -> RefusedError:
        """The error for a refused command. Just after the start or a late reply it is a
        `NotYetError`, so that the command is tried again."""
        late = self.last and self.guard.silence.recovering(self.last.snapshot.time_s)
        return NotYetError(reason) if self.starting or late else RefusedError(reason)

    def require_snapshot(self) -> Snapshot:
        if self.last is None:
            raise NotYetError("the loop has not read the machine yet")
        return self.last.snapshot

    def require_no_hold(self, purpose: str = "") -> None:
        conditions = self.guard.conditions
        if hold := conditions.hold_stop(self.require_snapshot().time_s):
            active = any(conditions.failures[len(self.parts.wiring.permits) :])
            # Otherwise only the delay after the hold is left, which is worth waiting for.
            raise (self.refusal if active else NotYetError)(purpose + hold.reason)

    def check_arming(self, task: Task, during_hold: bool = False) -> None:
        """Everything that must hold before writing starts."""
        snapshot, guard = self.require_snapshot(), self.guard
        found = findings(self.parts, guard, snapshot, task)
        if failures := [str(finding) for finding in found if finding.level == "failure"]:
            raise self.refusal(some(failures))
        if not during_hold:
            self.require_no_hold()
        # Another feedback, on whatever host, shows itself by moving the setpoints again and again.
        quiet_s, moved_s = max(1.0, 3 * self.config.period_s), guard.supplies.foreign_s
        if len(moved_s) > 2 and snapshot.time_s < min(
            moved_s[0] + 3 * quiet_s, moved_s[-1] + quiet_s
        ):
            raise NotYetError("another client keeps moving these setpoints")

    def save_setpoints(self) -> None:
        """Saves the present setpoints as those that `restore` goes back to."""
        self.restore_points.keep("armed", self.guard.supplies.expected, self.wall_s)
        self.restore_points.drop("way_back")

    def start(self, procedure: Procedure, outcome: Outcome) -> None:
        """Call `check_arming` first. `outcome` is reported if the procedure runs to its end."""
        if self.mode == "closed":
            self.mode = "shadow"
        if (way_back := procedure.way_back) is not None:
            self.restore_points.keep("way_back", way_back, self.wall_s)
        self.guard.arm(procedure.task)
        self.begin(procedure, outcome)

    def change(
        self, values: Mapping[str, object], command: Move, origin: str, parts: Parts | None = None
    ) -> str:
        """Sets overrides by key, and perhaps swaps the controller or matrix, all or nothing.

        A change that leads to a large move needs confirming. Returns what it leads to, if known.
        """
        event = Event(
            wall_s=self.wall_s, level="info", message=command.why, origin=origin, by=command.by
        )
        trial = self.overrides.trial(values, event)
        if parts and parts.rejections and self.rejections:
            parts.rejections.load(self.rejections.save())
        effect = changes.vet(self, trial, parts or self.parts, command)
        joining = trial.actuators_on & ~self.overrides.actuators_on
        if self.task.writes and joining.any():
            changes.join(self, trial, joining)
        if parts:
            # The old controller's settings stay listed, since PVs were made for them.
            self.overrides.specs = {**self.overrides.specs, **parts.settings}
        self.overrides.load(trial.save())
        if parts or not self.task.writes:
            self.last_step = None
        if parts:
            self.parts, self.rejections = parts, parts.rejections or self.rejections
            self.guard.use_matrix(parts.response)
        if parts or joining.any():
            # A new matrix, controller or actuator is unproven, so the soft start runs again.
            self.guard.distrust(self.task)
        return effect

    def exclusions(self, rejected: Mapping[str, str]) -> dict[str, tuple[Exclusion, str]]:
        """Each device that is not in use: who left it out, and why. `rejected` is a proposal's."""
        found: dict[str, tuple[Exclusion, str]] = {}
        found |= {name: ("controller", why) for name, why in rejected.items()}
        found |= {name: ("signal", why) for name, why in self.guard.sensors.masked.items()}
        actuators, switched = self.parts.wiring.actuators, self.guard.roster.why()
        found |= {actuators[i].name: ("signal", why) for i, why in switched.items()}
        found |= {name: (who, _MASKED[who]) for name, who in self.overrides.excluded.items()}
        return found

    def warnings(self) -> list[str]:
        """The warnings whose cause is still present."""
        guard, found = self.guard, list(self._proposed_warnings)
        if self.task.writes and self.task.travel:
            found += guard.limits.warnings(guard.supplies.expected, guard.actuators_on)
        if question := guard.hand_over.question:
            found.append(question)
        if not self.procedure and (unreturned := self.restore_points.unreturned()):
            found.append(unreturned)
        return found
