"""Starts a worker for each loop, relays commands to it, and shows when it has died."""

import asyncio
import itertools
import multiprocessing
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from ctypes import c_double
from multiprocessing.connection import Connection

from beamhelm.core.commands import Command, Reply, Reset
from beamhelm.core.config.file import Config
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.status import Event, Layout, LoopStatus
from beamhelm.daemon import logs
from beamhelm.daemon.link import Answer, Message, Request, WorkerArgs
from beamhelm.daemon.spawn import enter

EXPIRY_S, ANSWER_S = 10.0, 100.0
"""A command must be taken up within the first of these; loading a model may use the second."""
MOST_WAITING = 32
SILENT_S = 3.0
EXIT_S = 6.0


class WorkerHandle:
    """One worker process, as the supervisor knows it."""

    def __init__(self, name: str, config: Config, death: Event | None = None) -> None:
        loop = config.loops[name]
        self.status = LoopStatus(name=name, kind=loop.kind, period_s=loop.period_s)
        self._events = asyncio.get_running_loop()
        self.layout: asyncio.Future[Layout] = self._events.create_future()
        self.ended = asyncio.Event()
        self._leaving = False
        self._patience_s = SILENT_S + loop.read_timeout_s
        self._silence: asyncio.TimerHandle | None = None
        self._numbers = itertools.count()
        self._waiting: dict[int, asyncio.Future[Reply]] = {}
        # After a fork, Channel Access says it is connected and never updates.
        context = multiprocessing.get_context("spawn")
        self._pipe: Connection[Request, Message]
        self._pipe, theirs = context.Pipe()
        self._heartbeat_s = context.RawValue(c_double)
        self._beat()
        args = WorkerArgs(name, loop, config.service, self._heartbeat_s, death)
        self.process = context.Process(target=enter, args=(theirs, args), name=name)
        self.process.start()
        theirs.close()
        self._sending = asyncio.Lock()
        # A thread, because a worker that freezes in mid-message must not freeze the others' HTTP.
        threading.Thread(target=self._listen, daemon=True).start()

    def _beat(self) -> None:
        self._heartbeat_s.value = time.monotonic()
        if not self.ended.is_set():
            self._events.call_later(0.5, self._beat)

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                self._events.call_soon_threadsafe(self._receive, self._pipe.recv())
        self.process.join()
        self._events.call_soon_threadsafe(self._on_exit)

    def _receive(self, message: Message) -> None:
        if isinstance(message, LoopStatus):
            self.status = message
            if self._silence:
                self._silence.cancel()
            self._silence = self._events.call_later(self._patience_s, self._show_silence)
        elif isinstance(message, Answer):
            if not (answer := self._waiting.pop(message.number)).done():
                answer.set_result(message.reply)
        elif isinstance(message, Layout):
            self.layout.set_result(message)
        else:
            self.layout.set_exception(message)

    def _show_silence(self) -> None:
        if not self.ended.is_set():
            self.status = self.status.model_copy(
                update={"alive": False, "reason": "the worker has stopped reporting"}
            )

    def _on_exit(self) -> None:
        self.ended.set()
        status = self.status
        reason = f"the worker died (exit code {self.process.exitcode}); reset starts a new one"
        if not self.layout.done():
            self.layout.set_exception(
                BeamhelmError(f"loop {status.name}: the worker died while starting")
            )
        elif not self._leaving and not self.layout.exception():
            logs.configure().error(reason, loop=status.name)
        trip = Event(wall_s=time.time(), level="error", message=f"tripped: {reason}")
        self.status = status.model_copy(
            update={
                "mode": "tripped",
                "reason": reason,
                "alive": False,
                "procedure": "",
                "progress": None,
                "trips": status.trips + 1,
                "last_trip": trip,
                "events": [*status.events, trip],
            }
        )
        for answer in self._waiting.values():
            if not answer.done():
                answer.set_result(Reply(ok=False, message=reason))

    async def ask(self, command: Command, origin: str) -> Reply:
        if self.ended.is_set():
            return Reply(ok=False, message=self.status.reason)
        if len(self._waiting) >= MOST_WAITING and command.rule.effect != "stops":
            return Reply(
                ok=False, message=f"{MOST_WAITING} commands are already waiting for this loop"
            )
        request = Request(
            next(self._numbers), command, origin, time.monotonic() + command.rule.expires_s
        )
        answer: asyncio.Future[Reply] = self._events.create_future()
        self._waiting[request.number] = answer
        try:
            async with asyncio.timeout(ANSWER_S if self.status.alive else EXPIRY_S):
                async with self._sending:
                    await asyncio.to_thread(self._pipe.send, request)
                return await answer
        except (TimeoutError, OSError):
            return Reply(ok=False, message="the worker does not answer")

    def terminate(self) -> None:
        self._leaving = True
        self.process.terminate()

    async def stop(self) -> None:
        self.terminate()
        try:
            await asyncio.wait_for(self.ended.wait(), EXIT_S)
        except TimeoutError:
            self.process.kill()
            await self.ended.wait()
        self._pipe.close()


class Supervisor:
    """The `Console` of a running service. Make it inside the event loop."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._workers = {name: WorkerHandle(name, config) for name in config.loops}
        self.layouts: dict[str, Layout] = {}

    async def started(self) -> None:
        """Raises the first loop's error, if any could not be assembled."""
        results = await asyncio.gather(
            *(p.layout for p in self._workers.values()), return_exceptions=True
        )
        for name, result in zip(self._workers, results, strict=True):
            if isinstance(result, BaseException):
                raise result
            self.layouts[name] = result

    @property
    def statuses(self) -> Mapping[str, LoopStatus]:
        return {name: worker.status for name, worker in self._workers.items()}

    async def submit(self, loop: str, command: Command, origin: str) -> Reply:
        if isinstance(command, Reset) and self._workers[loop].ended.is_set():
            return await self._replace(loop, command, origin)
        return await self._workers[loop].ask(command, origin)

    async def _replace(self, loop: str, command: Reset, origin: str) -> Reply:
        worker = self._workers[loop] = WorkerHandle(
            loop, self._config, self._workers[loop].status.last_trip
        )
        try:
            layout = await asyncio.shield(worker.layout)
        except BeamhelmError as error:
            return Reply(ok=False, message=str(error))
        if layout != self.layouts[loop]:
            await worker.stop()
            return Reply(
                ok=False, message="the loop's devices have changed on disk; restart the service"
            )
        await worker.ask(command, origin)
        return Reply(message="a new worker is running, in shadow")

    def terminate(self) -> None:
        """Ends the writing now, rather than once HTTP has shut down."""
        for worker in self._workers.values():
            worker.terminate()

    async def stop(self) -> None:
        await asyncio.gather(*(worker.stop() for worker in self._workers.values()))
