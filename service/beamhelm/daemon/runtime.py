"""One loop with all that surrounds it in service: PVs, recorder, saved state, claim and log."""

import time
from collections.abc import Callable, Mapping
from functools import partial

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
from beamhelm.core.protocols import Machine
from beamhelm.core.status import Event, LoopStatus, Outcome
from beamhelm.daemon import logs
from beamhelm.daemon.alarms import Alarms
from beamhelm.daemon.board import Board
from beamhelm.daemon.claim import Claim
from beamhelm.daemon.jobs import Job, checked, completed, unexpected
from beamhelm.daemon.loader import Loader
from beamhelm.daemon.presets import Presets
from beamhelm.daemon.report import Report
from beamhelm.daemon.resume import resume_sources
from beamhelm.daemon.state_file import StateFile
from beamhelm.engine.fed_machine import FedMachine
from beamhelm.engine.loop import Loop
from beamhelm.engine.procedures import ReturnRamp
from beamhelm.epics.machine import EpicsMachine
from beamhelm.store.flight.recorder import Recorder
from beamhelm.store.saved_state import read_saved_state

SHUTDOWN = "the service's shutdown"


class LoopRuntime:
    def __init__(
        self,
        name: str,
        config: LoopConfig,
        service: ServiceConfig,
        on_event: Callable[[Event], None],
        death: Event | None,
        boards: Mapping[str, Board],
    ) -> None:
        """`death` is the trip that ended the previous worker, which could not record it."""
        self._log = logs.configure().bind(loop=name)
        self._name, self._on_event = name, on_event
        self._folder = service.state_dir / name
        saved = read_saved_state(self._folder / "memo.json")
        sources, loaded, news = resume_sources(name, config, self._folder, saved)
        self.report = Report()
        wiring, self._board = sources.parts.wiring, boards.get(name)
        self._machine = EpicsMachine(wiring.direct, config.read_timeout_s)
        machine: Machine = self._machine
        if wiring.upstream:
            machine = FedMachine(wiring, machine, boards[wiring.upstream.loop].latest)
        self._recorder = Recorder(
            service.recording_dir(name),
            1e6 * service.recording_mb,
            lambda: self._loader.sources.checkpoint(self.loop),
            all_frames=service.record_frames == "all",
        )
        self.loop = Loop(
            sources.parts, config, machine, self._recorder, [self.report], self._take_claim
        )
        self._loader: Loader = Loader(self.loop, self._folder, sources, loaded)
        self._presets = Presets(self.loop, self._folder / "presets", self._loader)
        self._alarms = Alarms(self.loop, saved.crash)
        self._state_file = StateFile(self._folder, saved, self.loop, self._loader, self._alarms)
        self._last_trip = self.loop.last_trip
        self._claim, self._repeats = Claim(), logs.Repeats()
        self._changes = self.loop.overrides.differences()
        self._recorder.maintain(time.monotonic())
        if news:
            self.loop.note("warning", news)
        if death:
            self.loop.last_trip = death
            self._recorder.note([death])
            self.report.events.append(death)
        elif saved.closed:
            self._alarms.note_crash()
            self._recorder.keep()
        self._state_file.write()
        self._pass_on()

    def tick(self) -> None:
        tick = self.loop.tick()
        if self._board and (news := self.loop.parts.bulletin) and (bulletin := news(tick)):
            self._board.post(bulletin)
        self._alarms.observe()
        self._loader.compare_candidate(tick)
        if self.loop.completed:
            self._keep_result()
        self._pass_on()
        self._recorder.maintain(tick.snapshot.time_s)

    def trip(self, reason: str) -> None:
        self.loop.trip(reason)
        self._recorder.checkpoint()
        self._pass_on()

    def wind_down(self) -> bool:
        """Stops the loop for a shutdown. False while a kick or dither is still being taken out."""
        loop = self.loop
        if loop.task.writes and not (
            loop.procedure and isinstance(loop.procedure.policy, ReturnRamp)
        ):
            self.command(commands.SetMode(mode="off"), SHUTDOWN)
        return not loop.task.writes

    def command(self, command: Command, origin: str, patient: bool = False) -> Reply | Job | None:
        """Carries out a command, or returns the job that will.

        With `patient`, None means that the command should be tried again after a tick.
        """
        try:
            with user_errors():
                result = self._apply(command, origin)
        except BeamhelmError as error:
            if patient and isinstance(error, NotYetError):
                self._pass_on()
                return None
            result = _refusal(error)
        except Exception as error:
            result = self._failure(command, error)
        if isinstance(result, Reply):
            self.conclude(command, origin, result)
        return result

    def advance(self, job: Job) -> Reply | None:
        try:
            with user_errors():
                # The loop may have changed its mode, or begun a procedure, in the meantime.
                self.loop.admit(job.command)
                result = job.advance()
        except BeamhelmError as error:
            job.abandon()
            result = _refusal(error)
        except Exception as error:
            result = self._failure(job.command, error)
        if isinstance(result, Job):
            return None
        self.conclude(job.command, job.origin, result)
        return result

    def _failure(self, command: Command, error: Exception) -> Reply:
        """A bug, perhaps a plug-in's, need not end the feedback. It must not defeat a stop."""
        message = str(unexpected(error))
        if command.rule.effect in ("stops", "writes") and self.loop.task.writes:
            self.trip(f"{command.action}: {message}")
        return Reply(ok=False, message=message)

    def _apply(self, command: Command, origin: str) -> Reply | Job:
        kind = self.loop.config.kind
        if command.action not in command_table(kind):
            raise RefusedError(f"a loop of kind {kind} has no command {command.action!r}")
        self.loop.admit(command)
        has_room = isinstance(command, commands.Restore) and self._recorder.has_reserve
        if command.rule.effect == "writes" and self._recorder.problem and not has_room:
            raise RefusedError(self._recorder.problem)
        if isinstance(command, commands.Load):
            return Job(self._loader.load(command, origin), command, origin)
        if isinstance(command, commands.Revert) and self._loader.undoes(command):
            return Job(self._loader.revert(command, origin), command, origin)
        if isinstance(command, commands.Preset):
            return Job(self._presets.carry_out(command, origin), command, origin)
        answer = self.loop.handle(command, origin)
        if isinstance(answer, Reply):
            return answer
        return Job(completed(answer), command, origin, in_order=True)

    def conclude(self, command: Command, origin: str, reply: Reply) -> None:
        """Puts a command and its answer on record, and saves what it has changed."""
        only_asked = getattr(command, "ask", False) and not reply.ok
        if command.rule.effect != "reads" and not only_asked:
            result = reply.message if reply.ok else f"refused: {reply.message}"
            self.loop.note(
                "info" if reply.ok else "warning", f"{command}: {result}", origin, command.by
            )
            if reply.ok:
                if isinstance(command, commands.SetMode) and origin != SHUTDOWN:
                    self._alarms.crash = None
                if self.loop.mode == "closed":
                    self._loader.clear_warning()
                self._state_file.hand_over_files()
                self._recorder.checkpoint()
                self._changes = self.loop.overrides.differences()
                self._state_file.write()
                self._state_file.write_learned()
        self._pass_on()

    def _take_claim(self, channels: list[str]) -> None:
        self._claim.take(channels, self.loop.guard.channels)

    def _keep_result(self) -> None:
        loop = self.loop
        procedure, loop.completed = loop.completed, None
        assert procedure is not None
        try:
            outcome = checked(partial(procedure.conclude, loop, self._folder))
        except BeamhelmError as error:
            outcome = Outcome(ok=False, message=f"{procedure.name} has no result: {error}")
        if outcome:
            if loop.procedure:
                loop.procedure.outcome = outcome
            else:
                loop.outcome = outcome
                loop.note("info" if outcome.ok else "warning", outcome.message)
        self._recorder.checkpoint()
        # Its result may have changed the target.
        self._state_file.write()

    def _pass_on(self) -> None:
        """Hands the trips and events of a tick or a command to the disk, log and supervisor."""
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
                self._on_event(event)

    def status(self) -> LoopStatus:
        loop, loader = self.loop, self._loader
        warnings = [self._recorder.problem, self._state_file.problem, loader.loaded.warning]
        warnings += loop.warnings()
        if loop.last:
            failed = loop.last.snapshot.puts_failed
            warnings += [f"the put to {pv} failed: {why}" for pv, why in failed.items()]
        alarm_cause, alarm = self._alarms.current()
        status = self.report.status(
            self._name,
            loop,
            [warning for warning in warnings if warning],
            alarm=alarm,
            alarm_cause=alarm_cause,
            changes=[*self._changes, *loader.changes()],
            preset=loader.loaded.preset.value if loader.loaded.preset else "",
            candidate=loader.candidate.comparison if loader.candidate else None,
        )
        if loop.last and not loop.starting:
            for message in self.report.conditions(loop, status):
                if self._repeats.is_news(message, loop.last.snapshot.time_s):
                    loop.note("warning", message)
        return status

    def close(self) -> None:
        self._pass_on()
        if self._state_file.problem:
            self._state_file.write()
        self._state_file.write_learned()
        self._claim.release()
        self._recorder.close()
        self._machine.close()


def _refusal(error: BeamhelmError) -> Reply:
    unconfirmed = isinstance(error, UnconfirmedError)
    return Reply(ok=False, message=str(error), needs_confirmation=unconfirmed)
