"""One loop with all that surrounds it in service: PVs, recorder, memo, claim and log."""

import time
from datetime import UTC, datetime

import numpy as np

from beamhelm.core import commands
from beamhelm.core.commands import Command, Reply, arms
from beamhelm.core.config.file import AnyLoop
from beamhelm.core.config.service import ServiceConfig
from beamhelm.core.errors import (
    BeamhelmError,
    NotYetError,
    RefusedError,
    UnconfirmedError,
    user_errors,
)
from beamhelm.core.status import Change, Event, LoopStatus, Outcome
from beamhelm.daemon import logs
from beamhelm.daemon.candidate import Candidate
from beamhelm.daemon.claim import Claim
from beamhelm.daemon.report import Report
from beamhelm.daemon.state_file import StateFile
from beamhelm.engine.guard.stop import some
from beamhelm.engine.loop import Loop
from beamhelm.epics.machine import EpicsMachine
from beamhelm.loops.sources import Sources, reconfigured
from beamhelm.store.flight.recorder import Recorder
from beamhelm.store.response import write_response


class LoopRuntime:
    def __init__(self, name: str, config: AnyLoop, service: ServiceConfig) -> None:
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
        self.loop = Loop(parts, config, self._machine, self._recorder, [self.report])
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
        if self.loop.measured is not None:
            self._store_measurement()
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
        if not isinstance(command, commands.ShowPictures | commands.Preview):
            result = reply.message if reply.ok else f"refused: {reply.message}"
            self.loop.note("info" if reply.ok else "warning", f"{command}: {result}", origin)
            if reply.ok:
                self._recorder.checkpoint()
                self._changes = self.loop.overrides.differences()
                self._state_file.write()
            self._settle()
        return reply

    def _apply(self, command: Command, origin: str) -> Reply:
        if isinstance(command, commands.Load):
            return Reply(message=self._load(command, origin))
        if arms(command) and self.loop.mode != "tripped":
            if self._recorder.problem:
                raise RefusedError(self._recorder.problem)
            wiring, on = self.loop.parts.wiring, self.loop.overrides.actuators_on
            written = [wiring.actuators[i].channel for i in np.flatnonzero(on)]
            self._claim.take([*written, *wiring.outputs.values()], self.loop.guard.channels)
        return self.loop.command(command, origin)

    def _load(self, command: commands.Load, origin: str) -> str:
        """The old controller stays unless the new one assembles, fits and can propose."""
        named = command.controller, command.response, command.model
        if command.candidate and not any(named):
            self._candidate = None
            return "the comparison has ended"
        if self.loop.procedure:
            raise RefusedError(f"{self.loop.procedure.name} is still running")
        if command.model and not command.model.is_dir():
            raise RefusedError(f"{command.model}: not a model bundle: no such folder")
        sources = Sources(self._sources.name, reconfigured(self._sources.config, *named))
        old, new = self._sources.parts, sources.parts
        if (old.wiring, old.quantities, old.places) != (new.wiring, new.quantities, new.places):
            raise RefusedError(
                "the devices or published quantities would change, which needs a restart"
            )
        label = ", ".join(str(one) for one in named if one) or "the same files, read again"
        if command.candidate:
            self._candidate = Candidate(label, new.policy)
            return f"comparing with {label} ({new.model_hash})"
        self._sources = sources
        self.loop.swap(new)
        self._list_swaps(origin, command.why)
        return f"using {label} ({new.model_hash}) until the service restarts"

    def _list_swaps(self, origin: str, why: str) -> None:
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
                    why=why,
                )

    def _store_measurement(self) -> None:
        loop, path = self.loop, self._folder / f"response-{datetime.now(UTC):%Y%m%d-%H%M%S}.csv"
        measured, loop.measured = loop.measured, None
        if measured is None or loop.parts.response is None or loop.procedure is None:
            return
        gaps, wiring = np.isnan(measured), loop.parts.wiring
        message = f"every corrector is back; the matrix is in {path}"
        if gaps.any():
            on = loop.overrides.actuators_on
            names = [wiring.sensors[i].name for i in np.flatnonzero(gaps[:, on].any(axis=1))]
            names += [wiring.actuators[i].name for i in np.flatnonzero(gaps.all(axis=0))]
            message += f"; not measured, and copied from the present matrix: {some(names)}"
        try:
            write_response(path, wiring, np.where(gaps, loop.parts.response, measured))
            loop.procedure.outcome = Outcome(ok=True, message=message, path=str(path))
        except OSError as error:
            loop.procedure.outcome = Outcome(
                ok=False, message=f"cannot write {path}: {error.strerror}"
            )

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
        if loop.events:
            self._recorder.note(loop.events)
            self.report.events.extend(loop.events)
            while loop.events:
                event = loop.events.popleft()
                getattr(self._log, event.level)(event.message, origin=event.origin)

    def status(self) -> LoopStatus:
        loop = self.loop
        problems = [
            problem for problem in (self._recorder.problem, self._state_file.problem) if problem
        ]
        if loop.task.writes and loop.task.travel:
            problems += loop.guard.limits.warnings(
                loop.guard.supplies.expected, loop.overrides.actuators_on
            )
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
        masked = [f"{name} {why}" for name, why in status.masked.items() if why != "masked"]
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
        self._claim.release()
        self._recorder.close()
        self._machine.close()
