"""Writes a loop's recording, and keeps it inside its share of the disk.

Each record is in the operating system's hands when its call returns, so it survives `kill -9`.
Nothing is synced: a power cut can lose the newest segment.
"""

import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from beamhelm.core.errors import JournalError
from beamhelm.core.protocols import State
from beamhelm.core.status import Event
from beamhelm.core.tick import Tick
from beamhelm.store.flight import layout

SEGMENTS = 16
LOG_BYTES = 500_000
"""The write-ahead log is folded into the segment this often, between ticks."""
RETRY_S = 1.0

Checkpoint = Callable[[], tuple[State, Mapping[str, bytes]]]
"""All that replay needs to go on from here: the state, and compressed files by their hashes."""


class Recorder:
    def __init__(self, folder: Path, budget_bytes: float, checkpoint: Checkpoint) -> None:
        self._folder, self._budget, self._checkpoint = folder, budget_bytes, checkpoint
        self._db: sqlite3.Connection | None = None
        self._path = folder
        self.problem = "the flight recorder has not started"
        """Why nothing can be recorded; empty while all is well."""
        self._fold_at = min(LOG_BYTES, budget_bytes / SEGMENTS / 2)
        self._tried_s = -RETRY_S
        self._committed = self._logged = self._size = self._limit = 0
        self._stamps_s: dict[str, float] = {}

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        if self._db is None:
            raise JournalError(self.problem)
        try:
            with self._db:
                yield self._db
        except (sqlite3.Error, OSError) as error:
            self._fail(error)
            raise JournalError(self.problem) from error

    def _fail(self, error: Exception) -> None:
        self.problem = f"the flight recorder cannot write to {self._folder}: {error}"
        self.close()

    def commit(self, tick: Tick) -> None:
        with self._writing() as db:
            self._insert(db, tick)

    def finish(self, tick: Tick) -> None:
        with self._writing() as db:
            if self._committed != tick.number:
                self._insert(db, tick)
            outcome = tick.mode, tick.verdict, tick.reason, tick.sent, json.dumps(tick.timings_s)
            db.execute("INSERT INTO outcomes VALUES (?, ?, ?, ?, ?, ?)", (tick.number, *outcome))

    def _insert(self, db: sqlite3.Connection, tick: Tick) -> None:
        detail, arrays = layout.encode(tick, self._stamps_s)
        db.execute("INSERT INTO ticks VALUES (?, ?, ?)", (tick.number, detail, arrays))
        self._stamps_s = {name: one.stamp_s for name, one in tick.snapshot.waveforms.items()}
        self._committed = tick.number
        # Each commit logs whole pages of both tables besides the record itself.
        self._logged += len(detail) + len(arrays) + 16_384

    def note(self, events: Iterable[Event]) -> None:
        """Events that cannot be recorded still reach the log."""
        with suppress(JournalError), self._writing() as db:
            rows = [(event.wall_s, event.level, event.message, event.origin) for event in events]
            db.executemany("INSERT INTO events VALUES (?, ?, ?, ?)", rows)

    def checkpoint(self) -> None:
        """Call after anything but a tick has changed the loop."""
        with suppress(JournalError), self._writing() as db:
            state, files = self._checkpoint()
            text = json.dumps(state)
            db.executemany("INSERT OR IGNORE INTO files VALUES (?, ?)", files.items())
            db.execute("INSERT INTO checkpoints VALUES (?, ?)", (state["loop"]["number"], text))
            self._logged += len(text)

    def keep(self) -> None:
        """Mark the ticks around a trip, so that they outlive ordinary ones."""
        with suppress(OSError):
            paths = layout.segments(self._folder)
            for path in paths[-2 if self._size < self._limit / 4 else -1 :]:
                path.with_suffix(".trip").touch()

    def maintain(self, now_s: float) -> None:
        """Call between ticks: folds the log in, starts the next segment, recovers from a fault."""
        try:
            if self._db is None and now_s - self._tried_s >= RETRY_S:
                self._tried_s = now_s
                self._start_segment()
            elif self._db and (
                # Whoever frees the disk may delete the open segment, and SQLite would not notice.
                not self._path.exists()
                or (self._logged > self._fold_at and self._fold(self._db) > self._limit)
            ):
                self._start_segment()
        except (sqlite3.Error, OSError) as error:
            self._fail(error)

    def _fold(self, db: sqlite3.Connection) -> int:
        db.execute("PRAGMA wal_checkpoint(PASSIVE)")
        self._logged = 0
        self._size = db.execute(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        ).fetchone()[0]
        return int(self._size)

    def _start_segment(self) -> None:
        self.close()
        self._folder.mkdir(parents=True, exist_ok=True)
        paths = layout.segments(self._folder)
        if paths:
            self._tidy(paths[-1])
        path = self._path = self._folder / f"{int(paths[-1].stem) + 1 if paths else 1:08d}.sqlite"
        self._evict()
        try:
            db = self._db = sqlite3.connect(path)
            db.executescript(
                "PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL;"
                f"PRAGMA wal_autocheckpoint = 0; BEGIN; {layout.SCHEMA} COMMIT;"
            )
            self._stamps_s, self.problem = {}, ""
            self.checkpoint()
            if self._db:
                self._limit = int(max(self._budget / SEGMENTS, 2 * self._fold(db)))
        finally:
            # A full disk must not fill with segments that hold nothing.
            if self.problem or not self._db:
                self.close()
                _remove(path)

    def _tidy(self, path: Path) -> None:
        """A killed service leaves its log beside the segment; fold it in, so the file is whole."""
        if path.with_suffix(".sqlite-wal").exists():
            with suppress(sqlite3.Error), closing(sqlite3.connect(path)) as db:
                db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _evict(self) -> None:
        """Oldest first; but segments with a trip go only when they fill half of the budget."""
        sizes = {path: path.stat().st_size for path in layout.segments(self._folder)}
        tripped = [path for path in sizes if path.with_suffix(".trip").exists()]
        ordinary = [path for path in sizes if path not in tripped]
        # The rest is room for the new segment and its log.
        while sum(sizes.values()) > self._budget * (1 - 3 / SEGMENTS):
            crowded = sum(sizes[path] for path in tripped) > self._budget / 2
            path = (tripped if crowded or not ordinary else ordinary).pop(0)
            del sizes[path]
            _remove(path)

    def close(self) -> None:
        db, self._db = self._db, None
        if db:
            with suppress(sqlite3.Error):
                db.close()


def _remove(path: Path) -> None:
    for suffix in (".sqlite", ".sqlite-wal", ".sqlite-shm", ".trip"):
        path.with_suffix(suffix).unlink(missing_ok=True)
