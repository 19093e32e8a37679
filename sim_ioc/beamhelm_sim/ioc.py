"""The Channel Access server: caproto, with a short cut for the requests that a loop makes."""

import asyncio
import ctypes
import socket
import struct
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, Literal

from caproto import CAStatus, ChannelType, ReadNotifyRequest, SearchRequest, WriteNotifyRequest
from caproto._commands import bytes_needed_for_command
from caproto._constants import EPICS2UNIX_EPOCH
from caproto._utils import CLIENT
from caproto.asyncio.utils import _create_udp_socket
from caproto.server.common import DisconnectedCircuit

from beamhelm.epics.hosting import Host
from beamhelm_sim.network import SERVICE_PORT_OFFSET
from beamhelm_sim.records import SimulatedPv

MONITOR_PERIOD_S = 0.05
RELAY_TIMEOUT_S = 0.5
LOOPBACK = "127.0.0.1"
MAX_REQUEST_BYTES = 2**24

# Command, payload size, type, count and two parameters; then a DBR_TIME_DOUBLE's status, severity,
# seconds, nanoseconds, padding and value.
_HEADER = struct.Struct(">HHHHII")
_TIMED = struct.Struct(">HHHHIIhhII4xd")
_DOUBLE = struct.Struct(">d")
_READ = (ReadNotifyRequest.ID, 0, int(ChannelType.TIME_DOUBLE))
_PUT = (WriteNotifyRequest.ID, _DOUBLE.size, int(ChannelType.DOUBLE))
_NORMAL = CAStatus.ECA_NORMAL.value.code_with_severity
_READ_REPLY = (_READ[0], _TIMED.size - _HEADER.size, _READ[2], 1, _NORMAL)
_PUT_REPLY = (_PUT[0], 0, _PUT[2], 1, _NORMAL)


class _NoWrites(asyncio.Event):
    """caproto makes each read wait for puts under way. Here there never is one."""

    async def wait(self, timeout: float = 0.0) -> Literal[True]:
        return True


class _Circuit(Host.CircuitClass):  # type: ignore[misc,valid-type]
    """Answers each burst of requests in order and at one instant, so a read sees a single pulse.

    caproto spends about 90 µs on a read, so a ring's BPMs would take most of the time that a loop
    allows an IOC. Scalars are read and put here; the rest goes to caproto.
    """

    _unread = b""
    _replies: list[bytes] | None = None
    """Collects what is sent while a burst is being answered."""

    async def run(self) -> None:
        self.write_event = _NoWrites()
        self._sub_task = self.tasks.create(self.subscription_queue_loop())

    async def recv(self) -> None:
        with suppress(OSError):
            received = await self.client.recv(2**16)
            if received and len(self._unread) < MAX_REQUEST_BYTES:
                await self._send_buffers(*await self._answer(bytearray(self._unread + received)))
                return
        await self._on_disconnect()
        raise DisconnectedCircuit

    async def _answer(self, requests: bytearray) -> list[bytes]:
        replies: list[bytes] = []
        self._replies, start = replies, 0
        while start + _HEADER.size <= len(requests):
            if quick := self._quick_reply(requests, start):
                reply, start = quick
                replies.append(reply)
                continue
            header, missing = bytes_needed_for_command(memoryview(requests)[start:], CLIENT)
            if missing:
                break
            end = start + ctypes.sizeof(header) + header.payload_size
            (command,), _ = self.circuit.recv(requests[start:end])
            await self.send(*await self._command_queue_iteration(command) or ())
            start = end
        self._unread, self._replies = bytes(requests[start:]), None
        return replies

    def _quick_reply(self, requests: bytearray, start: int) -> tuple[bytes, int] | None:
        """The reply to a scalar's read or sound put, and where the next request starts."""
        command, size, data_type, count, sid, ioid = _HEADER.unpack_from(requests, start)
        kind, end = (command, size, data_type), start + _HEADER.size + size
        if kind not in (_READ, _PUT) or count > 1 or end > len(requests):
            return None
        channel = self.circuit.channels_sid.get(sid)
        record = self.context.pvdb.get(channel.name) if channel else None
        if not isinstance(record, SimulatedPv) or record.values.size != 1:
            return None
        if kind == _PUT:
            taken = record.writable and record.put(_DOUBLE.unpack_from(requests, end - size))
            return (_HEADER.pack(*_PUT_REPLY, ioid), end) if taken else None
        seconds, fraction = divmod(record.stamp_s, 1)
        stamp = (int(seconds - EPICS2UNIX_EPOCH), int(fraction * 1e9))
        return _TIMED.pack(*_READ_REPLY, ioid, *record.alarm_now, *stamp, record.values.item()), end

    async def _send_buffers(self, *buffers: bytes) -> None:
        if self._replies is None:
            await super()._send_buffers(*buffers)
        else:
            self._replies += buffers

    async def _start_write_task(self, handle_write: Callable[[], Awaitable[None]]) -> None:
        await handle_write()


class Ioc(Host):
    CircuitClass = _Circuit

    def __init__(self, channels: Mapping[str, Any], service_prefix: str) -> None:
        super().__init__(channels)
        self._service_prefix = service_prefix

    def claim_searches(self, wanted: int) -> tuple[int, dict[str, socket.socket]]:
        """Share the port, as IOCs do. The service is written to leave its searches to us."""
        sockets = {interface: _create_udp_socket() for interface in self.interfaces}
        for interface, udp in sockets.items():
            udp.bind((interface, wanted))
        return wanted, sockets

    async def answer(self, interface: str, client: tuple[str, int], commands: Any) -> None:
        await super().answer(interface, client, commands)
        names = (command.name for command in commands if isinstance(command, SearchRequest))
        foreign = any(
            name.startswith(self._service_prefix) and name not in self.pvdb for name in names
        )
        if foreign and LOOPBACK in self.udp_socks:
            self.server_tasks.create(self._relay(client, b"".join(map(bytes, commands))))

    async def _relay(self, client: tuple[str, int], search: bytes) -> None:
        """A service with our settings finds the port taken and moves up. Keep it findable here."""
        loop = asyncio.get_running_loop()
        with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as udp:
            udp.setblocking(False)
            udp.connect((LOOPBACK, self.ca_server_port + SERVICE_PORT_OFFSET))
            udp.send(search)
            found = await asyncio.wait_for(loop.sock_recv(udp, 2**16), RELAY_TIMEOUT_S)
            await self.udp_socks[LOOPBACK].sendto(found, client)

    async def feed_monitors(self) -> None:
        """Send each monitor the newest value. Under load they get fewer, and reads come first."""
        records = [record for record in self.pvdb.values() if isinstance(record, SimulatedPv)]
        while True:
            started_s = time.monotonic()
            for record in records:
                if record.monitored_s not in (None, record.stamp_s):
                    await record.update_monitors()
                    await asyncio.sleep(0)
            self.drop_stalled_clients()
            await asyncio.sleep(max(MONITOR_PERIOD_S, 2 * (time.monotonic() - started_s)))
