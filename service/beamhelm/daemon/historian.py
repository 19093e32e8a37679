"""Writes the loops' histories from a thread of its own, so that a slow disk delays no Stop."""

import math
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from beamhelm.core.config.file import Config
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.status import Event, Layout, LoopStatus
from beamhelm.daemon import logs
from beamhelm.store.history.events import MAX_CHARACTERS, STARTED, STOPPED, add_events, find_events

if TYPE_CHECKING:
    from beamhelm.store.history.published import Published
    from beamhelm.store.history.trends import TrendWriter

EVENTS_SHARE, TRENDS_SHARE = 0.1, 0.85
"""The shares of `history_mb`. The rest is for SQLite's journal and the lists of names."""
MOST_EVENTS, MOST_STATUSES = 10_000, 500
"""The most events and statuses that are queued while the disk is full or slow."""
ROUND_S = 1.0
CLOSE_S = 3.0
WARN_S = 25.0
"""A failure stays on show this long, which spans two writes of the trends."""


class Historian:
    """An `Observer` that writes the histories. `layout` gives a loop's layout, once it is known."""

    def __init__(self, config: Config, layout: Callable[[str], Layout | None]) -> None:
        service, self._loops = config.service, list(config.loops)
        self._service, self._layout, self._budget = service, layout, 1e6 * service.history_mb
        self._events: deque[tuple[str, Event]] = deque(maxlen=MOST_EVENTS)
        self._statuses: deque[LoopStatus] = deque(maxlen=MOST_STATUSES)
        self._unwritten: dict[str, deque[Event]] = {}
        self._trends: dict[str, tuple[Published, TrendWriter]] = {}
        self._newest_s: dict[str, float] = {}
        self._failures: dict[str, tuple[float, str]] = {}
        """Each loop's latest, with its monotonic time."""
        self._repeats = logs.Repeats()
        self._wake, self._closing = threading.Event(), False
        self._note(STARTED)
        self._thread = threading.Thread(target=self._run, args=[time.time()], daemon=True)
        self._thread.start()

    def on_event(self, loop: str, event: Event) -> None:
        self._events.append((loop, event))
        self._wake.set()

    def _note(self, message: str) -> None:
        for loop in self._loops:
            self.on_event(loop, Event(wall_s=time.time(), level="info", message=message))

    def on_status(self, status: LoopStatus) -> None:
        if status.alive and status.wall_s != self._newest_s.get(status.name, 0.0):
            self._newest_s[status.name] = status.wall_s
            self._statuses.append(status)

    def warning(self, loop: str) -> str:
        failed_s, message = self._failures.get(loop, (-math.inf, ""))
        return message if time.monotonic() - failed_s < WARN_S else ""

    def close(self) -> None:
        self._note(STOPPED)
        self._closing = True
        self._wake.set()
        self._thread.join(CLOSE_S)

    def _run(self, started_s: float) -> None:
        for loop in self._loops:
            with suppress(BeamhelmError, OSError):
                self._unwritten[loop] = deque(self._missed(loop, started_s), MOST_EVENTS)
        closing = False
        while not closing:
            self._wake.wait(ROUND_S)
            self._wake.clear()
            closing = self._closing
            self._write_events()
            for _ in range(len(self._statuses)):
                self._add_status(self._statuses.popleft())
        for loop, (_, writer) in self._trends.items():
            with self._reporting(loop):
                writer.close()

    def _missed(self, loop: str, started_s: float) -> list[Event]:
        """The commands and trips that only the flight recorder had when the service was killed."""
        from beamhelm.store.flight.recording import Recording

        known = find_events(self._service.history_dir(loop), limit=100)
        since_s = max((entry.last_s for entry in known), default=-math.inf)
        had = {(entry.last_s, entry.message) for entry in known}
        recording = Recording(self._service.recording_dir(loop), since_s, started_s, lambda _: None)
        return [
            event
            for event in recording.events()
            if (event.origin or event.by or event.message.startswith("tripped: "))
            and (event.wall_s, event.message[:MAX_CHARACTERS]) not in had
        ]

    def _write_events(self) -> None:
        while self._events:
            loop, event = self._events.popleft()
            self._unwritten.setdefault(loop, deque(maxlen=MOST_EVENTS)).append(event)
        for loop, events in list(self._unwritten.items()):
            with self._reporting(loop):
                add_events(self._service.history_dir(loop), events, EVENTS_SHARE * self._budget)
                del self._unwritten[loop]

    def _add_status(self, status: LoopStatus) -> None:
        # NumPy loads here, and not on the service's way to its first answer.
        from beamhelm.store.history.published import Published
        from beamhelm.store.history.trends import TrendWriter

        if status.name not in self._trends:
            if (layout := self._layout(status.name)) is None:
                return
            folder = self._service.history_dir(status.name)
            writer = TrendWriter(folder, TRENDS_SHARE * self._budget, status.period_s)
            self._trends[status.name] = Published(layout), writer
        published, writer = self._trends[status.name]
        with self._reporting(status.name):
            writer.add(status.wall_s, status.mode, published.series, published.numbers(status))

    @contextmanager
    def _reporting(self, loop: str) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, BeamhelmError) as error:
            message = f"the history in {self._service.history_dir(loop)} cannot be written: {error}"
            self._failures[loop] = time.monotonic(), message
            if self._repeats.is_news(message, time.monotonic()):
                logs.configure().warning(message, loop=loop)
