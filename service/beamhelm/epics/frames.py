"""Holds camera frames between their arrival and the next read, for either protocol.

A frame is megabytes, so it is not polled like other PVs. A small monitor announces each new one,
and the next read fetches it. One that misses that read's deadline is given to a later read.
"""

import threading
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import replace

from beamhelm.core.snapshot import Waveform

MOST_QUEUED = 64
"""The most frames of one camera that are kept between two reads. The oldest are dropped."""


class FrameInbox:
    """A client's threads announce and deliver; the loop's thread asks and collects."""

    def __init__(self, names: Iterable[str]) -> None:
        self._queues: dict[str, deque[Waveform]] = {n: deque(maxlen=MOST_QUEUED) for n in names}
        self._newest: dict[str, Waveform] = {}
        self._announced: set[str] = set()
        self._asked_s: dict[str, float] = {}
        self._awaited: set[str] = set()
        self._lock = threading.Condition()

    def announce(self, name: str) -> None:
        with self._lock:
            self._announced.add(name)

    def to_fetch(self, connected: Iterable[str]) -> set[str]:
        """The cameras that have a new frame, and none on its way. Each must be `deliver`ed."""
        with self._lock:
            self._awaited = self._announced.intersection(connected) - self._asked_s.keys()
            self._announced -= self._awaited
            self._asked_s |= dict.fromkeys(self._awaited, time.monotonic())
            return set(self._awaited)

    def deliver(self, name: str, frame: Waveform | None) -> None:
        """Takes a fetched frame, or None if the fetch failed."""
        with self._lock:
            now_s = time.monotonic()
            transfer_s = now_s - self._asked_s.pop(name, now_s)
            if frame:
                self._queues[name].append(replace(frame, transfer_s=transfer_s))
            self._awaited.discard(name)
            if not self._awaited:
                self._lock.notify()

    def disconnect(self, name: str) -> None:
        with self._lock:
            self._newest.pop(name, None)
            self._queues[name].clear()
            self.deliver(name, None)

    def collect(self, deadline_s: float) -> dict[str, Waveform]:
        """Each camera's newest frame, new or not, with any others that came since the last read."""
        with self._lock:
            self._lock.wait_for(lambda: not self._awaited, deadline_s - time.monotonic())
            found = dict(self._newest)
            for name, queue in self._queues.items():
                # A record that is overwritten before its monitor is sent shows one frame twice.
                new = {frame.stamp_s: frame for frame in queue}
                queue.clear()
                if new:
                    *earlier, newest = new.values()
                    last_s = found[name].stamp_s if name in found else newest.stamp_s
                    unseen = tuple(one for one in earlier if one.stamp_s > last_s)
                    self._newest[name] = newest
                    found[name] = replace(newest, earlier=unseen) if unseen else newest
            return found
