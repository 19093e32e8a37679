"""A recorded tick: some JSON, and its arrays end to end as bytes."""

import math
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import from_json, to_json

from beamhelm.core.flat_quantities import Contents, unpack
from beamhelm.core.proposal import Estimate, InstrumentState, Proposal, Quantity
from beamhelm.core.protocols import State
from beamhelm.core.snapshot import Snapshot, Waveform
from beamhelm.core.tick import Tick
from beamhelm.store.flight import layout

Arrays = dict[str, NDArray[Any]]


def _fields(cls: Any, *but: str) -> tuple[str, ...]:
    return tuple(field.name for field in fields(cls) if field.name not in but)


# A field that is added to one of these is recorded, and has its default in older recordings.
_SNAPSHOT = _fields(Snapshot, "waveforms")
_PROPOSAL = _fields(Proposal, "estimate", "summaries")
_ESTIMATE = _fields(Estimate, "quantities")


def dumps(value: object) -> str:
    return to_json(value, inf_nan_mode="constants", fallback=_plain).decode()


def _plain(value: Any) -> Any:
    """Converts for JSON, since a policy may hand over NumPy numbers and any kind of mapping."""
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else dict(value)


def encode(
    tick: Tick,
    frames: Mapping[tuple[int, str], NDArray[Any]],
    left_out: Container[str],
    keep_layout: Callable[[Contents], str],
) -> tuple[str, bytes]:
    """A tick up to its write, without the estimate's vectors that are `left_out`.

    `frames` are kept whole, by their tick and name. `keep_layout` stores what is the same
    for many ticks, and gives its hash.
    """
    arrays: Arrays = {}
    detail = _split(tick.snapshot, _SNAPSHOT, arrays)
    detail["procedure"], detail["masked"] = tick.procedure, tick.masked
    waveforms = tick.snapshot.waveforms
    detail["waveforms"] = {name: (one.stamp_s, one.severity) for name, one in waveforms.items()}
    for (number, name), data in frames.items():
        arrays[f"waveform {name}" if number == tick.number else f"earlier {number} {name}"] = data
    if tick.channels is not None:
        detail["channels"] = layout.save_channels(tick.channels)
    if proposal := tick.proposal:
        detail["proposal"] = _split(proposal, _PROPOSAL, arrays)
        for name, summary in proposal.summaries.items():
            arrays[f"summary {name}"] = np.frombuffer(summary, np.uint8)
        if proposal.estimate:
            shapes, arrays["estimate"] = proposal.estimate.flat.pack(left_out)
            estimate = {name: getattr(proposal.estimate, name) for name in _ESTIMATE}
            detail["proposal"]["estimate"] = estimate | {"quantities": keep_layout(shapes)}
    if approved := tick.approved:
        detail["approved"] = {
            "moved": approved.moved,
            "outputs": list(approved.outputs),
            "scale": approved.scale,
        }
        if approved.setpoints is not None:
            arrays["approved"] = approved.setpoints
    detail["arrays"] = {name: (array.dtype.str, array.shape) for name, array in arrays.items()}
    return dumps(detail), b"".join([array.tobytes() for array in arrays.values()])


def _split(source: object, names: tuple[str, ...], arrays: Arrays) -> State:
    """Puts the attributes that are arrays in `arrays`, and returns the others."""
    others = {}
    for name in names:
        if isinstance(value := getattr(source, name), np.ndarray):
            arrays[name] = value
        elif value is not None:
            others[name] = value
    return others


@dataclass(frozen=True)
class Record:
    """One recorded tick. Numbers are SI, in the order of the checkpoint's names."""

    number: int
    detail: State
    arrays: Arrays
    mode: str
    verdict: str
    """Empty if the recording ends before it, in a tick that had nothing to write."""
    reason: str
    sent: bool | None
    """None if the service was killed while it wrote: the puts may or may not have left."""
    timings_s: dict[str, float]

    @classmethod
    def decode(
        cls, number: int, text: str, blob: bytes, outcome: Any, read_layout: Callable[[str], State]
    ) -> "Record":
        detail, arrays, offset = from_json(text), {}, 0
        for name, (dtype, shape) in detail["arrays"].items():
            array = np.frombuffer(blob, dtype, math.prod(shape), offset)
            arrays[name] = array if len(shape) == 1 else array.reshape(shape)
            offset += array.nbytes
        estimate = detail.get("proposal", {}).get("estimate")
        if estimate and isinstance(estimate["quantities"], str):
            estimate["quantities"] = read_layout(estimate["quantities"])
        if outcome is None and "approved" not in detail:
            return cls(number, detail, arrays, "", "", "cut short", False, {})
        if outcome is None:
            return cls(number, detail, arrays, "", "approved", "cut short while writing", None, {})
        mode, verdict, reason, sent, timings = outcome
        return cls(number, detail, arrays, mode, verdict, reason, bool(sent), from_json(timings))

    @property
    def wall_s(self) -> float:
        return float(self.detail["wall_s"])

    @property
    def written(self) -> NDArray[np.float64] | None:
        """The setpoints after this tick's write, if it made or may have made one."""
        return None if self.sent is False else self.arrays.get("approved")

    def frames(self) -> Iterator[tuple[int, str, NDArray[Any]]]:
        """The frames that are kept whole, with their tick and name. An alarm brings earlier
        ones."""
        for key, data in self.arrays.items():
            what, _, name = key.partition(" ")
            if what == "waveform":
                yield self.number, name, data
            elif what == "earlier":
                number, _, name = name.partition(" ")
                yield int(number), name, data

    @property
    def snapshot(self) -> Snapshot:
        waveforms = {
            name: Waveform(
                self.arrays.get(f"waveform {name}", np.empty(0)),
                stamp_s,
                severity,
                summary=bytes(self.arrays.get(f"summary {name}", b"")),
            )
            for name, (stamp_s, severity) in self.detail["waveforms"].items()
        }
        return Snapshot(**self._join(self.detail, _SNAPSHOT), waveforms=waveforms)

    @property
    def proposal(self) -> Proposal | None:
        """The recorded proposal. On most ticks its estimate lacks the long vectors, such as
        pictures."""
        if (kept := self.detail.get("proposal")) is None:
            return None
        estimate = self._estimate(kept["estimate"]) if "estimate" in kept else None
        return Proposal(**self._join(kept, _PROPOSAL), estimate=estimate)

    def _join(self, others: State, names: tuple[str, ...]) -> State:
        return {name: self.arrays[name] for name in names if name in self.arrays} | {
            name: layout.from_json(others[name]) for name in names if name in others
        }

    def _estimate(self, kept: State) -> Estimate:
        unpacked = unpack(kept["quantities"], self.arrays["estimate"], lists=False)
        quantities = {key: Quantity(*parts) for key, parts in unpacked}
        instruments = {
            name: InstrumentState(**state) for name, state in kept.get("instruments", {}).items()
        }
        whole: State = kept | {"quantities": quantities, "instruments": instruments}
        return Estimate(**whole)
