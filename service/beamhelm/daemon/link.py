"""The messages between the supervisor and a worker, and the worker's end of their pipe."""

import threading
import time
from collections import deque
from dataclasses import dataclass
from multiprocessing.connection import Connection

from beamhelm.core.commands import Command, Reply
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.status import Layout, LoopStatus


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
        self._sending_s: float | None = None
        threading.Thread(target=self._pump, daemon=True).start()

    def send(self, message: Message) -> None:
        """A status replaces one that is still waiting. Nothing else is dropped."""
        with self._changed:
            if self._queue and all(isinstance(m, LoopStatus) for m in (message, self._queue[-1])):
                self._queue.pop()
            self._queue.append(message)
            self._changed.notify_all()

    @property
    def stalled_s(self) -> float:
        """How long the supervisor has been taking nothing from us."""
        began_s = self._sending_s
        return 0.0 if began_s is None else time.monotonic() - began_s

    def drain(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._queue and self._sending_s is None, timeout=1)

    def _pump(self) -> None:
        while True:
            with self._changed:
                self._sending_s = None
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._queue)
                message, self._sending_s = self._queue.popleft(), time.monotonic()
            try:
                self.pipe.send(message)
            except OSError:
                return
