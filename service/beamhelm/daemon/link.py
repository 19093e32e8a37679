"""The messages between the supervisor and a worker, and the pipe that carries them."""

import threading
from collections import deque
from collections.abc import Mapping
from ctypes import c_double, c_uint64
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Generic, TypeVar

from beamhelm.core.commands import Command, Reply
from beamhelm.core.config.loop import LoopConfig
from beamhelm.core.config.service import ServiceConfig
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.status import Event, Layout, LoopStatus
from beamhelm.daemon.board import Board

TOO_LATE = "the command came too late, and was dropped; send it again if it is still wanted"


@dataclass(frozen=True)
class WorkerArgs:
    """What a worker is started with."""

    name: str
    config: LoopConfig
    service: ServiceConfig
    heard_until_s: c_double
    """Shared memory: see `Heartbeat`."""
    stops_sent: c_uint64
    """Shared memory, so that the worker knows of a stop that is still behind other requests."""
    death: Event | None
    """The trip that ended the previous worker."""
    boards: Mapping[str, Board]
    """Of the loops that others read from, by name."""


@dataclass(frozen=True)
class Request:
    number: int
    command: Command
    origin: str
    sent_s: float
    """The earliest time at which it can have been sent, on the monotonic clock of all processes."""

    @property
    def expires_s(self) -> float:
        return self.sent_s + self.command.rule.expires_s


@dataclass(frozen=True)
class NumberedReply:
    number: int
    reply: Reply


Message = Layout | LoopStatus | Event | NumberedReply | BeamhelmError
Sent = TypeVar("Sent")
Received = TypeVar("Received")


class Link(Generic[Sent, Received]):
    """One end of the pipe. It sends from a thread, so a frozen other end never delays this one."""

    def __init__(self, pipe: "Connection[Sent, Received]") -> None:
        self.pipe = pipe
        self._queue: deque[Sent] = deque()
        self._changed = threading.Condition()
        self._sending = self._closed = False
        threading.Thread(target=self._send_queued, daemon=True).start()

    def send(self, message: Sent) -> None:
        """A status replaces one that is still waiting. Nothing else is dropped."""
        with self._changed:
            if self._queue and all(isinstance(m, LoopStatus) for m in (message, self._queue[-1])):
                self._queue.pop()
            self._queue.append(message)
            self._changed.notify_all()

    def close(self, timeout_s: float = 0.0) -> None:
        """Waits this long for what is queued to be sent."""
        with self._changed:
            self._changed.wait_for(
                lambda: self._closed or not (self._queue or self._sending), timeout_s
            )
            self._closed = True
            self._changed.notify_all()

    def _send_queued(self) -> None:
        while True:
            with self._changed:
                self._sending = False
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._queue or self._closed)
                if self._closed:
                    return
                message, self._sending = self._queue.popleft(), True
            try:
                self.pipe.send(message)
            except OSError:
                self.close()
