"""A loop's process: ticks on its deadlines, and takes commands in between."""

import gc
import math
import select
import signal
import time
from multiprocessing.connection import Connection

from beamhelm.core.commands import Reply
from beamhelm.core.errors import BeamhelmError, user_errors
from beamhelm.daemon.jobs import Job
from beamhelm.daemon.link import TOO_LATE, Link, Message, NumberedReply, Request, WorkerArgs
from beamhelm.daemon.report import layout_of
from beamhelm.daemon.runtime import LoopRuntime

STATUS_S = 0.09
WAKE_S = 0.25
PATIENCE_S = 4.0
"""How long a command may wait for PVs to connect and for other clients to fall quiet."""
RETRY_S = 0.2
"""Arming is judged on a read made after the request, so a slow loop then ticks this often."""
UNHEARD_S = 5.5
"""A loop trips when a stop could have been waiting this long for the supervisor."""
SHUTDOWN_S = 3.0
"""How long a shutdown waits for a dither or a measurement's kick to be taken out."""
CHANGE_S = 0.07
"""On a large ring a change can take this long. With less time left, it waits for the tick."""
MOST_JOBS = 4
FROZEN_S = 3.0
"""After a gap this long, the sender of a slow command may have been told that it failed."""
SUPERSEDED = "a later command came first"


def work(pipe: "Connection[Message, Request]", args: WorkerArgs) -> None:
    link = Link(pipe)
    try:
        with user_errors():
            runtime = LoopRuntime(
                args.name, args.config, args.service, link.send, args.death, args.boards
            )
    except BeamhelmError as error:
        link.send(error)
        link.close(timeout_s=1)
        return
    try:
        worker = _Worker(runtime, link, args)
        link.send(layout_of(args.config.kind, runtime.loop.parts))
        # Without this, a full collection walks every module's objects in the middle of a tick.
        gc.freeze()
        worker.run()
    except (EOFError, ConnectionError):
        pass  # The supervisor is gone, so no one could stop us: write no more.
    finally:
        runtime.close()
        link.close(timeout_s=1)


class _Worker:
    def __init__(
        self, runtime: LoopRuntime, link: Link[Message, Request], args: WorkerArgs
    ) -> None:
        self._runtime, self._link, self._args = runtime, link, args
        self._period_s = args.config.period_s
        # The pipe's own `poll` builds a selector on every call.
        self._requests = select.poll()
        self._requests.register(link.pipe, select.POLLIN)
        self._deadline_s = time.monotonic()
        self._reported_s = self._ticked_s = self._advanced_s = self._heard_s = -math.inf
        self._waiting: list[tuple[Request, float]] = []
        """Commands to try again after the next tick, each with the end of its patience."""
        self._jobs: list[tuple[Request, Job]] = []
        self._held: Request | None = None
        self._queued: list[Request] = []
        """Commands that must not overtake a job, or each other."""
        self._stops_taken = 0
        self._exit_by_s: float | None = None
        """Set once the worker has been told to shut down."""
        signal.signal(signal.SIGTERM, self._on_sigterm)

    def _on_sigterm(self, *_: object) -> None:
        self._exit_by_s = self._exit_by_s or time.monotonic() + SHUTDOWN_S

    def run(self) -> None:
        self._tick()
        while True:
            due_s = self._deadline_s
            if self._waiting or self._exit_by_s:
                due_s = min(due_s, self._ticked_s + RETRY_S)
            self._wait_for_request(due_s)
            if self._exit_by_s and (
                self._runtime.wind_down() or time.monotonic() > self._exit_by_s
            ):
                return
            self._trip_if_unheard()
            if time.monotonic() >= due_s and not self._request_goes_first():
                self._tick()
                self._advance_a_job()
            elif due_s - time.monotonic() > WAKE_S:
                self._advance_a_job()
            if held := self._held:
                self._held = None
                self._take(held)
            if time.monotonic() > self._reported_s + 1:
                self._report()

    def _wait_for_request(self, due_s: float) -> None:
        wait_s = due_s - time.monotonic()
        # poll() rounds up to a millisecond, so the last one is slept.
        poll_s = WAKE_S if self._stop_is_pending() else min(max(wait_s - 0.001, 0), WAKE_S)
        if self._requests.poll(1e3 * poll_s):
            request = self._link.pipe.recv()
            if not self._would_delay_tick(request, due_s):
                self._take(request)
                return
            self._held = request
        if self._held or wait_s < WAKE_S:
            time.sleep(max(due_s - time.monotonic(), 0))

    def _would_delay_tick(self, request: Request, due_s: float) -> bool:
        slow = request.command.rule.effect == "changes" and self._runtime.loop.task.writes
        return slow and 0 < due_s - time.monotonic() < CHANGE_S

    def _stop_is_pending(self) -> bool:
        return self._args.stops_sent.value > self._stops_taken and self._runtime.loop.task.writes

    def _request_goes_first(self) -> bool:
        """Nothing is written while a stop is on its way. Other commands cannot end the ticking."""
        if self._stop_is_pending():
            return True
        if self._held:
            return False
        return bool(self._requests.poll(0)) and time.monotonic() < self._deadline_s + self._period_s

    def _trip_if_unheard(self) -> None:
        heard_s = max(self._args.heard_until_s.value, self._heard_s)
        if self._runtime.loop.task.writes and time.monotonic() - heard_s > UNHEARD_S:
            self._runtime.trip(
                "the supervisor has stopped listening, so no one could stop this loop"
            )
            self._report()

    def _tick(self) -> None:
        runtime = self._runtime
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
        if effect == "stops":
            self._stops_taken += 1
            for arming in [one for one in self._queued if one.command.rule.effect == "writes"]:
                self._queued.remove(arming)
                self._refuse(arming, SUPERSEDED)
        if effect in ("changes", "writes") and (self._queued or self._a_job_goes_first()):
            self._queued.append(request)
        else:
            self._begin(request)

    def _a_job_goes_first(self) -> bool:
        return any(job.in_order for _, job in self._jobs)

    def _begin(self, request: Request) -> None:
        effect = request.command.rule.effect
        if self._is_late(request):
            self._refuse(request, TOO_LATE)
            return
        if effect == "writes":
            self._heard_s = max(self._heard_s, request.sent_s)
        if effect in ("writes", "stops"):
            for earlier, _ in self._waiting:
                self._refuse(earlier, SUPERSEDED)
            self._waiting = []
        # Waiting brings extra ticks, which a loop that writes must not get.
        patient = not self._runtime.loop.task.writes
        if (patient and effect == "writes") or not self._carry_out(request, patient):
            self._waiting.append((request, time.monotonic() + PATIENCE_S))

    def _is_late(self, request: Request) -> bool:
        expired = self._exit_by_s is not None or time.monotonic() > request.expires_s
        return expired and request.command.rule.effect != "stops"

    def _carry_out(self, request: Request, patient: bool) -> bool:
        """False if the request is to be tried again."""
        if self._is_late(request):
            self._refuse(request, TOO_LATE)
            return True
        result = self._runtime.command(request.command, request.origin, patient)
        if isinstance(result, Reply):
            self._answer(request, result)
        elif result and len(self._jobs) >= MOST_JOBS:
            self._refuse(request, f"{MOST_JOBS} other commands are still reading or writing files")
        elif result:
            self._jobs.append((request, result))
        return result is not None

    def _advance_a_job(self) -> None:
        """Advances one slow command. It is called just after a tick, when there is most time."""
        now_s = time.monotonic()
        frozen, self._advanced_s = now_s - self._advanced_s > FROZEN_S, now_s
        for request, job in list(self._jobs):
            if self._exit_by_s or (frozen and self._is_late(request)):
                job.abandon()
                self._jobs.remove((request, job))
                self._refuse(request, TOO_LATE)
        if self._queued and not self._a_job_goes_first():
            self._begin(self._queued.pop(0))
            return
        for request, job in self._jobs:
            if job.due:
                if reply := self._runtime.advance(job):
                    self._jobs.remove((request, job))
                    self._answer(request, reply)
                return

    def _refuse(self, request: Request, reason: str) -> None:
        reply = Reply(ok=False, message=reason)
        self._runtime.conclude(request.command, request.origin, reply)
        self._answer(request, reply)

    def _answer(self, request: Request, reply: Reply) -> None:
        # A client that has its answer must find the change in the status.
        if request.command.rule.effect != "reads":
            self._report()
        self._link.send(NumberedReply(request.number, reply))

    def _report(self) -> None:
        self._reported_s = time.monotonic()
        self._link.send(self._runtime.status())
