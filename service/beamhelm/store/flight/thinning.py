"""Chooses which camera frames and long vectors are recorded, since all would fill the disk.

Replay loses nothing: whatever the policy read is kept, either whole or as the policy's summary.
"""

import math
from collections import deque
from collections.abc import Set
from typing import Any

from numpy.typing import NDArray

from beamhelm.core.tick import Tick

SMALL_BYTES = 20_000
"""A waveform up to this size is not a camera frame, and is always recorded."""
AROUND = 3
"""So many ticks' frames are kept whole before an alarm or a trip, and as many from it on."""
INCIDENT_EVERY_S = 600.0
"""The least time between two sets of whole frames, or a flickering alarm would fill the disk."""
SHORT_VECTOR = 48
VECTOR_BYTES_A_TICK = 3000
"""What an estimate's longer vectors may take on average."""

Frames = dict[tuple[int, str], NDArray[Any]]
"""Camera frames, by tick and name."""


class Thinning:
    def __init__(self, keep_all: bool) -> None:
        self._keep_all = keep_all
        self._alarmed = False
        self._incident_s = -math.inf
        self._whole_ticks = 0
        self.start_segment()

    def start_segment(self) -> None:
        """Every segment has a first frame of each camera, and a first whole estimate."""
        self._stamps_s: dict[str, float] = {}
        self._left_out: deque[Frames] = deque(maxlen=AROUND)
        self._ticks_to_vectors = 0

    def incident(self, now_s: float) -> None:
        if now_s >= self._incident_s + INCIDENT_EVERY_S:
            self._incident_s, self._whole_ticks = now_s, AROUND

    def frames(self, tick: Tick) -> Frames:
        waveforms, proposal = tick.snapshot.waveforms, tick.proposal
        if not waveforms:
            return {}
        if proposal and proposal.estimate:
            if proposal.estimate.alarm and not self._alarmed:
                self.incident(tick.snapshot.time_s)
            self._alarmed = bool(proposal.estimate.alarm)
        given = tick.readings.waveforms if tick.readings else {}
        summaries = proposal.summaries if proposal else {}
        kept: Frames = {}
        others: Frames = {}
        for name, waveform in waveforms.items():
            if waveform.stamp_s == self._stamps_s.get(name) and name not in given:
                continue
            needed = name not in summaries and (name in given or waveform.data.nbytes < SMALL_BYTES)
            whole = self._keep_all or needed or name not in self._stamps_s
            (kept if whole else others)[tick.number, name] = waveform.data
            self._stamps_s[name] = waveform.stamp_s
        if others and self._whole_ticks:
            self._whole_ticks -= 1
            earlier = {key: data for frames in self._left_out for key, data in frames.items()}
            self._left_out.clear()
            return earlier | others | kept
        if others:
            self._left_out.append(others)
        return kept

    def vectors_left_out(self, tick: Tick) -> Set[str]:
        estimate = tick.proposal.estimate if tick.proposal else None
        if estimate is None or self._keep_all or tick.verdict == "tripped":
            return set()
        sizes = estimate.flat.vector_sizes.items()
        long = {key: size_bytes for key, (length, size_bytes) in sizes if length > SHORT_VECTOR}
        if self._ticks_to_vectors <= 0:
            self._ticks_to_vectors = sum(long.values()) // VECTOR_BYTES_A_TICK
            return set()
        self._ticks_to_vectors -= 1
        return long.keys() - (tick.approved.outputs if tick.approved else ())
