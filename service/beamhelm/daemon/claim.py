"""One writer for each setpoint, among all Beamhelms of this host."""

import hashlib
import socket
from collections.abc import Iterable, Mapping
from functools import cache

from beamhelm.core.errors import RefusedError
from beamhelm.core.snapshot import ChannelInfo
from beamhelm.epics.interfaces import can_bind


class Claim:
    """Holds a name in Linux's abstract socket namespace for each PV.

    The kernel frees it when its process dies, and it is shared by all users and state folders.
    """

    def __init__(self) -> None:
        self._sockets: dict[str, socket.socket] = {}

    def take(self, channels: Iterable[str], infos: Mapping[str, ChannelInfo]) -> None:
        for channel in sorted(set(channels) & infos.keys() - self._sockets.keys()):
            name = _scope(infos[channel].server) + channel.removeprefix("pva://")
            name = name.removesuffix(".VAL")
            key = hashlib.sha256(name.encode()).hexdigest()
            held = socket.socket(socket.AF_UNIX)
            try:
                held.bind(f"\0beamhelm-{key}")
            except OSError as error:
                held.close()
                raise RefusedError(f"another Beamhelm loop is writing {channel}") from error
            self._sockets[channel] = held

    def release(self) -> None:
        while self._sockets:
            self._sockets.popitem()[1].close()


@cache
def _scope(server: str) -> str:
    """Simulators on this host may serve the same names, and their ports tell them apart.

    No address is part of it: one IOC has one for each interface, and a gateway gives it another.
    """
    host, _, port = server.rpartition(":")
    return f"{port} " if host and can_bind(host) else ""
