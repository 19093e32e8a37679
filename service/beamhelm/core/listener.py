"""Listening sockets that stay open to a Stop, however many other clients are connected.

HTTP and Channel Access share the process's file descriptors, so they share this too.
"""

import math
import resource
import select
import socket
import time
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

MOST_CONNECTIONS = 4000
MOST_CLOSING = 16

SENT_AFTER_S = ContextVar("sent_after_s", default=-math.inf)
"""The request that this task serves was sent after this monotonic time."""

_listeners: set["Listener"] = set()


def accepted_until_s() -> float:
    """Every client that connected to any listener before this monotonic time has been accepted."""
    return min((one.accepted_until_s() for one in _listeners), default=time.monotonic())


class Listener(socket.socket):
    """For asyncio's servers. When it is full, a new client takes the place of an idle one."""

    def __init__(self, bound: socket.socket) -> None:
        super().__init__(fileno=bound.detach())
        # Both are ordered by when each client was last heard.
        self._silent: dict[_Connection, None] = {}
        self._active: dict[_Connection, None] = {}
        self._closing: set[_Connection] = set()
        self._opened_after_s: dict[Any, float] = {}
        self._drained_s = time.monotonic()
        self._failed = False
        self.listen()
        _listeners.add(self)

    def listen(self, backlog: int = 0, /) -> None:
        """A short queue would turn a burst of clients away, a Stop among them."""
        super().listen(socket.SOMAXCONN)

    def accept(self) -> tuple[socket.socket, Any]:
        # After a failure asyncio waits a second, but first repeats and logs it a hundred times.
        failed, self._failed = self._failed, False
        if failed or len(self._closing) >= MOST_CLOSING:
            raise BlockingIOError
        now_s = time.monotonic()
        try:
            accepted, peer = super().accept()
        except BlockingIOError:
            self._drained_s = now_s
            raise
        except OSError:
            self._failed = True
            for _ in range(MOST_CLOSING):
                self._drop_idlest()
            raise
        # Half of the descriptors are left for files and workers.
        most = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2, MOST_CONNECTIONS)
        if len(self._silent) + len(self._active) >= most // len(_listeners):
            self._drop_idlest()
        connection = _Connection(accepted, peer[:2], self)
        self._silent[connection] = None
        self._opened_after_s[connection.peer] = self._drained_s
        return connection, peer

    def _drop_idlest(self) -> None:
        """A few silent clients are spared, since a new one has had no time to speak."""
        crowd = self._silent if 4 * len(self._silent) > len(self._active) else self._active
        if crowd:
            connection = next(iter(crowd))
            del crowd[connection]
            self._closing.add(connection)
            # Its server then reads the end of the stream, and closes it in the usual way.
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def note_heard(self, connection: "_Connection") -> None:
        if connection not in self._closing:
            self._silent.pop(connection, None)
            self._active.pop(connection, None)
            self._active[connection] = None

    def note_closed(self, connection: "_Connection") -> None:
        self._silent.pop(connection, None)
        self._active.pop(connection, None)
        self._closing.discard(connection)
        self._opened_after_s.pop(connection.peer, None)

    def opened_after_s(self, peer: Any) -> float:
        """The client at this (host, port) connected after this monotonic time."""
        return self._opened_after_s.get(peer, -math.inf)

    def accepted_until_s(self) -> float:
        now_s, waiting = time.monotonic(), select.poll()
        waiting.register(self, select.POLLIN)
        if not waiting.poll(0):
            self._drained_s = now_s
        return self._drained_s

    def close(self) -> None:
        _listeners.discard(self)
        super().close()


class _Connection(socket.socket):
    def __init__(self, accepted: socket.socket, peer: Any, listener: Listener) -> None:
        super().__init__(fileno=accepted.detach())
        self.peer, self._listener = peer, listener

    def recv(self, size: int, flags: int = 0, /) -> bytes:
        self._listener.note_heard(self)
        return super().recv(size, flags)

    def close(self) -> None:
        self._listener.note_closed(self)
        super().close()
