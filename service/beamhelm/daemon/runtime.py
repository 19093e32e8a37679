"""One loop with all that surrounds it in service: PVs, recorder, memo, claim and log."""

import time

from beamhelm.core import commands
from beamhelm.core.commands import Command, Reply
from beamhelm.core.config.loop import LoopConfig
from beamhelm.core.config.service import ServiceConfig
from beamhelm.core.errors import (
    BeamhelmError,
    NotYetError,
    RefusedError,
    UnconfirmedError,
    user_errors,
)
from beamhelm.core.kind import command_table
from beamhelm.core.status import Change, Event, LoopStatus
from beamhelm.core.text import some
from beamhelm.daemon import logs
from beamhelm.daemon.candidate import Candidate
from beamhelm.daemon.claim import Claim
from beamhelm.daemon.report import Report
from beamhelm.daemon.state_file import StateFile
from beamhelm.engine.changes import reverted_keys, with_effect
from beamhelm.engine.loop import Loop
from beamhelm.epics.machine import EpicsMachine
from beamhelm.loops.sources import Sources, reconfigured
from beamhelm.store.flight.recorder import Recorder


class LoopRuntime:
    def __init__(self, name: str, config: LoopConfig, service: ServiceConfig) -> None:
        self._log = logs.configure().bind(loop=name)
        self._configured, self._sources = config, Sources(name, config)
        self._folder = service.state_dir / name
        parts = self._sources.parts
        self.report = Report()
        self._machine = EpicsMachine(parts.wiring, config.read_timeout_s)
        self._recorder = Recorder(
            service.recording_dir(name),
            1e6 * service.recording_mb,
            lambda: self._sources.checkpoint(self.loop),
        )
        self.loop = Loop(
            parts, config, self._machine, self._recorder, [self.report], self._take_claim
        )
        self._state_file = StateFile(self._folder / "memo.json", self.loop)
        self._last_trip = self.loop.last_trip
        self._claim, self._repeats = Claim(), logs.Repeats()
        self._candidate: Candidate | None = None
        self._swaps: dict[str, Change] = {}
        self._changes = self.loop.overrides.differences()
        self._recorder.maintain(time.monotonic())

    def tick(self) -> None:
        tick = self.loop.tick()
        if self._candidate:
            try:
                self._candidate.compare(tick)
            except Exception as error:  # A candidate's bug must not stop the active controller.
                self._candidate = None
                self.loop.note("warning", f"the candidate failed and was dropped: {error!r}")
        if self.loop.completed:
            self._keep_result()
        self._settle()
        self._recorder.maintain(tick.snapshot.time_s)

    def trip(self, reason: str) -> None:
        self.loop.trip(reason)
        self._recorder.checkpoint()
        self._settle()

    def inherit(self, trip: Event) -> None:
        """A worker that died could not put its own end on record."""
        self.loop.last_trip = trip
        self.loop.events.append(trip)
        self._settle()

    def command(self, command: Command, origin: str, patient: bool = False) -> Reply | None:
        """None if the command is `patient` and should be given again after another tick."""
        try:
            with user_errors():
                reply = self._apply(command, origin)
        except BeamhelmError as error:
            if patient and isinstance(error, NotYetError):
                self._settle()
                return None
            unconfirmed = isinstance(error, UnconfirmedError)
            reply = Reply(ok=False, message=str(error), needs_confirmation=unconfirmed)
        if command.rule.effect != "reads" and not getattr(command, "ask", False):
            result = reply.message if reply.ok else f"refused: {reply.message}"
            self.loop.note(
                "info" if reply.ok else "warning", f"{command}: {result}", origin, command.by
            )
            if reply.ok:
                self._recorder.checkpoint()
                self._changes = self.loop.overrides.differences()
                self._state_file.write()
                self._state_file.write_learned()
        self._settle()
        return reply

    def _apply(self, command: Command, origin: str) -> Reply:
        kind = self._configured.kind
        if command.action not in command_table(kind):
            raise RefusedError(f"a loop of kind {kind} has no command {command.action!r}")
        self.loop.admit(command)
        if isinstance(command, commands.Load):
            return Reply(message=self._load(command, origin))
        if isinstance(command, commands.Revert) and self._swaps:
            return Reply(message=self._revert(command, origin))
        return self.loop.command(command, origin)

    def _take_claim(self, channels: list[str]) -> None:
        if self._recorder.problem:
            raise RefusedError(self._recorder.problem)
        self._claim.take(channels, self.loop.guard.channels)

    def _load(self, command: commands.Load, origin: str) -> str:
        """The old controller stays unless the new one assembles, fits and can propose."""
        named = command.controller, command.response, command.model
        if command.candidate and not any(named):
            self._candidate = None
            return "the comparison has ended"
        if command.model and not command.model.is_dir():
            raise RefusedError(f"{command.model}: not a model bundle: no such folder")
        sources = self._assemble(reconfigured(self._sources.config, *named))
        new = sources.parts
        label = ", ".join(str(one) for one in named if one) or "the same files, read again"
        if command.candidate:
            self._candidate = Candidate(label, new.policy)
            return f"comparing with {label} ({new.model_hash})"
        effect = self._swap(sources, {}, command, origin)
        return with_effect(f"using {label} ({new.model_hash}) until the service restarts", effect)

    def _revert(self, command: commands.Revert, origin: str) -> str:
        """What was loaded is undone along with the other changes."""
        loaded = [key for key in self._swaps if key in command.keys or not command.keys]
        others = tuple(key for key in command.keys if key not in loaded)
        keys = []
        if others or not command.keys:
            keys = reverted_keys(self.loop, command.model_copy(update={"keys": others}))
        if not loaded:
            return self.loop.command(command, origin).message
        configured = {key: getattr(self._configured, key) for key in loaded}
        sources = self._assemble(self._sources.config.model_copy(update=configured))
        effect = self._swap(sources, dict.fromkeys(keys), command, origin)
        return with_effect(f"undone: {some([*loaded, *keys], 20)}", effect)

    def _assemble(self, config: LoopConfig) -> Sources:
        sources = Sources(self._sources.name, config)
        old, new = self._sources.parts, sources.parts
        if (old.wiring, old.quantities, old.places) != (new.wiring, new.quantities, new.places):
            raise RefusedError(
                "the devices or published quantities would change, which needs a restart"
            )
        return sources

    def _swap(
        self, sources: Sources, values: dict[str, object], command: commands.Move, origin: str
    ) -> str:
        effect = self.loop.change(values, command, origin, sources.parts)
        self._sources = sources
        self._list_swaps(origin, command)
        return effect

    def _list_swaps(self, origin: str, command: Command) -> None:
        """The keys that now differ from the configuration. One left as it was keeps its history."""
        configured, earlier = dict(self._configured), self._swaps
        self._swaps = {}
        for key, value in self._sources.config:
            if value == configured[key]:
                continue
            if key in earlier and earlier[key].value == str(value):
                self._swaps[key] = earlier[key]
            else:
                self._swaps[key] = Change(
                    what=key,
                    value=str(value),
                    configured=str(configured[key]),
                    wall_s=time.time(),
                    origin=origin,
                    why=command.why,
                    by=command.by,
                )

    def _keep_result(self) -> None:
        loop = self.loop
        procedure, loop.completed = loop.completed, None
        if procedure and (outcome := procedure.conclude(loop, self._folder)):
            if loop.procedure:
                loop.procedure.outcome = outcome
            else:
                loop.outcome = outcome
                loop.note("info" if outcome.ok else "warning", outcome.message)

    def _settle(self) -> None:
        """Passes on what a tick or a command has left behind."""
        loop = self.loop
        if not loop.task.writes:
            self._claim.release()
        if loop.last_trip is not self._last_trip:
            self._last_trip = loop.last_trip
            self.report.trips += 1
            self._recorder.keep()
            self._state_file.write()
        self._state_file.maintain()
        if loop.events:
            self._recorder.note(loop.events)
            self.report.events.extend(loop.events)
            while loop.events:
                event = loop.events.popleft()
                getattr(self._log, event.level)(event.message, origin=event.origin, by=event.by)

    def status(self) -> LoopStatus:
        loop = self.loop
        problems = [
            problem for problem in (self._recorder.problem, self._state_file.problem) if problem
        ]
        problems += loop.warnings()
        if loop.last:
            problems += [
                f"the put to {pv} failed: {why}"
                for pv, why in loop.last.snapshot.puts_failed.items()
            ]
        status = self.report.status(
            self._sources.name,
            loop,
            problems,
            changes=[*self._changes, *self._swaps.values()],
            candidate=self._candidate.comparison if self._candidate else None,
        )
        self._note_conditions(status)
        return status

    def _note_conditions(self, status: LoopStatus) -> None:
        loop = self.loop
        if not loop.last or loop.starting:
            return
        masked = [
            f"{name} {status.masked[name]}"
            for name, who in status.excluded.items()
            if who in ("signal", "controller")
        ]
        conditions = [
            *status.warnings,
            self.report.obstacle(loop),
            status.unconnected and f"not connected: {some(status.unconnected)}",
            masked and f"left out: {some(masked)}",
            status.estimate and status.estimate.alarm,
        ]
        for message in conditions:
            if message and self._repeats.is_news(message, loop.last.snapshot.time_s):
                loop.note("warning", message)

    def close(self) -> None:
        self._state_file.write_learned()
        self._claim.release()
        self._recorder.close()
        self._machine.close()
