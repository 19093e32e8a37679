"""Serves the loops' statuses as the service's own PVs."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError

from beamhelm.core.commands import Command, Console, Reply, Reset
from beamhelm.core.config.model import explain
from beamhelm.core.config.service import ServiceConfig
from beamhelm.core.errors import RefusedError
from beamhelm.core.pv import Pv, Sample, Severity
from beamhelm.core.status import LoopStatus, is_ticking
from beamhelm.epics.catalog import HEARTBEAT, REPLY, loop_pvs, pv_name
from beamhelm.epics.hosting import Host
from beamhelm.epics.records import ServedPv, put_value

POLL_S = 0.02
MOST_PUTS_AT_ONCE = 8
"""With more puts than this under way only a stop is passed on, so that none queue up ahead of
it."""


class _LoopChannels:
    def __init__(self, console: Console, service: ServiceConfig, name: str) -> None:
        self._console, self._service, self._name = console, service, name
        self._shown: LoopStatus | None = None
        self._puts = 0
        self.records = {
            pv.suffix: ServedPv(pv, self._put if pv.command else None)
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

    async def _put(self, pv: Pv, elements: list[Any], origin: str) -> bool:
        try:
            status = self._console.statuses[self._name]
            if not (command := pv.command and pv.command(put_value(pv, elements), status)):
                return True
            reply = await self._submit(command, origin)
        except RefusedError as error:
            reply = Reply(ok=False, message=f"{pv.suffix}: {error}")
        except ValidationError as error:
            reply = Reply(ok=False, message=f"{pv.suffix}: {explain(error)}")
        message = reply.message
        if reply.needs_confirmation:
            message = f"refused, since a PV cannot confirm: {message}"
        severity = Severity.NONE if reply.ok else Severity.MINOR
        await self.records[REPLY].post(Sample(message, severity, time.time()))
        await self.refresh()
        return reply.ok

    async def _submit(self, command: Command, origin: str) -> Reply:
        if command.rule.effect != "stops":
            self._check_allowed(command)
        self._puts += 1
        try:
            return await self._console.submit(self._name, command, origin)
        finally:
            self._puts -= 1

    def _check_allowed(self, command: Command) -> None:
        if command.rule.effect == "writes" or isinstance(command, Reset):
            if not self._service.arm_from_pvs:
                raise RefusedError("a PV may only stop a loop; see `service.arm_from_pvs`")
        elif not self._service.set_from_pvs:
            raise RefusedError("a PV may not change a loop; see `service.set_from_pvs`")
        if self._puts >= MOST_PUTS_AT_ONCE:
            raise RefusedError("earlier puts are still being carried out")


async def serve(
    console: Console, service: ServiceConfig, on_serving: Callable[[], None] = lambda: None
) -> None:
    """Serve until cancelled."""
    loops = {name: _LoopChannels(console, service, name) for name in console.statuses}
    heartbeat = ServedPv(Pv(HEARTBEAT, "double", "Seconds since the start."))
    await heartbeat.post(Sample(0))
    channels = {service.prefix + HEARTBEAT: heartbeat.channel}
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
            if (seconds := Sample(int(time.monotonic() - start_s))) != heartbeat.posted:
                await heartbeat.post(seconds)
                host.drop_stalled_clients()

    try:
        await host.run(startup_hook=publish)
    finally:
        host.drop_clients()
