"""One writer for each setpoint, among all Beamhelms of this host."""

import hashlib
import socket
from collections.abc import Iterable, Mapping

from beamhelm.core.errors import RefusedError
from beamhelm.core.snapshot import ChannelInfo


class Claim:
    """Holds a name in Linux's abstract socket namespace for each PV.

    The kernel frees it when its process dies, and it is shared by all users and state folders.
    """

    def __init__(self) -> None:
        self._sockets: dict[str, socket.socket] = {}

    def take(self, channels: Iterable[str], infos: Mapping[str, ChannelInfo]) -> None:
        for channel in sorted(set(channels) & infos.keys() - self._sockets.keys()):
            # Two simulators may serve the same names, so the server is part of the key.
            name = f"{infos[channel].server} {channel.removesuffix('.VAL')}"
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
