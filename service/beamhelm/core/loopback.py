"""EPICS settings that keep a process's traffic on this machine."""

import random
import socket
from collections.abc import Iterator
from contextlib import suppress

from beamhelm.core.errors import BeamhelmError

# Below the ephemeral range: the kernel may give a client's search socket a port of that range on
# which an IOC is listening, since both allow reuse.
_BLOCKS = range(20_000, 32_000, 60)
_SPACING = 3
"""A service that finds its port taken by a simulator moves up by two."""


def _reserved_ports() -> Iterator[int]:
    """Each block is reserved by a name in Linux's abstract socket namespace, which is freed when
    this process ends."""
    for first in random.SystemRandom().sample(_BLOCKS, len(_BLOCKS)):
        with socket.socket(socket.AF_UNIX) as name, suppress(OSError):
            name.bind(f"\0beamhelm-ports-{first}")
            name.detach()
            yield from range(first, first + _BLOCKS.step, _SPACING)


_ports = _reserved_ports()


def free_port() -> int:
    """A loopback port that is free for both TCP and UDP, as Channel Access needs.

    No other call gets it while this process lives, here or in another process, so it stays free
    for a server that is slow to start.
    """
    for port in _ports:
        with (
            socket.socket() as tcp,
            socket.socket(type=socket.SOCK_DGRAM) as udp,
            suppress(OSError),
        ):
            tcp.bind(("127.0.0.1", port))
            udp.bind(("127.0.0.1", port))
            return port
    raise BeamhelmError("found no free port on 127.0.0.1")


def loopback_environment(serve_port: int, *search_ports: int) -> dict[str, str]:
    """Serve Channel Access on one port of 127.0.0.1, and search that port and the others.

    No list is left empty, because caproto takes an empty list as an order to broadcast.
    """
    ports = (serve_port, *search_ports)
    return {
        "EPICS_CA_AUTO_ADDR_LIST": "NO",
        "EPICS_CA_ADDR_LIST": " ".join(f"127.0.0.1:{port}" for port in ports),
        "EPICS_CA_NAME_SERVERS": "",
        "EPICS_CA_SERVER_PORT": str(serve_port),
        "EPICS_CA_REPEATER_PORT": "15065",
        "EPICS_CAS_INTF_ADDR_LIST": "127.0.0.1",
        "EPICS_CAS_SERVER_PORT": str(serve_port),
        "EPICS_CAS_BEACON_PORT": "15065",
        "EPICS_CAS_AUTO_BEACON_ADDR_LIST": "NO",
        "EPICS_CAS_BEACON_ADDR_LIST": "127.0.0.1",
        "EPICS_PVA_AUTO_ADDR_LIST": "NO",
        "EPICS_PVA_ADDR_LIST": "127.0.0.1",
        "EPICS_PVA_NAME_SERVERS": "",
        "EPICS_PVA_SERVER_PORT": "15075",
        "EPICS_PVA_BROADCAST_PORT": "15076",
        "EPICS_PVAS_INTF_ADDR_LIST": "127.0.0.1",
        "EPICS_PVAS_SERVER_PORT": "15075",
        "EPICS_PVAS_BROADCAST_PORT": "15076",
        "EPICS_PVAS_AUTO_BEACON_ADDR_LIST": "NO",
        "EPICS_PVAS_BEACON_ADDR_LIST": "127.0.0.1",
    }
