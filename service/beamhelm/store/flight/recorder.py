"""Writes a loop's recording, and keeps it inside its share of the disk.

Each record is in the operating system's hands when its call returns, so it survives `kill -9`.
Nothing is synced: a power cut can lose the newest segment.
"""

import hashlib
import json
import math
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path

from beamhelm.core.errors import JournalError
from beamhelm.core.flat_quantities import Contents
from beamhelm.core.protocols import State
from beamhelm.core.status import Event
from beamhelm.core.text import one_line
from beamhelm.core.tick import Tick
from beamhelm.store.flight import folder, layout, record
from beamhelm.store.flight.log import Log, LogRow, connect, fold
from beamhelm.store.flight.thinning import Thinning

SEGMENTS, SEGMENT_BYTES = 16, 100_000_000
FOLD_BYTES, FOLD_S = 250_000, 2.0
"""The log is folded into the segment this often, between ticks."""
CHECKPOINT_S, CHECKPOINT_SHARE = 60.0, 0.05
"""A replay must start at a checkpoint. There is one this often, within this share of the disk."""
RETRY_S = 1.0
RESERVE_TICKS = 1000
GOING_BACK = ("restore", "return")
"""The procedures that may use the reserve: a full disk must not keep magnets from going back."""

Checkpoint = Callable[[], tuple[State, Mapping[str, bytes]]]
"""All that replay needs to go on from here: the state, and compressed files by their hashes."""


class Recorder:
    def __init__(
        self, path: Path, budget_bytes: float, checkpoint: Checkpoint, all_frames: bool = False
    ) -> None:
        self._folder, self._budget, self._checkpoint = path, budget_bytes, checkpoint
        self.problem = "the flight recorder has not started"
        """Why only a `restore` or a return ramp can be recorded; empty while all is well."""
        self._share = min(budget_bytes / SEGMENTS, SEGMENT_BYTES)
        self._fold_at = min(FOLD_BYTES, self._share / 3)
        self._thinning = Thinning(all_frames)
        self._segment: Path | None = None
        self._db: sqlite3.Connection | None = None
        self._log: Log | None = None
        self._reserve: Log | None = None
        self._going_back = False
        self._files: set[str] = set()
        """The hashes of the files that the segment holds."""
        self._layout: tuple[Contents, str] = {}, ""
        """The latest estimate's layout, and its hash."""
        self._keys = count(1)
        self._committed = self._size = self._limit = 0
        self._tried_s = self._folded_s = self._now_s = self._wall_s = -math.inf
        self._clock_set_back = False
        self._checkpoint_due_s, self._checkpoint_due_bytes = math.inf, 0.0

    @property
    def has_reserve(self) -> bool:
        """Whether a `restore` can be recorded in spite of a `problem`."""
        return self._reserve is not None or (self._folder / "reserve").exists()

    def commit(self, tick: Tick) -> None:
        self._going_back = tick.procedure in GOING_BACK
        if self.problem and not self._going_back:
            raise JournalError(self.problem)
        frames, left_out = self._thinning.frames(tick), self._thinning.vectors_left_out(tick)
        self._append(
            "ticks", (tick.number, *record.encode(tick, frames, left_out, self._keep_layout))
        )
        self._committed = tick.number
        self._clock_set_back |= tick.snapshot.wall_s < self._wall_s - 1
        self._wall_s = tick.snapshot.wall_s

    def finish(self, tick: Tick) -> None:
        if self._committed != tick.number:
            self.commit(tick)
        outcome = tick.mode, tick.verdict, one_line(tick.reason), tick.sent
        self._append("outcomes", (tick.number, *outcome, record.dumps(tick.timings_s)))

    def note(self, events: Iterable[Event]) -> None:
        """Records an event. One that cannot be recorded still reaches the service's log."""
        with suppress(JournalError):
            for event in events:
                texts = map(one_line, (event.message, event.origin, event.by))
                self._append("events", (next(self._keys), event.wall_s, event.level, *texts))

    def checkpoint(self) -> None:
        """Call after anything but a tick has changed the loop."""
        state, files = self._checkpoint()
        procedure = state["loop"]["procedure"]
        self._going_back = bool(procedure) and procedure["name"] in GOING_BACK
        with suppress(JournalError):
            for sha256 in files.keys() - self._files:
                self._append("files", (sha256, files[sha256]))
                self._files.add(sha256)
            self._append("checkpoints", self._checkpoint_row(state))

    def _checkpoint_row(self, state: State) -> LogRow:
        text = json.dumps(state)
        self._checkpoint_due_s = self._now_s + CHECKPOINT_S
        self._checkpoint_due_bytes = self._size + len(text) / CHECKPOINT_SHARE
        return next(self._keys), state["loop"]["number"], text

    def _keep_layout(self, contents: Contents) -> str:
        last, sha256 = self._layout
        # Equal mappings may differ in their order.
        if contents != last or list(contents) != list(last) or sha256 not in self._files:
            sha256 = hashlib.sha256(data := record.dumps(contents).encode()).hexdigest()
            self._layout = contents, sha256
            if sha256 not in self._files:
                self._append("files", (sha256, zlib.compress(data)))
                self._files.add(sha256)
        return sha256

    def _append(self, table: str, row: LogRow) -> None:
        if self._log:
            try:
                self._log.append(table, row)
                return
            except OSError as error:
                self._fail(error)
        if not self._going_back:
            raise JournalError(self.problem)
        try:
            (self._reserve or self._open_reserve()).append(table, row)
        except OSError as error:
            self._close_reserve()
            raise JournalError(self.problem) from error

    def _open_reserve(self) -> Log:
        """Switches to the reserved log, which continues this run's last segment if there is one."""
        segment = self._segment or folder.next_segment(self._folder)
        path = layout.logs(segment)[1]
        if path.exists():
            raise FileExistsError(path)
        (self._folder / "reserve").rename(path)
        segment.touch()
        self._segment, self._reserve = segment, Log(path)
        return self._reserve

    def _fail(self, error: Exception) -> None:
        self.problem = f"the flight recorder cannot write to {self._folder}: {error}"
        self._close_files()

    def keep(self) -> None:
        """Mark the ticks around a trip, so that they outlive ordinary ones."""
        self._thinning.incident(self._now_s)
        with suppress(OSError):
            paths = layout.segments(self._folder)
            for path in paths[-2 if self._size < self._limit / 4 else -1 :]:
                path.with_suffix(".trip").touch()

    def maintain(self, now_s: float) -> None:
        """Call between ticks: folds the log in, starts the next segment, recovers from a fault."""
        self._now_s = now_s
        try:
            if self._log and self._segment:
                if self._log.size > self._fold_at or now_s > self._folded_s + FOLD_S:
                    self._fold(self._segment)
                # Whoever frees the disk may delete the open segment. Within one, time must
                # advance, so that a window can be found by bisection.
                if self._size > self._limit or self._clock_set_back or not self._segment.exists():
                    self._start_segment()
                elif now_s > self._checkpoint_due_s and self._size > self._checkpoint_due_bytes:
                    self.checkpoint()
            elif now_s - self._tried_s >= RETRY_S:
                self._tried_s = now_s
                self._start_segment()
        except (sqlite3.Error, OSError) as error:
            self._fail(error)

    def _fold(self, segment: Path | None) -> None:
        """Moves the log's rows into the segment. While a reader has that locked, the log grows."""
        if not (self._db and self._log and segment and segment.exists()):
            return
        try:
            fold(self._db, self._log.rows)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
        else:
            self._log.clear()
        self._size, self._folded_s = segment.stat().st_size + self._log.size, self._now_s

    def _start_segment(self) -> None:
        self._finish_segment()
        self._folder.mkdir(parents=True, exist_ok=True)
        folder.finish_segments(self._folder)
        if self._segment and not layout.logs(self._segment)[1].exists():
            self._close_reserve()
        segment = folder.next_segment(self._folder)
        state, files = self._checkpoint()
        reserve_bytes = self._reserve_bytes(state, files)
        # The rest is room for the new segment and its log.
        folder.evict(self._folder, self._budget - reserve_bytes - 2.5 * self._share)
        if reserve_bytes:
            folder.set_aside(self._folder / "reserve", reserve_bytes)
        try:
            self._log = Log(layout.logs(segment)[0])
            self._db, self._size = connect(segment), 0
            for row in files.items():
                self._log.append("files", row)
            self._log.append("checkpoints", self._checkpoint_row(state))
            self._fold(segment)
        except (sqlite3.Error, OSError):
            # A full disk must not fill with segments that hold nothing.
            self._close_files()
            folder.remove(segment)
            raise
        self._close_reserve()
        self._segment, self._files = segment, set(files)
        self._limit = int(max(self._share, 2 * self._size))
        self._thinning.start_segment()
        self.problem, self._clock_set_back = "", False

    def _reserve_bytes(self, state: State, files: Mapping[str, bytes]) -> int:
        if not state["actuators"]:
            return 0
        tick_bytes = 1000 + 25 * len(state["sensors"]) + 60 * len(state["actuators"])
        return int(min(self._share, sum(map(len, files.values())) + RESERVE_TICKS * tick_bytes))

    def _finish_segment(self) -> None:
        self._fold(self._segment)
        if self._log and self._segment and not self._log.size:
            layout.logs(self._segment)[0].unlink(missing_ok=True)
        self._close_files()

    def _close_files(self) -> None:
        if self._log:
            self._log.close()
        if self._db:
            self._db.close()
        self._log = self._db = None

    def _close_reserve(self) -> None:
        if self._reserve:
            self._reserve.close()
        self._reserve = None

    def close(self) -> None:
        with suppress(sqlite3.Error, OSError):
            self._finish_segment()
        self._close_files()
        self._close_reserve()
