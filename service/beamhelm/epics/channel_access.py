"""Batched Channel Access: one sync group of gets into a NumPy array.

Gets, unlike monitors, tell a quiet PV from a dead one. Unlike plain gets, a sync group writes
nothing into our buffer after its deadline.
"""

import time
from collections import deque
from collections.abc import Mapping
from ctypes import byref, c_uint
from itertools import starmap

import numpy as np

from beamhelm.core.snapshot import DISCONNECTED, INVALID, NO_ANSWER, ChannelInfo
from beamhelm.epics import libca
from beamhelm.epics.ca_arrays import CaArrays
from beamhelm.epics.ca_channels import CaChannels
from beamhelm.epics.ca_frames import CaFrames
from beamhelm.epics.ca_puts import CaPuts
from beamhelm.epics.client import Answers, Channels
from beamhelm.epics.text import text_value

_TIME_DOUBLE, _ONE = libca.ready(libca.TIME + libca.DOUBLE), libca.ready(1)


class ChannelAccess:
    def __init__(self, channels: Channels) -> None:
        read = (*channels.scalars, *channels.arrays)
        names = (*read, *channels.frames, *(name for name in channels.written if name not in read))
        self._channels = CaChannels(names, set(channels.written), channels.frames)
        self._frames = CaFrames(self._channels, channels.frames) if channels.frames else None
        self._ca = self._channels.ca
        self._arrays = CaArrays(self._channels)
        self._array_ids = range(len(channels.scalars), len(read))
        self._buffer = np.zeros(len(channels.scalars), libca.TIME_DOUBLE)
        self._group = c_uint()
        self._ca.ca_sg_create(byref(self._group))
        self._planned_for: object = None
        self._silent: set[str] = set()
        """Servers that left a whole read unanswered. Polling resumes once a probe is answered."""
        self.puts = CaPuts(self._channels, channels.written)
        self._probe_done = libca.OnEvent(self._on_probe)
        self._probed: dict[int, str] = {}

    def describe(self) -> Mapping[str, ChannelInfo]:
        return self._channels.describe()

    def request(self) -> None:
        channels = self._channels
        # A restart between two reads must still show as a disconnect.
        self._dropped = frozenset(channels.dropped.pop() for _ in range(len(channels.dropped)))
        silent = frozenset(self._silent.copy())
        situation = channels.revision, self._dropped, silent
        if situation != self._planned_for:
            self._plan(silent)
            self._planned_for = situation
        self._buffer["severity"] = self._unanswered
        deque(starmap(self._ca.ca_sg_array_get, self._gets), maxlen=0)
        if self._array_types:
            self._arrays.request(self._array_types)
        if self._frames:
            self._frames.request(self._dropped)
        self._ca.ca_flush_io()

    def _plan(self, silent: frozenset[str]) -> None:
        infos = [
            None if i in self._dropped else info for i, info in enumerate(self._channels.infos)
        ]
        self._servers = [info.server if info else "" for info in infos]
        reachable = [i for i, info in enumerate(infos) if info and info.server not in silent]
        scalars = [i for i in reachable if i < len(self._buffer)]
        # A sync group would wait in vain for a text that the IOC cannot turn into a number.
        self._texts = set(filter(self._channels.holds_text, scalars))
        self._polled = [i for i in scalars if i not in self._texts]
        types = self._channels.types
        self._array_types = {i: types[i] or libca.DOUBLE for i in reachable if i in self._array_ids}
        self._array_types |= {i: types[i] for i in self._texts}
        codes = [NO_ANSWER if info else DISCONNECTED for info in infos]
        self._unanswered, self._codes = np.array(codes[: len(self._buffer)], np.int16), codes
        start, size = self._buffer.ctypes.data, self._buffer.itemsize
        group, ids = c_uint.from_param(self._group.value), self._channels.ids
        self._gets = [
            (group, _TIME_DOUBLE, _ONE, libca.ready(ids[i].value), libca.ready(start + i * size))
            for i in self._polled
        ]

    def collect(self, deadline_s: float) -> Answers:
        # A timeout of zero would wait for ever.
        timeout_s = max(deadline_s - time.monotonic(), 1e-4)
        if self._ca.ca_sg_block(self._group, timeout_s) != libca.NORMAL:
            self._ca.ca_sg_reset(self._group)
            self._find_silent_servers()
        answers = self._arrays.collect(deadline_s) if self._array_types else {}
        buffer, names = self._buffer, self._channels.names
        severities = buffer["severity"].astype(np.int8)
        values = buffer["value"].copy()
        seconds, nanoseconds = buffer["seconds"].astype(float), buffer["nanoseconds"].astype(float)
        stamps_s = seconds + 1e-9 * nanoseconds + libca.EPOCH_S
        if np.count_nonzero(unanswered := severities > INVALID):
            values[unanswered] = stamps_s[unanswered] = np.nan
        for i in self._texts.intersection(answers):
            values[i], text = text_value(answers[i].data)
            severities[i], stamps_s[i] = answers[i].severity, answers[i].stamp_s
            self._channels.set_text(i, text)
        arrays = {names[i]: answers.get(i, self._codes[i]) for i in self._array_ids}
        if self._frames:
            arrays |= self._frames.collect(deadline_s)
        return Answers(values, severities, stamps_s, arrays)

    def _find_silent_servers(self) -> None:
        """Stops polling the servers that did not answer. A frozen IOC would cost every tick its
        whole deadline, and in the end block us."""
        answered = self._buffer["severity"] <= INVALID
        alive = {self._servers[i] for i in self._polled if answered[i]}
        for i in self._polled:
            if (server := self._servers[i]) not in alive and server not in self._silent:
                self._silent.add(server)
                self._probed[i] = server
                chid = self._channels.ids[i]
                if (
                    self._ca.ca_array_get_callback(libca.DOUBLE, 1, chid, self._probe_done, i)
                    != libca.NORMAL
                ):
                    self._silent.discard(server)
        self._ca.ca_flush_io()

    def _on_probe(self, args: libca.EventArgs) -> None:
        """An answer, or the disconnect that ends the wait for one."""
        self._silent.discard(self._probed[args.user])

    def close(self) -> None:
        self._ca.ca_sg_delete(self._group)
        self._channels.close()
