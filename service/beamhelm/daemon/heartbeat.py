"""How far the supervisor has got with what clients have sent.

A request to a frozen process waits in the kernel, and no protocol here says when it was sent.
So requests are dated by this, and workers stop writing when it falls behind.
"""

import asyncio
import multiprocessing
import time
from collections import deque
from ctypes import c_double

from beamhelm.core.listener import accepted_until_s

BEAT_S = 0.1
BEATS_TO_READ = 5
"""Within this many beats, a request on an accepted connection has been read and passed on."""


class Heartbeat:
    """Make it inside the event loop."""

    def __init__(self) -> None:
        now_s = time.monotonic()
        self.heard_until_s = multiprocessing.get_context("spawn").RawValue(c_double, now_s)
        """Shared memory: whatever was sent before this monotonic time has been passed on."""
        self._beats_s = deque([now_s], maxlen=BEATS_TO_READ + 1)
        self._beat()

    def _beat(self) -> None:
        self._beats_s.append(accepted_until_s())
        self.heard_until_s.value = self._beats_s[0]
        asyncio.get_running_loop().call_later(BEAT_S, self._beat)
