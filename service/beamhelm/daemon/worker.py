"""A loop's process: ticks on its deadlines, and takes commands in between."""

import gc
import math
import signal
import time
from multiprocessing.connection import Connection

from beamhelm.core import commands
from beamhelm.core.commands import Reply
from beamhelm.core.errors import BeamhelmError, user_errors
from beamhelm.daemon.link import Answer, Link, Message, Request, WorkerArgs
from beamhelm.daemon.report import layout_of
from beamhelm.daemon.runtime import LoopRuntime

STATUS_S = 0.09
PATIENCE_S = 4.0
"""How long a command may wait for PVs to connect and for other clients to fall quiet."""
STALLED_S = 5.0
PARTING_S = 3.0
"""How long a shutdown waits for a dither or a measurement's kick to be taken out."""


def work(pipe: "Connection[Message, Request]", args: WorkerArgs) -> None:
    link = Link(pipe)
    try:
        with user_errors():
            runtime = LoopRuntime(args.name, args.config, args.service)
        if args.death:
            runtime.inherit(args.death)
    except BeamhelmError as error:
        link.send(error)
        link.drain()
        return
    try:
        link.send(layout_of(args.config.kind, runtime.loop.parts))
        # Without this, a full collection walks every module's objects in the middle of a tick.
        gc.freeze()
        _Worker(runtime, link, args).run()
    except (EOFError, ConnectionError):
        pass  # The supervisor is gone, so no one could stop us: write no more.
    finally:
        runtime.close()


class _Worker:
    def __init__(self, runtime: LoopRuntime, link: Link, args: WorkerArgs) -> None:
        self._runtime, self._link, self._period_s = runtime, link, args.config.period_s
        self._heartbeat_s = args.heartbeat_s
        self._deadline_s = time.monotonic()
        self._reported_s = self._ticked_s = -math.inf
        self._waiting: list[tuple[Request, float]] = []
        """Commands to try again after the next tick, each with the end of its patience."""
        self._leave_s = math.inf
        self._told_to_stop = False
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_told_to_stop", True))

    def run(self) -> None:
        while not self._finished():
            # Arming is judged on a read made after the request, even between slow ticks.
            due_s = (
                min(self._deadline_s, self._ticked_s + 0.2) if self._waiting else self._deadline_s
            )
            wait_s = due_s - time.monotonic()
            # poll() rounds up to a millisecond, so the last one is slept.
            if self._link.pipe.poll(min(max(wait_s - 0.001, 0), 0.25)):
                self._take(self._link.pipe.recv())
            elif wait_s < 0.25:
                time.sleep(max(due_s - time.monotonic(), 0))
            if time.monotonic() >= due_s and not self._urgent():
                self._tick()
            elif time.monotonic() > self._reported_s + 1:
                self._report()

    def _urgent(self) -> bool:
        """A waiting command goes before the next write, but a stream of them cannot end ticking."""
        return self._link.pipe.poll() and time.monotonic() < self._deadline_s + self._period_s

    def _finished(self) -> bool:
        if self._told_to_stop and math.isinf(self._leave_s):
            self._leave_s = time.monotonic() + PARTING_S
            procedure = self._runtime.loop.procedure
            if self._runtime.loop.task.writes and not (procedure and procedure.name == "return"):
                self._runtime.command(commands.SetMode(mode="off"), "the service's shutdown")
        return (
            self._told_to_stop
            and not math.isinf(self._leave_s)
            and (not self._runtime.loop.procedure or time.monotonic() > self._leave_s)
        )

    def _tick(self) -> None:
        runtime = self._runtime
        if runtime.loop.task.writes and time.monotonic() - self._heartbeat_s.value > STALLED_S:
            runtime.trip("the supervisor has stopped listening, so no one could stop this loop")
        before = runtime.loop.mode, runtime.loop.procedure
        runtime.tick()
        now_s = self._ticked_s = time.monotonic()
        if now_s >= self._deadline_s:
            missed = int((now_s - self._deadline_s) / self._period_s)
            runtime.report.missed_deadlines += missed
            self._deadline_s += (missed + 1) * self._period_s
        self._waiting = [
            (request, until_s)
            for request, until_s in self._waiting
            if not self._carry_out(request, now_s < until_s and not runtime.loop.task.writes)
        ]
        changed = before != (runtime.loop.mode, runtime.loop.procedure)
        if changed or now_s >= self._reported_s + STATUS_S:
            self._report()

    def _take(self, request: Request) -> None:
        effect = request.command.rule.effect
        if effect in ("writes", "stops"):
            for earlier, _ in self._waiting:
                self._answer(earlier, Reply(ok=False, message="a later command came first"))
            self._waiting = []
        # Waiting brings extra ticks, which a loop that writes must not get.
        patient = not self._runtime.loop.task.writes
        if (patient and effect == "writes") or not self._carry_out(request, patient):
            self._waiting.append((request, time.monotonic() + PATIENCE_S))

    def _carry_out(self, request: Request, patient: bool) -> bool:
        late = self._told_to_stop or time.monotonic() > request.expires_s
        if late and request.command.rule.effect != "stops":
            self._answer(
                request, Reply(ok=False, message="the command came too late, and was dropped")
            )
        elif reply := self._runtime.command(request.command, request.origin, patient):
            if not isinstance(request.command, commands.ShowPictures):
                self._report()
            self._answer(request, reply)
        else:
            return False
        return True

    def _answer(self, request: Request, reply: Reply) -> None:
        self._link.send(Answer(request.number, reply))

    def _report(self) -> None:
        self._reported_s = time.monotonic()
        self._link.send(self._runtime.status())
