"""A caproto server that uses the network as an EPICS base IOC does, and can share its host."""

import asyncio
import errno
import logging
import os
import socket
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any

import caproto
import structlog
from caproto import MAX_TOTAL_SUBSCRIPTION_BACKLOG, CaprotoError
from caproto.asyncio import server, utils
from caproto.server import common

from beamhelm.core.errors import BeamhelmError
from beamhelm.core.listener import Listener
from beamhelm.epics.interfaces import EVERY_INTERFACE, broadcast_addresses

SPARE_PORTS = range(2, 50)
"""Offsets tried when an IOC has the search port. The next port up is usually the repeater's."""

# caproto otherwise holds every monitor update back for 10 ms, to batch it.
common.HIGH_LOAD_TIMEOUT = 0.001


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Many hosts run no repeater, and caproto would log a traceback for each beacon sent there."""
    error = record.exc_info[1] if record.exc_info else None
    return not (error and isinstance(error.__cause__, ConnectionRefusedError))


logging.getLogger("caproto.ctx").addFilter(_is_worth_logging)


class _Circuit(server.VirtualCircuit):  # type: ignore[misc]
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        # caproto waits for room in this queue, so one stalled client would stall them all.
        self.subscription_queue: asyncio.Queue[Any] = asyncio.Queue()
        self.client.writer.get_extra_info("socket").setsockopt(
            socket.IPPROTO_TCP, socket.TCP_NODELAY, 1
        )


class Host(server.Context):  # type: ignore[misc]
    """Serves `channels` on `EPICS_CAS_SERVER_PORT`, and never takes searches from an IOC.

    Of the sockets that share a UDP port, only one gets a unicast search. So the port is taken
    only if it is free, and then in such a way that an IOC which comes later gets every search.
    """

    CircuitClass = _Circuit

    def __init__(self, channels: Mapping[str, Any]) -> None:
        try:
            super().__init__(dict(channels))
            wanted = int(_setting("EPICS_CAS_SERVER_PORT", "EPICS_CA_SERVER_PORT") or 5064)
            _aim_beacons(self.interfaces)
            self.ca_server_port, self._searches = self.claim_searches(wanted)
        except (CaprotoError, OSError, OverflowError, ValueError) as error:
            raise BeamhelmError(f"cannot serve PVs with these EPICS_* settings: {error}") from error
        if self.ca_server_port != wanted:
            structlog.get_logger().warning(
                "an IOC has the search port, so the service's PVs are on another; "
                "set EPICS_CAS_SERVER_PORT, and add HOST:PORT to clients' EPICS_CA_ADDR_LIST",
                taken=wanted,
                port=self.ca_server_port,
            )

    def claim_searches(self, wanted: int) -> tuple[int, dict[str, socket.socket]]:
        """The port that was taken, and its bound UDP socket on each interface."""
        for port in (wanted, *(wanted + offset for offset in SPARE_PORTS)):
            with ExitStack() as opened:
                sockets = {
                    interface: opened.enter_context(socket.socket(type=socket.SOCK_DGRAM))
                    for interface in self.interfaces
                }
                try:
                    for interface, udp in sockets.items():
                        udp.bind((interface, port))
                        # Only now: before the bind, this would have let us in beside an IOC.
                        udp.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                except OSError as error:
                    if error.errno != errno.EADDRINUSE:
                        raise
                else:
                    opened.pop_all()
                    return port, sockets
        raise OSError(f"UDP port {wanted} and those above it are all taken")

    async def server_accept_loop(self, sock: socket.socket) -> None:
        interface = next(name for name, bound in self.tcp_sockets.items() if bound is sock)
        self.tcp_sockets[interface] = Listener(sock)
        await super().server_accept_loop(self.tcp_sockets[interface])

    async def _create_broadcaster_transport(self, interface: str) -> None:
        await self._listen(interface, interface, self._searches[interface])
        # A socket that is bound to one address gets no broadcast, so that needs its own.
        for address in broadcast_addresses(interface) if interface != EVERY_INTERFACE else ():
            if address not in self.udp_socks:
                udp = utils._create_udp_socket()
                udp.bind((address, self.ca_server_port))
                await self._listen(interface, address, udp)

    async def _listen(self, interface: str, address: str, udp: socket.socket) -> None:
        transport, _ = await asyncio.get_running_loop().create_datagram_endpoint(
            lambda: utils._DatagramProtocol(self, interface, self.broadcaster_datagram_queue),
            sock=udp,
        )
        self.udp_socks[address] = utils._UdpTransportWrapper(transport)

    async def broadcaster_receive_loop(self) -> None:
        while True:
            interface, data, client = await self.broadcaster_datagram_queue.async_get()
            if not isinstance(data, Exception) and client[0] not in self.ignore_addresses:
                with suppress(CaprotoError, OSError, ValueError):
                    await self.answer(interface, client, self.broadcaster.recv(data, client))

    async def answer(self, interface: str, client: tuple[str, int], messages: Any) -> None:
        """Answers a search once. caproto would answer on every interface, which looks like several
        servers."""
        version = caproto.DEFAULT_PROTOCOL_VERSION
        replies = [caproto.VersionResponse(version)]
        for search in (one for one in messages if isinstance(one, caproto.SearchRequest)):
            with suppress(KeyError):
                if self[search.name] is not None:
                    replies.append(caproto.SearchResponse(self.port, None, search.cid, version))
        if len(replies) > 1:
            await self.udp_socks[interface].sendto(b"".join(map(bytes, replies)), client)

    async def broadcast_beacon_loop(self) -> None:
        # caproto names its last interface in every beacon. With none, the sender's address counts.
        for address, (_, udp) in self.beacon_socks.items():
            self.beacon_socks[address] = EVERY_INTERFACE, udp
        await super().broadcast_beacon_loop()

    def drop_stalled_clients(self) -> None:
        """A client that is dropped reconnects to present values, rather than reading old ones."""
        for circuit in self.circuits:
            if circuit.subscription_queue.qsize() > MAX_TOTAL_SUBSCRIPTION_BACKLOG:
                circuit.client.writer.transport.abort()

    def drop_clients(self) -> None:
        for circuit in self.circuits:
            circuit.client.writer.transport.abort()


def _setting(*names: str) -> str:
    """The first of these variables that is set. EPICS base lets a client's stand in for a
    server's."""
    return next((value for name in names if (value := os.environ.get(name, "").strip())), "")


def _aim_beacons(interfaces: list[str]) -> None:
    """Sends beacons on each interface that is served. caproto would broadcast on the default route
    alone, and with an empty list even when told not to."""
    automatic = _setting("EPICS_CAS_AUTO_BEACON_ADDR_LIST", "EPICS_CA_AUTO_ADDR_LIST").upper()
    addresses = _setting("EPICS_CAS_BEACON_ADDR_LIST").split()
    if automatic != "NO":
        addresses += [address for one in interfaces for address in broadcast_addresses(one)]
    os.environ.update(
        EPICS_CAS_AUTO_BEACON_ADDR_LIST="NO",
        EPICS_CAS_BEACON_ADDR_LIST=" ".join(dict.fromkeys(addresses)) or "127.0.0.1",
        EPICS_CAS_BEACON_PORT=_setting("EPICS_CAS_BEACON_PORT", "EPICS_CA_REPEATER_PORT") or "5065",
    )
