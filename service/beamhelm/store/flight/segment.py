"""Reads one segment, with whatever is still in its log, and as much as is left of a damaged one."""

import json
import sqlite3
import weakref
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile

import numpy as np

from beamhelm.core.errors import BeamhelmError
from beamhelm.core.protocols import State
from beamhelm.core.status import Event
from beamhelm.core.times import show_time
from beamhelm.store.flight import layout
from beamhelm.store.flight.log import LogRow, read_logs
from beamhelm.store.flight.record import Record

MAX_FILE_BYTES = 500_000_000
BATCH, BATCH_BYTES = 256, 10_000_000
"""Rows are read in batches, since the recorder cannot add to the segment during a read."""
PAGE_BYTES = 4096
END = 2**62
DAMAGE = (sqlite3.Error, zlib.error, ValueError, KeyError, TypeError)


class Segment:
    """A segment with the ticks that it had when it was opened. `on_loss` is told of damage."""

    def __init__(self, path: Path, on_loss: Callable[[str], None]) -> None:
        self.path = self._source = path
        self._on_loss = on_loss
        self._layouts: dict[str, State] = {}
        # The log comes first: what leaves it meanwhile is then found in the file.
        self._logged = read_logs(path)
        self.version = 0
        """The file's format version; zero while everything is still in the log."""
        self._last_whole = END
        unfinished = any(layout.beside(path, end).exists() for end in ("log", "wal", "journal"))
        try:
            if not unfinished and path.stat().st_size % PAGE_BYTES:
                raise sqlite3.DatabaseError("it is cut short")
            self._identify()
        except sqlite3.Error as error:
            self._salvage(error)
        if not (self.version or self._logged or unfinished or self._source != path):
            on_loss(f"{path} is empty")

    def _identify(self) -> None:
        with self._reading() as db:
            if not db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
                return
            if db.execute("PRAGMA application_id").fetchone()[0] != layout.APPLICATION_ID:
                raise BeamhelmError(f"{self.path}: not a Beamhelm recording")
            self.version = db.execute("PRAGMA user_version").fetchone()[0]
        if self.version > layout.VERSION:
            raise BeamhelmError(
                f"{self.path}: this recording has format version {self.version}, and this "
                f"Beamhelm reads up to {layout.VERSION}; upgrade Beamhelm"
            )

    def _salvage(self, cause: Exception) -> None:
        """Reads a copy of the file's whole pages. SQLite would take part of a page for a page."""
        if not self.path.exists():
            return
        pages = self.path.stat().st_size // PAGE_BYTES
        with self.path.open("rb") as damaged, NamedTemporaryFile(delete=False) as copy:
            self._source, self._logged = Path(copy.name), {}
            weakref.finalize(self, self._source.unlink)
            header = bytearray(damaged.read(PAGE_BYTES))
            # SQLite refuses a file that has fewer pages than its header says.
            header[28:32] = pages.to_bytes(4)
            copy.writelines([header, *(damaged.read(PAGE_BYTES) for _ in range(pages - 1))])
        on_loss, self._on_loss = self._on_loss, lambda _: None
        last = None
        try:
            self._identify()
        except sqlite3.Error:
            self.version = 0
        for last in self.records(0, END):  # noqa: B007
            pass
        # The newest tick's outcome may be on a page that is gone.
        ends = [number for number, *_ in self._rows("outcomes", "sent", 0, END)]
        self._last_whole = min(last.number, ends[-1]) if last and ends else 0
        on_loss(self._loss(cause, self._last_whole))

    def _loss(self, cause: Exception, after: int) -> str:
        found = [*self._rows("ticks", "detail", after - 1, after, quiet=True)] if after else []
        if not found:
            return f"{self.path} is damaged ({cause}), and its ticks are lost"
        when = show_time(json.loads(found[0][1])["wall_s"])
        return f"{self.path} is damaged ({cause}): what followed tick {after} at {when} is lost"

    @contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection]:
        if layout.beside(self._source, "wal").exists():
            access = "mode=ro"
        elif any(layout.beside(self._source, end).exists() for end in ("log", "journal")):
            # After a kill, a half-made transaction has to be rolled back first.
            access = "mode=rw"
        else:
            # There is no writer, and this reads from a read-only folder too.
            access = "immutable=1"
        with closing(
            sqlite3.connect(f"{self._source.absolute().as_uri()}?{access}", uri=True)
        ) as db:
            db.execute("PRAGMA trusted_schema = OFF")
            yield db

    def _rows(
        self, table: str, columns: str, after: int, until: int, quiet: bool = False
    ) -> Iterator[LogRow]:
        """Key and columns, in the order of the keys. A row from the log has every column."""
        query = f"SELECT rowid, {columns} FROM {table} WHERE rowid > ? AND rowid <= ? ORDER BY 1"
        batch: list[LogRow] = []
        try:
            if self.version:
                with self._reading() as db:
                    while _fill(batch, db.execute(query, (after, until))):
                        yield from batch
                        after, batch = batch[-1][0], []
        except sqlite3.Error as error:
            yield from batch
            if not quiet:
                self._lose(error, table, batch[-1][0] if batch else after)
            return
        yield from (row for row in self._logged.get(table, ()) if after < row[0] <= until)

    def _lose(self, error: Exception, table: str, after: int) -> None:
        # The recorder deletes old segments while they are being read.
        if not self.path.exists():
            self._on_loss(f"{self.path} was deleted while it was being read")
        elif table in ("ticks", "outcomes"):
            self._on_loss(self._loss(error, after))
        else:
            self._on_loss(f"{self.path} is damaged ({error}): some of its {table} are lost")

    def checkpoints(self) -> list[tuple[int, int]]:
        """Each checkpoint's key, and the tick that it follows."""
        return [(row[0], row[1]) for row in self._rows("checkpoints", "after_tick", 0, END)]

    def state(self, key: int) -> State | None:
        try:
            for *_, text in self._rows("checkpoints", "state", key - 1, key):
                return dict(json.loads(text, object_hook=self._with_array))
        except DAMAGE as error:
            self._lose(error, "checkpoints", key)
        return None

    def _with_array(self, kept: State) -> State:
        """Fetches a large array, which is stored as a file."""
        if "array_sha256" not in kept:
            return kept
        array = np.frombuffer(self.file(kept["array_sha256"]), kept["dtype"])
        return {"array": array.reshape(kept["shape"])}

    def last_ticks(self, limits: list[int]) -> list[int]:
        """For each limit, the last tick that is not beyond it; or zero."""
        query = "SELECT coalesce(max(number), 0) FROM ticks WHERE number <= ?"
        limits = [min(limit, self._last_whole) for limit in limits]
        found = [0] * len(limits)
        try:
            if self._last_whole < END:
                return limits
            if self.version:
                with self._reading() as db:
                    found = [db.execute(query, (limit,)).fetchone()[0] for limit in limits]
        except sqlite3.Error:
            self._last_whole = max((row[0] for row in self._rows("ticks", "0", 0, END)), default=0)
            return self.last_ticks(limits)
        logged = [0, *(row[0] for row in self._logged.get("ticks", ()))]
        return [
            max(one, logged[bisect_right(logged, limit) - 1])
            for one, limit in zip(found, limits, strict=True)
        ]

    def window(
        self, after: int, until: int, since_s: float, until_s: float
    ) -> list[tuple[int, int]]:
        """Narrows the ticks after `after` and up to `until` to those between these Unix times."""

        @cache
        def wall_s(number: int) -> float:
            # A full disk leaves a gap in the numbers, and the next tick then stands in.
            for last in (number, until):
                for row in self._rows("ticks", "detail", number - 1, last):
                    return float(json.loads(row[1])["wall_s"])
            return until_s

        # The last tick is looked at apart: it is the first after a clock was set back, if one was.
        numbers = range(after + 1, until)
        last = [(until - 1, until)] if since_s <= wall_s(until) <= until_s else []
        if not numbers or wall_s(numbers[0]) > until_s or wall_s(numbers[-1]) < since_s:
            return last
        first, end = 0, len(numbers)
        if wall_s(numbers[0]) < since_s:
            first = bisect_left(numbers, since_s, key=wall_s)
        if wall_s(numbers[-1]) > until_s:
            end = bisect_right(numbers, until_s, first, key=wall_s)
        if last and end == len(numbers):
            return [(after + first, until)]
        return [(after + first, after + end), *last]

    def records(self, after: int, until: int) -> Iterator[Record]:
        columns = "mode, verdict, reason, sent, timings_s"
        outcomes = {row[0]: row[1:] for row in self._rows("outcomes", columns, after, until)}
        for number, text, blob in self._rows("ticks", "detail, arrays", after, until):
            try:
                record = Record.decode(number, text, blob, outcomes.get(number), self._layout)
            except DAMAGE as error:
                self._lose(error, "ticks", number - 1)
                return
            yield record

    def _layout(self, sha256: str) -> State:
        if sha256 not in self._layouts:
            self._layouts[sha256] = json.loads(self.file(sha256))
        return self._layouts[sha256]

    def file(self, sha256: str) -> bytes:
        """Raises one of `DAMAGE` if it cannot be read."""
        data = dict(map(tuple, self._logged.get("files", ()))).get(sha256)
        if data is None:
            with self._reading() as db:
                (data,) = db.execute(
                    "SELECT zlib FROM files WHERE sha256 = ?", (sha256,)
                ).fetchone()
        return zlib.decompressobj().decompress(data, MAX_FILE_BYTES)

    def events(self) -> Iterator[Event]:
        fields = layout.EVENT_FIELDS[: 4 if self.version == 1 else None]
        for _, *row in self._rows("events", ", ".join(fields), 0, END):
            yield Event(**dict(zip(fields, row, strict=True)))


def _fill(batch: list[LogRow], cursor: sqlite3.Cursor) -> bool:
    """Whether there was any row. A batch is cut short where ticks hold camera frames."""
    size = 0
    with closing(cursor):
        for row in cursor:
            batch.append(row)
            size += len(row[-1]) if isinstance(row[-1], bytes) else 0
            if size > BATCH_BYTES or len(batch) == BATCH:
                break
    return bool(batch)
