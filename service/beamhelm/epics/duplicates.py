"""Tells two IOCs that serve one name from one IOC that was heard on two interfaces.

libca reports both alike. Base numbers its channels from one counter, whichever connection opens
them, so channels opened at two addresses in turn show whether one process is behind both. Other
servers count for each connection, and there the record's timestamp has to tell.
"""

import socket
from contextlib import ExitStack
from itertools import pairwise
from typing import Any

import caproto

TIMEOUT_S = 2.0
ROUNDS = 4


def same_server(name: str, one: str, other: str) -> bool:
    """Whether two `HOST:PORT`s are one server; False if that cannot be shown. It blocks."""
    try:
        (port,) = {int(server.rpartition(":")[2]) for server in (one, other)}
        hosts = {
            address
            for server in (one, other)
            for address in socket.gethostbyname_ex(server.rpartition(":")[0])[2]
        }
        with ExitStack() as opened:
            circuits = [
                _Circuit(opened.enter_context(socket.create_connection((host, port), TIMEOUT_S)))
                for host in hosts
            ]
            return len(circuits) > 1 and _answer_alike(circuits, name)
    except (OSError, ValueError, caproto.CaprotoError):
        return False


def _answer_alike(circuits: list["_Circuit"], name: str) -> bool:
    rounds = [[circuit.open(name) for circuit in circuits] for _ in range(ROUNDS)]
    numbers = [channel.sid for channels in rounds for channel in channels]
    if all(earlier < later for earlier, later in pairwise(numbers)):
        return True
    for channels in rounds:
        stamps = {circuit.stamp(one) for circuit, one in zip(circuits, channels, strict=True)}
        if len({one.sid for one in channels}) == len(stamps) == 1 and stamps.pop()[1]:
            return True
    return False


class _Circuit:
    """A connection that only opens channels and reads them."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._state = caproto.VirtualCircuit(caproto.CLIENT, connection.getpeername(), priority=0)
        greeting = caproto.VersionRequest(0, caproto.DEFAULT_PROTOCOL_VERSION)
        connection.sendall(b"".join(self._state.send(greeting)))

    def open(self, name: str) -> Any:
        channel = caproto.ClientChannel(name, self._state)
        self._ask(channel.create(), caproto.CreateChanResponse)
        return channel

    def stamp(self, channel: Any) -> tuple[int, int]:
        """Seconds and nanoseconds."""
        reply = self._ask(channel.read("time", 1), caproto.ReadNotifyResponse)
        return reply.metadata.secondsSinceEpoch, reply.metadata.nanoSeconds

    def _ask(self, request: Any, expected: type) -> Any:
        self._connection.sendall(b"".join(self._state.send(request)))
        while data := self._connection.recv(4096):
            replies = self._state.recv(data)[0]
            for reply in replies:
                self._state.process_command(reply)
            if answers := [reply for reply in replies if isinstance(reply, expected)]:
                return answers[0]
        raise ConnectionError
