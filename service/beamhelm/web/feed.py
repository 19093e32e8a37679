"""Statuses as JSON, made once for however many clients, and each loop's recent trend."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from itertools import takewhile

from pydantic_core import to_json

from beamhelm.core.commands import Console
from beamhelm.core.status import LoopStatus

STREAM_PERIOD_S = 0.2
TREND_PERIOD_S = 0.25
TREND_POINTS = 2400
MOST_TRENDED_SENSORS = 16


class Feed:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._encoded: dict[str, tuple[LoopStatus, bytes]] = {}
        self._trends: dict[str, deque[tuple[float, bytes]]] = {
            name: deque(maxlen=TREND_POINTS) for name in console.statuses
        }
        self.streams = 0

    def status(self, name: str) -> bytes:
        status = self._console.statuses[name]
        if name not in self._encoded or self._encoded[name][0] is not status:
            self._encoded[name] = (status, status.model_dump_json().encode())
        return self._encoded[name][1]

    def statuses(self) -> bytes:
        pairs = (to_json(name) + b":" + self.status(name) for name in self._console.statuses)
        return b"{%b}" % b",".join(pairs)

    async def stream(self) -> AsyncIterator[bytes]:
        """Server-sent events. Nothing is queued: a client that falls behind gets the newest."""
        self.streams += 1
        try:
            yield _event(b"layouts", to_json(dict(self._console.layouts)))
            sent: dict[str, bytes] = {}
            while True:
                newest = {name: self.status(name) for name in self._console.statuses}
                news = [body for name, body in newest.items() if body is not sent.get(name)]
                sent = newest
                # The heartbeat lets a client tell a slow loop from a lost connection.
                yield b"".join(_event(b"status", body) for body in news) or _event(b"pulse", b"{}")
                await asyncio.sleep(STREAM_PERIOD_S)
        finally:
            self.streams -= 1

    def trend(self, name: str, since_s: float) -> bytes:
        newer = takewhile(lambda point: point[0] > since_s, reversed(self._trends[name]))
        return b"[%b]" % b",".join(reversed([body for _, body in newer]))

    async def keep_trends(self) -> None:
        """Samples each loop's trend, so that a dashboard opened after a trip shows what led up to
        it."""
        while True:
            for name, status in self._console.statuses.items():
                points = self._trends[name]
                # After the clock is set back, the newest points lie in the future.
                while points and 0 < status.wall_s < points[-1][0]:
                    points.pop()
                if status.wall_s > (points[-1][0] if points else 0):
                    points.append((status.wall_s, _trend_point(status)))
            await asyncio.sleep(TREND_PERIOD_S)


def _event(kind: bytes, body: bytes) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (kind, body)


def _trend_point(status: LoopStatus) -> bytes:
    estimate = status.estimate
    quantities = estimate.quantities if estimate and not estimate.stale else {}
    point: dict[str, object] = {
        "wall_s": status.wall_s,
        "mode": status.mode,
        "rms_m": status.rms_m,
        # Those that belong to no place, such as a residual or a cost.
        **{key: quantity.value for key, quantity in quantities.items() if ":" not in key},
    }
    if len(status.sensors) <= MOST_TRENDED_SENSORS:
        point |= {"sensors": status.sensors, "settings": status.settings}
    return to_json(point, inf_nan_mode="null")
