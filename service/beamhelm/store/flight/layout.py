"""A segment's tables, and how a tick is laid out in them."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from beamhelm.core.proposal import Estimate, Proposal, Quantity
from beamhelm.core.protocols import State
from beamhelm.core.snapshot import ChannelInfo, Snapshot, Waveform
from beamhelm.core.tick import Tick

VERSION = 1
APPLICATION_ID = 0x42484652  # "BHFR"

# A tick without an outcome was cut short between its record and the end of its write.
SCHEMA = f"""
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {VERSION};
CREATE TABLE checkpoints (after_tick INTEGER NOT NULL, state TEXT NOT NULL);
CREATE TABLE files (sha256 TEXT PRIMARY KEY, zlib BLOB NOT NULL);
CREATE TABLE ticks (number INTEGER PRIMARY KEY, detail TEXT NOT NULL, arrays BLOB NOT NULL);
CREATE TABLE outcomes (
    number INTEGER PRIMARY KEY, mode TEXT, verdict TEXT, reason TEXT, sent INTEGER, timings_s TEXT
);
CREATE TABLE events (wall_s REAL, level TEXT, message TEXT, origin TEXT);
"""

Arrays = dict[str, NDArray[Any]]


def segments(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(folder.glob("[0-9]" * 8 + ".sqlite"))


def save_channels(channels: Mapping[str, ChannelInfo]) -> State:
    return {name: [getattr(info, key) for key in info.__slots__] for name, info in channels.items()}


def load_channels(state: State) -> dict[str, ChannelInfo]:
    def restored(value: Any) -> Any:
        return tuple(value) if isinstance(value, list) else value

    return {name: ChannelInfo(*map(restored, fields)) for name, fields in state.items()}


def encode(tick: Tick, known_stamps_s: Mapping[str, float]) -> tuple[str, bytes]:
    """A tick up to its write. A waveform that still has its known timestamp is not kept again."""
    snapshot = tick.snapshot
    arrays: Arrays = {
        "values": snapshot.values,
        "stamps_s": snapshot.stamps_s,
        "severities": snapshot.severities,
    }
    detail: State = {
        "time_s": snapshot.time_s,
        "wall_s": snapshot.wall_s,
        "procedure": tick.procedure,
        "puts_pending": snapshot.puts_pending,
        "puts_failed": snapshot.puts_failed,
        "waveforms": {name: (w.stamp_s, w.severity) for name, w in snapshot.waveforms.items()},
        "masked": tick.masked,
    }
    for name, waveform in snapshot.waveforms.items():
        if waveform.stamp_s != known_stamps_s.get(name):
            arrays[f"waveform {name}"] = waveform.data
    if tick.channels is not None:
        detail["channels"] = save_channels(tick.channels)
    if tick.proposal:
        detail["proposal"] = _encode_proposal(tick.proposal, arrays)
    if approved := tick.approved:
        detail["approved"] = {
            "moved": approved.moved,
            "outputs": list(approved.outputs),
            "scale": approved.scale,
        }
        if approved.setpoints is not None:
            arrays["approved"] = approved.setpoints
    detail["arrays"] = {name: (array.dtype.str, array.shape) for name, array in arrays.items()}
    blob = b"".join(array.tobytes() for array in arrays.values())
    return json.dumps(detail, default=_plain), blob


def _plain(value: Any) -> Any:
    """A policy may hand over NumPy scalars and any kind of mapping."""
    return value.item() if isinstance(value, np.generic) else dict(value)


def _encode_proposal(proposal: Proposal, arrays: Arrays) -> State:
    for name in ("setpoints", "predicted"):
        if (array := getattr(proposal, name)) is not None:
            arrays[name] = np.asarray(array, dtype=float)
    fields = {
        key: getattr(proposal, key) for key in ("actor", "why", "rejected", "counts", "progress")
    }
    if estimate := proposal.estimate:
        quantities, numbers = {}, [np.empty(0)]
        for key, quantity in estimate.quantities.items():
            parts = [
                part for part in (quantity.value, quantity.low, quantity.high) if part is not None
            ]
            quantities[key] = quantity.label, np.shape(quantity.value), len(parts)
            numbers.append(np.array(parts).ravel())
        arrays["estimate"] = np.concatenate(numbers)
        fields["estimate"] = {
            "quantities": quantities,
            "stamp_s": estimate.stamp_s,
            "stale": estimate.stale,
            "alarm": estimate.alarm,
        }
    return fields


@dataclass(frozen=True)
class Record:
    """One recorded tick. Numbers are SI, in the order of the checkpoint's names."""

    number: int
    detail: State
    arrays: Arrays
    mode: str
    verdict: str
    reason: str
    sent: bool | None
    """None if the service was killed while it wrote: the puts may or may not have left."""
    timings_s: dict[str, float]

    @classmethod
    def decode(cls, number: int, text: str, blob: bytes, *outcome: Any) -> "Record":
        detail, arrays, offset = json.loads(text), {}, 0
        for name, (dtype, shape) in detail["arrays"].items():
            array = np.frombuffer(blob, dtype, math.prod(shape), offset)
            arrays[name], offset = array.reshape(shape), offset + array.nbytes
        mode, verdict, reason, sent, timings = outcome
        if mode is None:
            return cls(number, detail, arrays, "", "approved", "cut short while writing", None, {})
        return cls(number, detail, arrays, mode, verdict, reason, bool(sent), json.loads(timings))

    @property
    def written(self) -> NDArray[np.float64] | None:
        """The setpoints after this tick's write, if it made or may have made one."""
        return None if self.sent is False else self.arrays.get("approved")

    @property
    def snapshot(self) -> Snapshot:
        detail, arrays = self.detail, self.arrays
        waveforms = {
            name: Waveform(arrays.get(f"waveform {name}", np.empty(0)), *stamp_and_severity)
            for name, stamp_and_severity in detail["waveforms"].items()
        }
        return Snapshot(
            time_s=detail["time_s"],
            wall_s=detail["wall_s"],
            values=arrays["values"],
            severities=arrays["severities"],
            stamps_s=arrays["stamps_s"],
            waveforms=waveforms,
            puts_pending=tuple(detail["puts_pending"]),
            puts_failed=detail["puts_failed"],
        )

    @property
    def proposal(self) -> Proposal | None:
        if "proposal" not in self.detail:
            return None
        fields = dict(self.detail["proposal"])
        if estimate := fields.get("estimate"):
            quantities, offset = {}, 0
            for key, (label, shape, count) in estimate["quantities"].items():
                size = count * math.prod(shape)
                parts = self.arrays["estimate"][offset : offset + size].reshape(count, *shape)
                numbers = dict(zip(("value", "low", "high"), parts, strict=False))
                quantities[key] = Quantity(**numbers, label=label)
                offset += size
            fields["estimate"] = Estimate(**estimate | {"quantities": quantities})
        return Proposal(self.arrays.get("setpoints"), self.arrays.get("predicted"), **fields)
