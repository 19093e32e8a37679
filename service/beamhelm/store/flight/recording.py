"""Reads a recording, which may still be growing."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from beamhelm.core.errors import BeamhelmError
from beamhelm.core.files import check_file
from beamhelm.core.protocols import State
from beamhelm.core.status import Event
from beamhelm.core.wiring import group_rows
from beamhelm.store.flight import layout
from beamhelm.store.flight.record import Record
from beamhelm.store.flight.segment import DAMAGE, END, Segment


@dataclass(frozen=True)
class Stretch:
    """The ticks from one checkpoint to the next, with what was true when they began."""

    source: Segment
    state: State
    """`name`, `config`, `model_hash`, the device names `sensors`, `actuators` and `conditions`,
    and the states of the `loop`, the `policy` and the `channels`."""
    after: int
    """The number of the tick before its first. A time window may put this after the checkpoint."""
    until: int

    @property
    def segment(self) -> Path:
        return self.source.path

    @property
    def rows(self) -> dict[str, slice]:
        """Where `setpoints`, `conditions`, `readbacks` and `sensors` lie in a record's `values`."""
        return group_rows(self.names)

    @property
    def names(self) -> dict[str, list[str]]:
        state = self.state
        return {
            "setpoints": state["actuators"],
            "conditions": state["conditions"],
            "readbacks": state["actuators"],
            "sensors": state["sensors"],
            "helpers": state.get("helpers", []),
        }

    def records(self, from_checkpoint: bool = False) -> Iterator[Record]:
        after = self.state["loop"]["number"] if from_checkpoint else self.after
        return self.source.records(after, self.until)

    def file(self, sha256: str) -> bytes:
        try:
            return self.source.file(sha256)
        except DAMAGE as error:
            raise BeamhelmError(f"{self.segment} is damaged: {error}") from error


class Recording:
    """A loop's recording folder, or one segment of it, between two Unix times.

    Damage ends no reading: `on_loss` is told once of each thing that is lost.
    """

    def __init__(
        self,
        path: Path | str,
        since_s: float = -math.inf,
        until_s: float = math.inf,
        on_loss: Callable[[str], None] = warnings.warn,
    ) -> None:
        self.path = path = Path(path)
        self.since_s, self.until_s, self._on_loss = since_s, until_s, on_loss
        self.losses: list[str] = []
        if not path.exists():
            raise BeamhelmError(f"{path}: not a recording: no such file or folder")
        folder = path / "recording" if (path / "recording").is_dir() else path
        self.segments = layout.segments(folder) if path.is_dir() else [path]
        if not self.segments:
            raise BeamhelmError(
                f"{path}: not a recording: it holds no segment such as 00000001.sqlite"
            )
        self._finished: dict[Path, tuple[Segment, list[tuple[int, int, int]]]] = {}

    def __len__(self) -> int:
        return sum(until - after for _, spans in self._open() for _, after, until in spans)

    @property
    def windowed(self) -> bool:
        return math.isfinite(self.since_s) or math.isfinite(self.until_s)

    def require_ticks(self) -> None:
        if not any(spans for _, spans in self._open()):
            state = "damaged, and no tick is left" if self.losses else "no tick has been recorded"
            raise BeamhelmError(f"{self.path}: {state}{' in that time' * self.windowed}")

    def stretches(self) -> Iterator[Stretch]:
        for segment, spans in self._open():
            for key, after, until in spans:
                if state := segment.state(key):
                    yield Stretch(segment, state, after, until)

    def records(self) -> Iterator[Record]:
        for segment, spans in self._open():
            for _, after, until in spans:
                yield from segment.records(after, until)

    def newest(self) -> tuple[Stretch, Record] | None:
        for segment, spans in reversed([*self._open()]):
            for key, after, until in reversed(spans):
                state, records = segment.state(key), [*segment.records(until - 1, until)]
                if state and records:
                    return Stretch(segment, state, after, until), records[0]
        return None

    def events(self) -> list[Event]:
        """Every command with its origin and its operator, and every trip."""
        events = (event for segment, _ in self._open() for event in segment.events())
        return [event for event in events if self.since_s <= event.wall_s <= self.until_s]

    def _open(self) -> Iterator[tuple[Segment, list[tuple[int, int, int]]]]:
        """Each segment, with each stretch's checkpoint, the tick before its first, and its last."""
        for path in self.segments:
            # The recorder may have deleted it meanwhile.
            if not path.exists():
                continue
            if path in self._finished:
                yield self._finished[path]
                continue
            check_file(path)
            growing = any(log.exists() for log in (*layout.logs(path), layout.beside(path, "wal")))
            segment = Segment(path, self._lose)
            opened = segment, self._spans(segment)
            if not growing:
                self._finished[path] = opened
            yield opened

    def _spans(self, segment: Segment) -> list[tuple[int, int, int]]:
        if not (marks := segment.checkpoints()):
            return []
        lasts = segment.last_ticks([*(after for _, after in marks[1:]), END])
        spans = [(key, after, last) for (key, after), last in zip(marks, lasts, strict=True)]
        if self.windowed and lasts[-1] > marks[0][1]:
            inside = segment.window(marks[0][1], lasts[-1], self.since_s, self.until_s)
            spans = [
                (key, max(after, start), min(last, end))
                for start, end in inside
                for key, after, last in spans
            ]
        return [span for span in spans if span[2] > span[1]]

    def _lose(self, message: str) -> None:
        if message not in self.losses:
            self.losses.append(message)
            self._on_loss(message)
