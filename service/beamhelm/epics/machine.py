"""A loop's wiring over EPICS: names to channels, and their units to SI."""

import time
from collections.abc import Iterable, Mapping

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.errors import RefusedError
from beamhelm.core.snapshot import TOO_SHORT, ChannelInfo, Snapshot, Waveform
from beamhelm.core.tick import Approved
from beamhelm.core.wiring import Wiring, split_element
from beamhelm.epics.client import Channels, Client

PVA = "pva://"
DECISION_S = 1.0
"""The longest that may pass from the start of a read to its write: a permit gets old."""


def _prefix(name: str) -> str:
    """That of the name's protocol; Channel Access has none."""
    return PVA if name.startswith(PVA) else ""


def _connect(
    scalars: list[str], arrays: list[str], written: list[str], frames: Mapping[str, bool]
) -> dict[str, Client]:
    """A client for each protocol in use, by its prefix."""

    def share(prefix: str) -> Channels:
        def own(names: Iterable[str]) -> tuple[str, ...]:
            return tuple(n.removeprefix(prefix) for n in names if _prefix(n) == prefix)

        cameras = {name: frames[prefix + name] for name in own(frames)}
        return Channels(own(scalars), own(arrays), own(written), cameras)

    clients: dict[str, Client] = {}
    if any(vars(share(PVA)).values()):
        from beamhelm.epics.pv_access import PvAccess

        clients[PVA] = PvAccess(share(PVA))
    if any(vars(share("")).values()):
        from beamhelm.epics.channel_access import ChannelAccess

        clients[""] = ChannelAccess(share(""))
    return clients


def _unique(names: Iterable[str]) -> list[str]:
    """Without repeats, and in the order of the clients."""
    return sorted(dict.fromkeys(names), key=lambda name: not name.startswith(PVA))


class EpicsMachine:
    def __init__(self, wiring: Wiring, timeout_s: float) -> None:
        self._wiring, self._timeout_s = wiring, timeout_s
        self._addresses = [split_element(signal.pv) for signal in wiring.signals]
        scalars = _unique(channel for channel, index in self._addresses if index is None)
        elements: dict[str, list[tuple[int, int]]] = {}
        for row, (channel, index) in enumerate(self._addresses):
            if index is not None:
                elements.setdefault(channel, []).append((row, index))
        self._elements = {channel: np.array(pairs).T for channel, pairs in elements.items()}
        slots = {name: slot for slot, name in enumerate(scalars)}
        self._rows = np.array(
            [r for r, (_, index) in enumerate(self._addresses) if index is None], int
        )
        self._slots = np.array([slots[self._addresses[row][0]] for row in self._rows], int)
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
        count = len(self._scales)
        values, stamps_s = np.full((2, count), np.nan)
        severities = np.empty(count, np.int8)
        rows, slots, parts = self._rows, self._slots, answers.values()
        values[rows] = np.concatenate([part.values for part in parts])[slots]
        severities[rows] = np.concatenate([part.severities for part in parts])[slots]
        stamps_s[rows] = np.concatenate([part.stamps_s for part in parts])[slots]
        for channel, (rows, indices) in self._elements.items():
            if isinstance(array := self._arrays[channel], int):
                severities[rows] = array
                continue
            there = indices < array.data.size
            severities[rows] = np.where(there, array.severity, TOO_SHORT)
            values[rows[there]] = array.data.ravel()[indices[there]]
            stamps_s[rows[there]] = array.stamp_s
        waveforms = {
            name: waveform
            for name, pv in self._wiring.waveforms.items()
            if isinstance(waveform := self._arrays[pv], Waveform)
        }
        self._read_s = time_s
        values *= self._scales
        return Snapshot(
            time_s, wall_s, values, severities, stamps_s, waveforms, tuple(pending), failed
        )

    def write(self, approved: Approved) -> None:
        if (age_s := time.monotonic() - self._read_s) > DECISION_S:
            raise RefusedError(f"the readings were {age_s:.1f} s old by the time of the write")
        puts: dict[str, float | Floats] = {}
        if approved.setpoints is not None:
            own = approved.setpoints / self._scales[self._wiring.setpoint_rows]
            # A record that holds whole numbers would truncate.
            values = np.where(self._whole_numbers, own.round(), own).tolist()
            arrays: dict[str, Floats] = {}
            for i in approved.moved:
                channel, index = self._addresses[i]
                if index is None:
                    puts[channel] = values[i]
                    continue
                # A put replaces the whole waveform, so the other elements go back as read.
                if channel not in arrays and isinstance(read := self._arrays[channel], Waveform):
                    arrays[channel] = read.data.astype(float)
                arrays[channel][index] = values[i]
            puts |= arrays
        for key, output in approved.outputs.items():
            puts[self._wiring.outputs[key]] = float(output[0]) if output.size == 1 else output
        for prefix, client in self._clients.items():
            mine = {n.removeprefix(prefix): v for n, v in puts.items() if _prefix(n) == prefix}
            # A second put to a busy record stalls its whole IOC. The guard waits for setpoints;
            # an estimate is simply skipped.
            for name in client.puts.pending.copy():
                mine.pop(name, None)
            client.put(mine)

    def describe(self) -> Mapping[str, ChannelInfo]:
        sources = [client.describe() for client in self._clients.values()]
        if any(new is not old for new, old in zip(sources, self._sources, strict=True)):
            self._sources = sources
            self._described = {
                prefix + name: info
                for prefix, infos in zip(self._clients, sources, strict=True)
                for name, info in infos.items()
            }
            setpoints = self._addresses[self._wiring.setpoint_rows]
            infos = (self._described.get(channel, ChannelInfo()) for channel, _ in setpoints)
            self._whole_numbers[:] = [info.integer for info in infos]
        return self._described

    def close(self) -> None:
        for client in self._clients.values():
            client.close()
