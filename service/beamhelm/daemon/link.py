"""The messages between the supervisor and a worker, and the worker's end of their pipe."""

import threading
from collections import deque
from ctypes import c_double
from dataclasses import dataclass
from multiprocessing.connection import Connection

from beamhelm.core.commands import Command, Reply
from beamhelm.core.config.loop import LoopConfig
from beamhelm.core.config.service import ServiceConfig
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.status import Event, Layout, LoopStatus


@dataclass(frozen=True)
class WorkerArgs:
    """What a worker is started with."""

    name: str
    config: LoopConfig
    service: ServiceConfig
    heartbeat_s: c_double
    """Shared memory: the monotonic time at which the supervisor last showed life."""
    death: Event | None
    """The trip that was the end of the worker before."""


@dataclass(frozen=True)
class Request:
    number: int
    command: Command
    origin: str
    expires_s: float
    """On the monotonic clock, which all processes of a host share."""


@dataclass(frozen=True)
class Answer:
    number: int
    reply: Reply


Message = Layout | LoopStatus | Answer | BeamhelmError


class Link:
    """Sends from a thread, so that a slow supervisor never delays a tick."""

    def __init__(self, pipe: "Connection[Message, Request]") -> None:
        self.pipe = pipe
        self._queue: deque[Message] = deque()
        self._changed = threading.Condition()
        self._sending = False
        threading.Thread(target=self._pump, daemon=True).start()

    def send(self, message: Message) -> None:
        """A status replaces one that is still waiting. Nothing else is dropped."""
        with self._changed:
            if self._queue and all(isinstance(m, LoopStatus) for m in (message, self._queue[-1])):
                self._queue.pop()
            self._queue.append(message)
            self._changed.notify_all()

    def drain(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._queue and not self._sending, timeout=1)

    def _pump(self) -> None:
        while True:
            with self._changed:
                self._sending = False
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._queue)
                message, self._sending = self._queue.popleft(), True
            try:
                self.pipe.send(message)
            except OSError:
                return
