"""One worker process, as the supervisor knows it."""

import asyncio
import itertools
import multiprocessing
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from ctypes import c_double, c_uint64
from multiprocessing.connection import Connection
from typing import Literal

from beamhelm.core.commands import Command, Reply, Reset
from beamhelm.core.config.file import Config
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.status import Event, Layout, LoopStatus, Observer
from beamhelm.daemon import logs
from beamhelm.daemon.board import Board
from beamhelm.daemon.link import Link, Message, NumberedReply, Request, WorkerArgs
from beamhelm.daemon.spawn import enter

MOST_WAITING = 32
WATCH_S = 0.25
SILENT_S = 3.0
"""A worker that reports nothing for this long, besides the time for a read, counts as hung."""
START_S = 60.0
"""The same limit while the worker starts."""
EXIT_S = 6.0
HUNG = "the worker has stopped reporting, and the loop is not running; reset starts a new one"


class WorkerHandle:
    def __init__(
        self,
        name: str,
        config: Config,
        heard_until_s: c_double,
        observers: Sequence[Observer],
        boards: Mapping[str, Board],
        death: Event | None = None,
    ) -> None:
        loop = config.loops[name]
        self.status = LoopStatus(name=name, kind=loop.kind, period_s=loop.period_s)
        self.death: Event | None = None
        """The trip that says so, once the worker has died or has been killed for hanging."""
        self._observers, self._events = observers, asyncio.get_running_loop()
        self.layout: asyncio.Future[Layout] = self._events.create_future()
        self._ended = asyncio.Event()
        self._leaving = False
        self._patience_s, self._patience_left_s = SILENT_S + loop.read_timeout_s, START_S
        self._numbers = itertools.count()
        self._waiting: dict[int, asyncio.Future[Reply]] = {}
        # After a fork, Channel Access says it is connected and never updates.
        context = multiprocessing.get_context("spawn")
        ours: Connection[Request, Message]
        ours, theirs = context.Pipe()
        self._link = Link(ours)
        self._stops_sent = context.RawValue(c_uint64)
        args = WorkerArgs(
            name, loop, config.service, heard_until_s, self._stops_sent, death, boards
        )
        self._process = context.Process(target=enter, args=(theirs, args), name=name)
        self._process.start()
        theirs.close()
        # A thread, because a worker that freezes in mid-message must not freeze the others' HTTP.
        threading.Thread(target=self._listen, daemon=True).start()
        self._watch()

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                self._events.call_soon_threadsafe(self._receive, self._link.pipe.recv())
        self._process.join()
        self._events.call_soon_threadsafe(self._on_exit)

    def _receive(self, message: Message) -> None:
        if isinstance(message, Event):
            for observer in self._observers:
                observer.on_event(self.status.name, message)
        elif self.death:
            return
        elif isinstance(message, LoopStatus):
            if self.status.alarm_cause == "hung" and self.status.ticks:
                self._note("info", "the worker reports again")
            self._patience_left_s = self._patience_s
            message.warnings += filter(None, (o.warning(message.name) for o in self._observers))
            self._show(message)
        elif isinstance(message, NumberedReply):
            self._waiting.pop(message.number).set_result(message.reply)
        elif isinstance(message, Layout):
            self.layout.set_result(message)
        else:
            self.layout.set_exception(message)

    def _show(self, status: LoopStatus) -> None:
        self.status = status
        for observer in self._observers:
            observer.on_status(status)

    def _note(self, level: Literal["info", "error"], message: str) -> Event:
        event = Event(wall_s=time.time(), level=level, message=message)
        getattr(logs.configure(), level)(message, loop=self.status.name)
        self._receive(event)
        return event

    def _watch(self) -> None:
        """Looks for a hung worker. It counts calls, not seconds, in case the supervisor was
        frozen."""
        if self.death or self._leaving:
            return
        self._patience_left_s -= WATCH_S
        if self._patience_left_s < 0 and self.status.alive:
            events = [*self.status.events, self._note("error", HUNG)]
            hung = {"alive": False, "reason": HUNG, "alarm_cause": "hung", "alarm": HUNG}
            self._show(self.status.model_copy(update=hung | {"events": events}))
        self._events.call_later(WATCH_S, self._watch)

    def _on_exit(self) -> None:
        self._ended.set()
        self._link.close()
        self._link.pipe.close()
        if not self.death:
            self._bury(f"the worker died (exit code {self._process.exitcode})")

    def kill(self) -> None:
        """Kills the worker. It then runs no further, even if a blocked disk keeps it from
        exiting."""
        self._process.kill()
        self._bury("the worker hung and was ended")

    def _bury(self, cause: str) -> None:
        status = self.status
        cause += " with the loop closed" if status.mode == "closed" else ""
        if not self.layout.done():
            self.layout.set_exception(BeamhelmError(f"loop {status.name}: {cause} while starting"))
        if error := self.layout.exception():
            cause = f"the worker cannot start: {error}"
        reason = f"{cause}; reset starts a new one"
        self.death = Event(wall_s=time.time(), level="error", message=f"tripped: {cause}")
        tripped = {
            "mode": "tripped",
            "reason": "the service is shutting down" if self._leaving else reason,
            "alive": False,
            "alarm_cause": "",
            "alarm": "",
            "procedure": "",
            "progress": None,
            "trips": status.trips + 1,
            "last_trip": self.death,
            "events": [*status.events, self.death],
        }
        self.status = status.model_copy(update=tripped)
        # Whoever started the worker reports a failed start.
        if not (self._leaving or error):
            self._note("error", self.death.message)
            self._show(self.status)
        while self._waiting:
            self._waiting.popitem()[1].set_result(Reply(ok=False, message=self.status.reason))

    async def ask(self, command: Command, origin: str, sent_s: float) -> Reply:
        stops = command.rule.effect == "stops"
        if self.death or not (self.status.alive or stops):
            return Reply(ok=False, message=self.status.reason)
        if len(self._waiting) >= MOST_WAITING and not (stops or isinstance(command, Reset)):
            return Reply(ok=False, message=f"{MOST_WAITING} commands are already waiting")
        request = Request(next(self._numbers), command, origin, sent_s)
        answer: asyncio.Future[Reply] = self._events.create_future()
        self._waiting[request.number] = answer
        self._stops_sent.value += stops
        self._link.send(request)
        while not (await asyncio.wait([answer], timeout=WATCH_S))[0]:
            if self.status.alive:
                continue
            if stops:
                return Reply(ok=False, message=f"{HUNG}. If it goes on, it takes this stop first")
            # Until it expires, the worker may still go on and carry it out.
            if isinstance(command, Reset) or time.monotonic() > request.expires_s:
                return Reply(ok=False, message=HUNG)
        return answer.result()

    def terminate(self) -> None:
        self._leaving = True
        self._process.terminate()

    async def stop(self) -> None:
        self.terminate()
        try:
            await asyncio.wait_for(self._ended.wait(), EXIT_S)
        except TimeoutError:
            self._process.kill()
            await self._ended.wait()
