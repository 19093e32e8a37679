"""Serves the loops' statuses as the service's own PVs."""

import asyncio
import math
import time
from collections.abc import Callable
from typing import Any

import caproto
from caproto import AccessRights, AlarmStatus, CAStatus, ChannelType

from beamhelm.core.commands import Command, Console, Reply
from beamhelm.core.config.service import ServiceConfig
from beamhelm.core.liveness import is_ticking
from beamhelm.core.pv import Pv, Sample, Severity
from beamhelm.core.status import LoopStatus
from beamhelm.core.text import one_line
from beamhelm.epics.catalog import HEARTBEAT, REPLY, loop_pvs, pv_name
from beamhelm.epics.hosting import Host
from beamhelm.epics.repeater import repeat

POLL_S = 0.02
TEXT_BYTES = 512
UNIT_CHARACTERS = 7


class _ReadOnly:
    def check_access(self, hostname: str, username: str) -> Any:
        return AccessRights.READ


class _Double(_ReadOnly, caproto.ChannelDouble):  # type: ignore[misc]
    pass


class _Enum(_ReadOnly, caproto.ChannelEnum):  # type: ignore[misc]
    pass


class _Text(_ReadOnly, caproto.ChannelChar):  # type: ignore[misc]
    pass


class _Switch(caproto.ChannelEnum):  # type: ignore[misc]
    """A put is a request to the loop. The value follows the loop, never the put."""

    def __init__(self, pv: Pv, loop: "_LoopChannels") -> None:
        super().__init__(value=pv.states[0], enum_strings=pv.states)
        self._pv = pv
        self._loop = loop

    async def auth_write(
        self,
        hostname: str,
        username: str | None,
        data: Any,
        data_type: Any,
        metadata: Any,
        **more: Any,
    ) -> Any:
        # A client whose user has no passwd entry sends an empty name, or none.
        user = one_line(username or "")[:40]
        origin = f"pv {more['user_address'][0]}" + (f" ({user})" if user else "")
        # The types above DOUBLE acknowledge an alarm, and carry no value.
        has_value = data_type <= ChannelType.DOUBLE and len(data) == 1
        state = _state(data[0], self._pv.states) if has_value else None
        done = await self._loop.put(self._pv, state, origin)
        return CAStatus.ECA_NORMAL if done else CAStatus.ECA_PUTFAIL


def _state(put: float | bytes, states: tuple[str, ...]) -> str | None:
    """A client sends a state's number, its name, or its number as text."""
    given = put.decode("latin-1").strip().lower() if isinstance(put, bytes) else put
    return next((state for n, state in enumerate(states) if given in (n, str(n), state)), None)


class _Record:
    """One PV, with an alarm of its own, that posts only what has changed."""

    def __init__(self, pv: Pv, channel: Any) -> None:
        self.pv = pv
        self.channel = channel
        self._posted: Sample | None = None

    async def post(self, sample: Sample | None) -> None:
        if sample is None:
            kept = self._posted or Sample(self.channel.value)
            sample = kept._replace(severity=Severity.INVALID)
        if sample == self._posted:
            return
        self._posted = sample
        value = sample.value
        if isinstance(value, str) and self.pv.type == "text":
            value = _ascii(value)[: TEXT_BYTES - 1] + "\0"
        if sample.severity != self.channel.alarm.severity:
            cause = AlarmStatus.SOFT if sample.severity else AlarmStatus.NO_ALARM
            await self.channel.alarm.write(status=cause, severity=sample.severity, publish=False)
        await self.channel.write(value, verify_value=False, timestamp=sample.stamp_s or time.time())


def _ascii(text: str) -> str:
    """Channel Access names no encoding, and its clients assume different ones."""
    return text.replace("µ", "u").encode("ascii", "replace").decode()


def _read_only_channel(pv: Pv) -> Any:
    if pv.type == "enum":
        return _Enum(value=pv.states[0], enum_strings=pv.states)
    if pv.type == "text":
        return _Text(value="\0", max_length=TEXT_BYTES)
    unit = _ascii(pv.unit)[:UNIT_CHARACTERS]
    # Until its first value: a zero would read as a perfect orbit.
    return _Double(value=[math.nan] * pv.length, units=unit, precision=pv.precision)


class _LoopChannels:
    def __init__(self, console: Console, service: ServiceConfig, name: str) -> None:
        self._console = console
        self._may_arm = service.arm_from_pvs
        self._name = name
        self._shown: LoopStatus | None = None
        self.records = {
            pv.suffix: _Record(pv, _Switch(pv, self) if pv.command else _read_only_channel(pv))
            for pv in loop_pvs(console.statuses[name].kind, console.layouts[name])
        }

    async def refresh(self) -> None:
        status = self._console.statuses[self._name]
        if status is self._shown:
            return
        self._shown = status
        for record in self.records.values():
            if record.pv.read:
                current = is_ticking(status) or not record.pv.live
                await record.post(record.pv.read(status) if current else None)

    async def put(self, pv: Pv, state: str | None, origin: str) -> bool:
        if state is None:
            reply = Reply(ok=False, message=f"{pv.suffix} takes {', '.join(pv.states)}")
        elif pv.command and (command := pv.command(state)):
            reply = await self._submit(command, origin)
        else:
            return True
        severity = Severity.NONE if reply.ok else Severity.MINOR
        await self.records[REPLY].post(Sample(reply.message, severity, time.time()))
        await self.refresh()
        return reply.ok

    async def _submit(self, command: Command, origin: str) -> Reply:
        if not (command.rule.effect == "stops" or self._may_arm):
            return Reply(ok=False, message="a PV may only stop a loop; see `service.arm_from_pvs`")
        return await self._console.submit(self._name, command, origin)


async def serve(
    console: Console, service: ServiceConfig, on_serving: Callable[[], None] = lambda: None
) -> None:
    """Serve until cancelled."""
    loops = {name: _LoopChannels(console, service, name) for name in console.statuses}
    heartbeat = _Double(value=0.0)
    channels = {service.prefix + HEARTBEAT: heartbeat}
    for name, loop in loops.items():
        await loop.refresh()
        for suffix, record in loop.records.items():
            channels[pv_name(service.prefix, name, suffix)] = record.channel
    host = Host(channels)

    async def publish(_: object) -> None:
        on_serving()
        start_s = time.monotonic()
        while True:
            await asyncio.sleep(POLL_S)
            for loop in loops.values():
                await loop.refresh()
            if (seconds := int(time.monotonic() - start_s)) != heartbeat.value:
                await heartbeat.write(seconds)
                host.drop_stalled_clients()

    repeater = asyncio.create_task(repeat())
    try:
        await host.run(startup_hook=publish)
    finally:
        repeater.cancel()
        host.drop_clients()
