"""pvAccess through p4p: a get per PV on every read, and a monitor that only tracks metadata."""

import threading
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from p4p.client.raw import Cancelled, Context

from beamhelm.core.snapshot import DISCONNECTED, INVALID, NO_ANSWER, ChannelInfo, Waveform
from beamhelm.epics.client import Answers, Channels
from beamhelm.epics.frames import MOST_QUEUED, FrameInbox
from beamhelm.epics.pva_puts import PvaPuts
from beamhelm.epics.text import decode, text_value


def open_context() -> Any:
    # Unless told to, p4p's raw context ignores the EPICS_PVA_* variables and broadcasts.
    return Context("pva", useenv=True, nt=False)


class PvAccess:
    """p4p's thread calls the `_on` methods. An operation lives only as long as we hold it."""

    def __init__(self, channels: Channels) -> None:
        self._channels, self._read = channels, (*channels.scalars, *channels.arrays)
        self._scalars = set(channels.scalars)
        self._context = open_context()
        self._infos: dict[str, ChannelInfo] = {}
        self._described: dict[str, ChannelInfo] | None = None
        self._dropped: set[str] = set()
        self._asked: set[str] = set()
        self._awaited: set[str] = set()
        self._answers: dict[str, Waveform] = {}
        self._gets: dict[str, Any] = {}
        self._lock = threading.Condition()
        self.puts = PvaPuts(self._context)
        self._news: set[str] = set()
        self._monitors = {
            name: self._context.monitor(
                name, partial(self._news.add, name), "field(alarm,display,control)"
            )
            for name in dict.fromkeys((*self._read, *channels.written))
        }
        self._inbox = FrameInbox(channels.frames)
        for name, every_shot in channels.frames.items():
            request = f"record[queueSize={MOST_QUEUED}]" if every_shot else "field(alarm,timeStamp)"
            self._monitors[name] = self._context.monitor(
                name, partial(self._news.add, name), request
            )

    def describe(self) -> Mapping[str, ChannelInfo]:
        with self._lock:
            if self._described is None:
                self._described = dict(self._infos)
            return self._described

    def _connected(self) -> set[str]:
        """Drains the monitors. One read after a disconnect shows it, however brief it was."""
        connected = set(self._infos)
        for name in [self._news.pop() for _ in range(len(self._news))]:
            while (update := self._monitors[name].pop()) is not None:
                if isinstance(update, Exception):
                    connected.discard(name)
                    self._asked.discard(name)
                    self._gets.pop(name, None)
                    self.puts.disconnect(name)
                    self._describe(name, None)
                    if name in self._channels.frames:
                        self._inbox.disconnect(name)
                elif self._channels.frames.get(name):
                    self._on_frame(name, update)
                elif name in self._channels.frames:
                    self._inbox.announce(name)
                elif name not in self._read or name not in self._infos:
                    self._gets[name] = self._context.get(name, partial(self._on_get, name))
        return connected

    def request(self) -> None:
        self._reachable = self._connected().intersection(self._read)
        with self._lock:
            # A PV that has not answered the last get is not asked again, and not waited for.
            self._answers, self._awaited = {}, self._reachable - self._asked
            self._asked |= self._awaited
            wanted = [name for name in self._read if name in self._awaited]
        for name in wanted:
            self._gets[name] = self._context.get(name, partial(self._on_get, name))
        for name in self._inbox.to_fetch(self._channels.frames):
            self._gets[name] = self._context.get(name, partial(self._on_frame, name))

    def collect(self, deadline_s: float) -> Answers:
        with self._lock:
            self._lock.wait_for(lambda: not self._awaited, deadline_s - time.monotonic())
            answers, self._awaited = self._answers, set()
        found = {
            name: answers.get(name, NO_ANSWER if name in self._reachable else DISCONNECTED)
            for name in self._read
        }
        rows = [_scalar(found[name]) for name in self._channels.scalars]
        values, severities, stamps_s = np.array(rows, dtype=float).reshape(-1, 3).T
        arrays = {name: found[name] for name in self._channels.arrays}
        frames = self._inbox.collect(deadline_s)
        arrays |= {name: frames.get(name, DISCONNECTED) for name in self._channels.frames}
        return Answers(values, severities.astype(np.int8), stamps_s, arrays)

    def _on_get(self, name: str, value: Any) -> None:
        if isinstance(value, Cancelled):
            return
        waveform = None if isinstance(value, Exception) else _waveform(value)
        with self._lock:
            if waveform:
                info = _info(value, waveform)
                if name in self._scalars and (characters := _characters(value)) is not None:
                    number, text = text_value(characters)
                    waveform = replace(waveform, data=np.asarray(number))
                    info = replace(info, text=text, count=1)
                self._describe(name, info)
                if name in self._awaited:
                    self._answers[name] = waveform
            self._asked.discard(name)
            self._awaited.discard(name)
            self._lock.notify()

    def _on_frame(self, name: str, value: Any) -> None:
        frame = None if isinstance(value, Exception) else _waveform(value)
        if frame:
            self._describe(name, _info(value, frame))
        self._inbox.deliver(name, frame)

    def _describe(self, name: str, info: ChannelInfo | None) -> None:
        with self._lock:
            if info != self._infos.get(name):
                self._described = None
                if info:
                    self._infos[name] = info
                else:
                    del self._infos[name]

    def close(self) -> None:
        for operation in (*self._monitors.values(), *self._gets.values()):
            operation.close()
        self.puts.close()
        self._context.close()


def _field(value: Any, name: str, default: Any = None) -> Any:
    try:
        return value.get(name, default)
    except UnicodeDecodeError as error:
        return decode(error.object)


def _states(value: Any) -> tuple[str, ...]:
    """An enum's state names. p4p cannot give them if one is in Latin-1, so such an enum has
    none."""
    choices = _field(value, "value.choices")
    return tuple(choices) if isinstance(choices, list) else ()


def _characters(value: Any) -> Any:
    """The value as an array, if it is a string or an array of characters."""
    data = np.asarray(_field(value, "value"))
    is_text = data.dtype.kind == "U" or (data.ndim == 1 and data.itemsize == 1)
    return data if is_text else None


def _waveform(value: Any) -> Waveform:
    """NTScalar, NTScalarArray, NTEnum or NTNDArray. What is not a number reads as NaN."""
    data = np.asarray(_field(value, "value.index", _field(value, "value")))
    if data.dtype.kind not in "biuf":
        data = np.asarray(np.nan)
    # An NTNDArray lists its fastest axis first.
    shape = [dimension.size for dimension in value.get("dimension") or ()][::-1]
    if shape and np.prod(shape) == data.size:
        data = data.reshape(shape)
    stamp_s = value.get("timeStamp.secondsPastEpoch", 0) + 1e-9 * value.get(
        "timeStamp.nanoseconds", 0
    )
    return Waveform(data, stamp_s, min(value.get("alarm.severity", 0), INVALID))


def _info(value: Any, waveform: Waveform) -> ChannelInfo:
    """A PV's metadata. pvAccess does not tell its server, our rights, or an array's capacity."""
    limits = float(value.get("control.limitLow", 0)), float(value.get("control.limitHigh", 0))
    return ChannelInfo(
        server="pvAccess",
        count=None if waveform.data.ndim else 1,
        unit=_field(value, "display.units", ""),
        limits=limits if limits[0] < limits[1] else None,
        states=_states(value),
        integer=waveform.data.dtype.kind != "f",
    )


def _scalar(answer: Waveform | int) -> tuple[float, int, float]:
    if isinstance(answer, int):
        return np.nan, answer, np.nan
    return (
        (float(answer.data) if answer.data.ndim == 0 else np.nan),
        answer.severity,
        answer.stamp_s,
    )
