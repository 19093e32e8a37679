"""Batched Channel Access: one sync group of gets into a NumPy array.

Gets, unlike monitors, tell a quiet PV from a dead one. Unlike plain gets, a sync group writes
nothing into our buffer after its deadline.
"""

import threading
import time
from collections import deque
from collections.abc import Mapping
from ctypes import byref, c_long, c_uint, c_ulong, c_void_p
from itertools import starmap

import numpy as np

from beamhelm.core.snapshot import DISCONNECTED, INVALID, NO_ANSWER, ChannelInfo, Waveform
from beamhelm.epics import libca
from beamhelm.epics.ca_channels import CaChannels
from beamhelm.epics.ca_frames import CaFrames, waveform_of
from beamhelm.epics.ca_puts import CaPuts
from beamhelm.epics.client import Answers, Channels
from beamhelm.epics.text import text_value

_TIME_DOUBLE, _ONE = c_long(libca.TIME + libca.DOUBLE), c_ulong(1)


class ChannelAccess:
    def __init__(self, channels: Channels) -> None:
        read = (*channels.scalars, *channels.arrays)
        names = (*read, *channels.frames, *(name for name in channels.written if name not in read))
        self._channels = CaChannels(names, set(channels.written), channels.frames)
        self._frames = CaFrames(self._channels, channels.frames) if channels.frames else None
        self._ca = self._channels.ca
        self._arrays = range(len(channels.scalars), len(read))
        self._buffer = np.zeros(len(channels.scalars), libca.TIME_DOUBLE)
        self._group = c_uint()
        self._ca.ca_sg_create(byref(self._group))
        self._planned_for: object = None
        self._silent: set[str] = set()
        """Servers that left a whole read unanswered. Polling resumes once a probe is answered."""
        self._awaited: set[int] = set()
        self._asked: set[int] = set()
        self._answers: dict[int, Waveform] = {}
        self._arrived = threading.Condition()
        self.puts = CaPuts(self._channels, channels.written)
        self._probe_done = libca.OnEvent(self._on_probe)
        self._array_done = libca.OnEvent(self._on_array)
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
        with self._arrived:
            self._answers = {}
            self._awaited = self._reachable_arrays - self._asked
            self._asked |= self._awaited
            wanted = list(self._awaited)
        for i in wanted:
            # A count of zero asks for the elements there are; any other is padded with zeros.
            native = channels.types[i]
            kind = libca.TIME + (native if i in self._texts else native or libca.DOUBLE)
            if (
                self._ca.ca_array_get_callback(kind, 0, channels.ids[i], self._array_done, i)
                != libca.NORMAL
            ):
                self._settle_array(i, None)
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
        self._reachable_arrays = {i for i in reachable if i in self._arrays} | self._texts
        codes = [NO_ANSWER if info else DISCONNECTED for info in infos]
        self._unanswered, self._codes = np.array(codes[: len(self._buffer)], np.int16), codes
        start, size = self._buffer.ctypes.data, self._buffer.itemsize
        self._gets = [
            (self._group, _TIME_DOUBLE, _ONE, self._channels.ids[i], c_void_p(start + i * size))
            for i in self._polled
        ]

    def collect(self, deadline_s: float) -> Answers:
        # A timeout of zero would wait for ever.
        timeout_s = max(deadline_s - time.monotonic(), 1e-4)
        if self._ca.ca_sg_block(self._group, timeout_s) != libca.NORMAL:
            self._ca.ca_sg_reset(self._group)
            self._find_silent_servers()
        with self._arrived:
            self._arrived.wait_for(lambda: not self._awaited, deadline_s - time.monotonic())
            answers, self._awaited = self._answers, set()
        buffer, names = self._buffer, self._channels.names
        severities = buffer["severity"].astype(np.int8)
        answered = severities <= INVALID
        stamps_s = buffer["seconds"] + 1e-9 * buffer["nanoseconds"] + libca.EPOCH_S
        values, stamps_s = np.where(answered, (buffer["value"], stamps_s), np.nan)
        for i in self._texts.intersection(answers):
            values[i], text = text_value(answers[i].data)
            severities[i], stamps_s[i] = answers[i].severity, answers[i].stamp_s
            self._channels.set_text(i, text)
        arrays = {names[i]: answers.get(i, self._codes[i]) for i in self._arrays}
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

    def _on_array(self, args: libca.EventArgs) -> None:
        self._settle_array(args.user, waveform_of(args))

    def _settle_array(self, i: int, waveform: Waveform | None) -> None:
        with self._arrived:
            # An answer to an earlier read is too old to use.
            if waveform and i in self._awaited:
                self._answers[i] = waveform
            self._asked.discard(i)
            self._awaited.discard(i)
            self._arrived.notify()

    def close(self) -> None:
        self._ca.ca_sg_delete(self._group)
        self._channels.close()
