"""EPICS settings that keep a process's traffic on this machine."""

import random
import socket
from contextlib import suppress

from beamhelm.core.errors import BeamhelmError


def free_port() -> int:
    """A loopback port that is free for both TCP and UDP, as Channel Access needs.

    It lies below the ephemeral range: the kernel may give a client's search socket a port of that
    range on which an IOC is listening, since both allow reuse.
    """
    for port in random.SystemRandom().sample(range(20_000, 32_000), 100):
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
