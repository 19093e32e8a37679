"""Starts a worker for each loop, relays commands to it, and replaces one that is lost."""

import asyncio
import math
import time
from collections.abc import Mapping, Sequence

from beamhelm.core.commands import Command, Reply, Reset
from beamhelm.core.config.file import Config
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.listener import SENT_AFTER_S
from beamhelm.core.status import Event, Layout, LoopStatus, Observer
from beamhelm.daemon.board import Board
from beamhelm.daemon.heartbeat import Heartbeat
from beamhelm.daemon.link import TOO_LATE
from beamhelm.daemon.worker_handle import WATCH_S, WorkerHandle

IN_ORDER_S = 1.5
"""Requests that have waited longer than this may be read in another order than they were sent."""


class Supervisor:
    """The `Console` of a running service. Make it inside the event loop."""

    def __init__(self, config: Config, observers: Sequence[Observer] = ()) -> None:
        self._config, self._observers = config, observers
        self._heard_until_s = Heartbeat().heard_until_s
        self._boards = {name: Board() for one in config.loops.values() if (name := one.upstream)}
        self._workers = {name: self._start(name) for name in config.loops}
        self._stopped_s = dict.fromkeys(config.loops, -math.inf)
        self._leaving = False
        self.layouts: dict[str, Layout] = {}

    def _start(self, loop: str, death: Event | None = None) -> WorkerHandle:
        return WorkerHandle(
            loop, self._config, self._heard_until_s, self._observers, self._boards, death
        )

    async def started(self) -> None:
        """Raises the first loop's error, if any could not be assembled."""
        results = await asyncio.gather(
            *(worker.layout for worker in self._workers.values()), return_exceptions=True
        )
        for name, result in zip(self._workers, results, strict=True):
            if isinstance(result, BaseException):
                raise result
            self.layouts[name] = result

    @property
    def statuses(self) -> Mapping[str, LoopStatus]:
        return {name: worker.status for name, worker in self._workers.items()}

    async def submit(self, loop: str, command: Command, origin: str) -> Reply:
        now_s, effect = time.monotonic(), command.rule.effect
        sent_s = max(self._heard_until_s.value, SENT_AFTER_S.get())
        if effect == "stops":
            self._stopped_s[loop] = now_s
        elif effect == "writes" and sent_s < min(now_s - IN_ORDER_S, self._stopped_s[loop]):
            # The stop may have been the operator's last word, so this counts as expired.
            sent_s = -math.inf
        worker = self._workers[loop]
        reply = await worker.ask(command, origin, sent_s)
        lost = not worker.status.alive and worker is self._workers[loop] and not self._leaving
        if not (lost and isinstance(command, Reset)):
            return reply
        if time.monotonic() > sent_s + command.rule.expires_s:
            return Reply(ok=False, message=TOO_LATE)
        return await self._replace(loop, command, origin)

    async def _replace(self, loop: str, command: Reset, origin: str) -> Reply:
        old = self._workers[loop]
        if not old.death:
            old.kill()
        worker = self._workers[loop] = self._start(loop, old.death)
        while worker.status.alive and not worker.layout.done():
            await asyncio.wait([worker.layout], timeout=WATCH_S)
        try:
            layout = worker.layout.result()
        except asyncio.InvalidStateError:
            return Reply(ok=False, message="the new worker hangs too; are its files readable?")
        except BeamhelmError as error:
            return Reply(ok=False, message=str(error))
        if _shape(layout) != _shape(self.layouts[loop]):
            await worker.stop()
            reason = "the loop's devices have changed on disk; restart the service"
            worker.status = worker.status.model_copy(update={"reason": reason})
            return Reply(ok=False, message=reason)
        self.layouts[loop] = layout
        await worker.ask(command.model_copy(update={"if_mode": None}), origin, time.monotonic())
        return Reply(message="a new worker is running, in shadow")

    def terminate(self) -> None:
        """Ends the writing now, rather than once HTTP has shut down."""
        self._leaving = True
        for worker in self._workers.values():
            worker.terminate()

    async def stop(self) -> None:
        await asyncio.gather(*(worker.stop() for worker in self._workers.values()))


def _shape(layout: Layout) -> object:
    """The parts of a layout that the service's PVs and open dashboards depend on."""
    return layout.sensors, layout.actuators, layout.quantities, layout.places
