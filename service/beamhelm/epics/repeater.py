"""The Channel Access repeater, which passes IOCs' beacons on to the clients of this host.

Without beacons, libca searches for a lost IOC ever more rarely, in the end once a minute. It
starts base's `caRepeater` by itself where that is installed; elsewhere the service stands in.
"""

import asyncio
import os
import shutil
import socket
from contextlib import suppress

import caproto

from beamhelm.epics.interfaces import can_bind, is_loopback

STANDARD_PORT = 5065
RETRY_S = 1.0


async def repeat() -> None:
    """Until cancelled. While another repeater has the port, wait to take over from it."""
    if shutil.which("caRepeater"):
        return
    port = caproto.get_environment_variables()["EPICS_CA_REPEATER_PORT"]
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.setblocking(False)
        while True:
            with suppress(OSError):
                udp.bind((_address(port), port))
                break
            await asyncio.sleep(RETRY_S)
        clients: set[tuple[str, int]] = set()
        while True:
            data, sender = await asyncio.get_running_loop().sock_recvfrom(udp, 2048)
            with suppress(caproto.CaprotoError, OSError):
                _handle(udp, clients, data, sender)
            await asyncio.sleep(0)  # A flood must not keep the event loop from its other work.


def _address(port: int) -> str:
    """Every interface, unless this is a private network of loopback addresses and ports."""
    searched = [one.partition(":")[0] for one in os.environ.get("EPICS_CA_ADDR_LIST", "").split()]
    broadcasts = os.environ.get("EPICS_CA_AUTO_ADDR_LIST", "").upper() != "NO"
    private = port != STANDARD_PORT and not broadcasts and all(map(is_loopback, searched))
    return "127.0.0.1" if private else "0.0.0.0"


def _handle(
    udp: socket.socket, clients: set[tuple[str, int]], data: bytes, sender: tuple[str, int]
) -> None:
    # Old clients register with an empty datagram.
    messages = caproto.Broadcaster(caproto.SERVER).recv(data, sender)
    if not data or any(isinstance(one, caproto.RepeaterRegisterRequest) for one in messages):
        if can_bind(sender[0]):
            # A client that has gone has left its port free.
            clients -= {client for client in clients if can_bind(*client)}
            clients.add(sender)
            udp.sendto(bytes(caproto.RepeaterConfirmResponse(sender[0])), sender)
        return
    for beacon in (one for one in messages if isinstance(one, caproto.Beacon)):
        # An IOC may leave its address out, and the clients will see only ours.
        beacon.header.parameter2 = beacon.header.parameter2 or caproto.ipv4_to_int32(sender[0])
        for client in clients:
            with suppress(OSError):
                udp.sendto(bytes(beacon), client)
