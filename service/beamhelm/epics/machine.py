"""A loop's wiring over EPICS: names to channels, and their units to SI."""

import time
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from beamhelm.core.arrays import Floats
from beamhelm.core.errors import RefusedError
from beamhelm.core.snapshot import TOO_SHORT, ChannelInfo, Snapshot, Waveform
from beamhelm.core.tick import Approved
from beamhelm.core.wiring import Wiring, split_element
from beamhelm.epics.client import Answers, Channels, EpicsClient

PVA = "pva://"
DECISION_S = 1.0
"""The longest time from the start of a read to its write. After that, its permits are too old."""


def _prefix(name: str) -> str:
    """The protocol's prefix; Channel Access has none."""
    return PVA if name.startswith(PVA) else ""


def _connect(
    scalars: list[str], arrays: list[str], written: list[str], frames: Mapping[str, bool]
) -> dict[str, EpicsClient]:
    """A client for each protocol in use, by its prefix."""

    def share(prefix: str) -> Channels:
        def own(names: Iterable[str]) -> tuple[str, ...]:
            return tuple(n.removeprefix(prefix) for n in names if _prefix(n) == prefix)

        cameras = {name: frames[prefix + name] for name in own(frames)}
        return Channels(own(scalars), own(arrays), own(written), cameras)

    clients: dict[str, EpicsClient] = {}
    if any(vars(share(PVA)).values()):
        from beamhelm.epics.pv_access import PvAccess

        clients[PVA] = PvAccess(share(PVA))
    if any(vars(share("")).values()):
        from beamhelm.epics.channel_access import ChannelAccess

        clients[""] = ChannelAccess(share(""))
    return clients


def _unique(names: Iterable[str]) -> list[str]:
    """The names without repeats, in the order of the clients."""
    return sorted(dict.fromkeys(names), key=lambda name: not name.startswith(PVA))


def _joined(parts: list[NDArray[Any]]) -> NDArray[Any]:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


class _Elements(NamedTuple):
    """The signals that are elements of one waveform."""

    rows: NDArray[np.intp]
    indices: NDArray[np.intp]
    last_index: int

    @classmethod
    def of(cls, pairs: list[tuple[int, int]]) -> "_Elements":
        rows, indices = np.array(pairs).T.copy()
        return cls(rows, indices, int(indices.max()))


class EpicsMachine:
    def __init__(self, wiring: Wiring, timeout_s: float) -> None:
        self._wiring, self._timeout_s = wiring, timeout_s
        addresses = [split_element(signal.pv) for signal in wiring.signals]
        self._setpoints = addresses[wiring.setpoint_rows]
        scalars = _unique(channel for channel, index in addresses if index is None)
        slots = {name: slot for slot, name in enumerate(scalars)}
        pairs = [(row, slots[name]) for row, (name, at) in enumerate(addresses) if at is None]
        self._rows, self._slots = np.array(pairs, int).reshape(-1, 2).T.copy()
        elements: dict[str, list[tuple[int, int]]] = {}
        for row, (channel, index) in enumerate(addresses):
            if index is not None:
                elements.setdefault(channel, []).append((row, index))
        self._elements = {name: _Elements.of(pairs) for name, pairs in elements.items()}
        self._scales = np.array([signal.scale for signal in wiring.signals])
        written = _unique([*(a.channel for a in wiring.actuators), *wiring.outputs.values()])
        frames = {wiring.waveforms[name]: every for name, every in wiring.cameras.items()}
        arrays = _unique(pv for pv in (*elements, *wiring.waveforms.values()) if pv not in frames)
        self._clients = _connect(scalars, arrays, written, frames)
        self._arrays: dict[str, Waveform | int] = {}
        self._read_s = -np.inf
        self._sources: list[Mapping[str, ChannelInfo]] = [{} for _ in self._clients]
        self._described: dict[str, ChannelInfo] = {}
        self._whole_numbers = np.zeros(len(wiring.actuators), bool)

    def read(self) -> Snapshot:
        time_s, wall_s = time.monotonic(), time.time()
        pending: list[str] = []
        failed: dict[str, str] = {}
        for prefix, client in self._clients.items():
            # Taken before the gets, so a put that shows as complete precedes what they read.
            names, failures = client.puts.take()
            pending += [prefix + name for name in names]
            failed |= {prefix + name: why for name, why in failures}
            client.request()
        deadline_s = time.monotonic() + self._timeout_s
        answers = {prefix: client.collect(deadline_s) for prefix, client in self._clients.items()}
        self._arrays = {p + name: one for p, a in answers.items() for name, one in a.arrays.items()}
        values, severities, stamps_s = self._gather(list(answers.values()))
        waveforms = {
            name: waveform
            for name, pv in self._wiring.waveforms.items()
            if isinstance(waveform := self._arrays[pv], Waveform)
        }
        self._read_s = time_s
        return Snapshot(
            time_s, wall_s, values, severities, stamps_s, waveforms, tuple(pending), failed
        )

    def _gather(self, answers: list[Answers]) -> tuple[Floats, NDArray[np.int8], Floats]:
        """Each signal's value in SI, its severity and its timestamp."""
        count = len(self._scales)
        values, severities, stamps_s = np.empty(count), np.empty(count, np.int8), np.empty(count)
        rows, slots = self._rows, self._slots
        values[rows] = _joined([part.values for part in answers])[slots]
        severities[rows] = _joined([part.severities for part in answers])[slots]
        stamps_s[rows] = _joined([part.stamps_s for part in answers])[slots]
        for channel, (rows, indices, last_index) in self._elements.items():
            if isinstance(array := self._arrays[channel], int):
                values[rows], severities[rows], stamps_s[rows] = np.nan, array, np.nan
                continue
            if last_index >= array.data.size:
                values[rows], severities[rows], stamps_s[rows] = np.nan, TOO_SHORT, np.nan
                there = indices < array.data.size
                rows, indices = rows[there], indices[there]
            values[rows] = array.data.take(indices)
            severities[rows], stamps_s[rows] = array.severity, array.stamp_s
        values *= self._scales
        return values, severities, stamps_s

    def write(self, approved: Approved) -> None:
        if (age_s := time.monotonic() - self._read_s) > DECISION_S:
            raise RefusedError(f"the readings were {age_s:.1f} s old by the time of the write")
        puts = self._setpoint_puts(approved)
        for key, output in approved.outputs.items():
            puts[self._wiring.outputs[key]] = float(output[0]) if output.size == 1 else output
        if PVA in self._clients:
            names = [name for name in puts if name.startswith(PVA)]
            self._clients[PVA].puts.put({n.removeprefix(PVA): puts.pop(n) for n in names})
        if puts:
            self._clients[""].puts.put(puts)

    def _setpoint_puts(self, approved: Approved) -> dict[str, float | Floats]:
        if approved.setpoints is None:
            return {}
        own = approved.setpoints / self._scales[self._wiring.setpoint_rows]
        # A record that holds whole numbers would truncate.
        values = np.rint(own, out=own, where=self._whole_numbers).tolist()
        scalars: dict[str, float | Floats] = {}
        arrays: dict[str, Floats] = {}
        for i in approved.moved:
            channel, index = self._setpoints[i]
            if index is None:
                scalars[channel] = values[i]
                continue
            # A put replaces the whole waveform, so the other elements go back as read.
            if channel not in arrays and isinstance(read := self._arrays[channel], Waveform):
                arrays[channel] = read.data.astype(float)
            arrays[channel][index] = values[i]
        return scalars | arrays

    def describe(self) -> Mapping[str, ChannelInfo]:
        sources = [client.describe() for client in self._clients.values()]
        if any(new is not old for new, old in zip(sources, self._sources, strict=True)):
            self._sources = sources
            self._described = {
                prefix + name: info
                for prefix, infos in zip(self._clients, sources, strict=True)
                for name, info in infos.items()
            }
            infos = (self._described.get(channel, ChannelInfo()) for channel, _ in self._setpoints)
            self._whole_numbers[:] = [info.integer for info in infos]
        return self._described

    def close(self) -> None:
        for client in self._clients.values():
            client.close()
