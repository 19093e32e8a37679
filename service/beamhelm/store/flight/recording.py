"""Reads a recording, which may still be growing."""

import json
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from beamhelm.core.errors import BeamhelmError
from beamhelm.core.protocols import State
from beamhelm.core.status import Event
from beamhelm.store.flight import layout
from beamhelm.store.flight.layout import Record

MAX_FILE_BYTES = 500_000_000
BATCH, BATCH_BYTES = 256, 10_000_000
"""Read in one transaction. A long one would keep the recorder's log from being reused."""


@dataclass(frozen=True)
class Stretch:
    """The ticks from one checkpoint to the next, with what was true when they began."""

    segment: Path
    state: State
    """`name`, `config`, `model_hash`, the device names `sensors`, `actuators` and `conditions`,
    and the states of the `loop`, the `policy` and the `channels`."""
    until: int

    @property
    def rows(self) -> dict[str, slice]:
        """Where `setpoints`, `conditions`, `readbacks` and `sensors` lie in a record's `values`."""
        rows, start = {}, 0
        for part, names in self.names.items():
            rows[part], start = slice(start, start + len(names)), start + len(names)
        return rows

    @property
    def names(self) -> dict[str, list[str]]:
        state = self.state
        return {
            "setpoints": state["actuators"],
            "conditions": state["conditions"],
            "readbacks": state["actuators"],
            "sensors": state["sensors"],
        }

    def records(self) -> Iterator[Record]:
        after = self.state["loop"]["number"]
        query = (
            "SELECT number, detail, arrays, mode, verdict, reason, sent, timings_s FROM ticks "
            "LEFT JOIN outcomes USING (number) WHERE number > ? AND number <= ? "
            "ORDER BY number LIMIT ?"
        )
        with _reading(self.segment) as db:
            while rows := _batch(db.execute(query, (after, self.until, BATCH))):
                yield from [Record.decode(*row) for row in rows]
                after = rows[-1][0]

    def file(self, sha256: str) -> bytes:
        with _reading(self.segment) as db:
            (data,) = db.execute("SELECT zlib FROM files WHERE sha256 = ?", (sha256,)).fetchone()
            return zlib.decompressobj().decompress(data, MAX_FILE_BYTES)


class Recording:
    """A loop's recording folder, or one segment of it."""

    def __init__(self, path: Path | str) -> None:
        path = Path(path)
        folder = path / "recording" if (path / "recording").is_dir() else path
        self.segments = [path] if path.is_file() else layout.segments(folder)
        if not self.segments:
            cause = (
                "it holds no segment such as 00000001.sqlite"
                if path.exists()
                else "no such file or folder"
            )
            raise BeamhelmError(f"{path}: not a recording: {cause}")

    def __len__(self) -> int:
        count = 0
        for segment in self._present():
            with _reading(segment) as db:
                # Asked for in one SELECT, the two ends would cost a scan of the whole table.
                count += db.execute(
                    "SELECT coalesce((SELECT max(number) FROM ticks)"
                    " - (SELECT min(number) FROM ticks) + 1, 0)"
                ).fetchone()[0]
        return count

    def stretches(self) -> Iterator[Stretch]:
        for segment in self._present():
            with _reading(segment) as db:
                (last,) = db.execute("SELECT coalesce(max(number), 0) FROM ticks").fetchone()
                marks = db.execute(
                    "SELECT rowid, after_tick FROM checkpoints ORDER BY rowid"
                ).fetchall()
            for (row, after), (_, until) in zip(marks, [*marks[1:], (0, last)], strict=False):
                if min(until, last) > after:
                    with _reading(segment) as db:
                        (text,) = db.execute(
                            "SELECT state FROM checkpoints WHERE rowid = ?", (row,)
                        ).fetchone()
                        state = json.loads(text)
                    yield Stretch(segment, state, min(until, last))

    def records(self) -> Iterator[Record]:
        for stretch in self.stretches():
            yield from stretch.records()

    def events(self) -> list[Event]:
        """Every command with its origin, and every trip."""
        found = []
        for segment in self._present():
            with _reading(segment) as db:
                rows = db.execute("SELECT * FROM events ORDER BY rowid").fetchall()
                found += [Event(**dict(zip(Event.model_fields, row, strict=False))) for row in rows]
        return found

    def _present(self) -> Iterator[Path]:
        """The recorder may delete old segments meanwhile, and a kill may leave a blank new one."""
        for segment in self.segments:
            if segment.exists():
                with _reading(segment, check=False) as db:
                    blank = not db.execute("SELECT count(*) FROM sqlite_schema").fetchone()[0]
                if not blank or len(self.segments) == 1:
                    yield segment


def _batch(cursor: sqlite3.Cursor) -> list[tuple[Any, ...]]:
    """Cut short where ticks hold camera frames."""
    rows, size = [], 0
    with closing(cursor):
        for row in cursor:
            rows.append(row)
            size += len(row[2])
            if size > BATCH_BYTES:
                break
    return rows


@contextmanager
def _reading(segment: Path, check: bool = True) -> Iterator[sqlite3.Connection]:
    # Without a log there is no writer, and `immutable` then reads from a read-only folder too.
    access = "mode=ro" if segment.with_name(f"{segment.name}-wal").exists() else "immutable=1"
    try:
        with closing(sqlite3.connect(f"{segment.resolve().as_uri()}?{access}", uri=True)) as db:
            db.execute("PRAGMA trusted_schema = OFF")
            if check and db.execute("PRAGMA application_id").fetchone()[0] != layout.APPLICATION_ID:
                raise BeamhelmError(f"{segment}: not a Beamhelm recording")
            if (version := db.execute("PRAGMA user_version").fetchone()[0]) > layout.VERSION:
                raise BeamhelmError(
                    f"{segment}: this recording has format version {version}, and this Beamhelm "
                    f"reads up to {layout.VERSION}; upgrade Beamhelm"
                )
            yield db
    except (sqlite3.Error, zlib.error, ValueError, KeyError, TypeError) as error:
        raise BeamhelmError(f"{segment}: not a recording, or a damaged one: {error}") from error
