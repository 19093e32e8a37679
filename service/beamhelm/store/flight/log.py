"""The log that takes a segment's rows first, and how they are moved into the segment.

Appending a row is one system call. It needs no lock, so no reader can delay a tick, and no shared
memory, which SQLite's own write-ahead log needs and NFS cannot give.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgpack

from beamhelm.store.flight import layout

LogRow = Sequence[Any]
LogRows = dict[str, list[LogRow]]
"""Rows by table. Each row begins with its key."""


class Log:
    """Writes over the file from its start, so that room which was set aside is used in place."""

    def __init__(self, path: Path) -> None:
        path.touch()
        self._file = path.open("r+b", buffering=0)
        self._pack = msgpack.Packer().pack
        self.rows: LogRows = defaultdict(list)
        self.size = 0

    def append(self, table: str, row: LogRow) -> None:
        # The version comes last, so an entry that was cut short never looks whole.
        entry = memoryview(self._pack((table, row, layout.VERSION)))
        self.size += len(entry)
        while entry:
            entry = entry[self._file.write(entry) :]
        self.rows[table].append(row)

    def clear(self) -> None:
        self._file.seek(0)
        self._file.truncate()
        self.rows, self.size = defaultdict(list), 0

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()


def read_logs(segment: Path) -> LogRows:
    """The whole entries. A kill or a full disk may have left part of one at the end."""
    rows: LogRows = defaultdict(list)
    for path in layout.logs(segment):
        with suppress(OSError, ValueError, TypeError), path.open("rb") as file:
            for table, row, version in msgpack.Unpacker(file, max_buffer_size=0):
                if version != layout.VERSION or table not in layout.TABLES:
                    break
                rows[table].append(row)
    return rows


def connect(segment: Path) -> sqlite3.Connection:
    """Opens a segment for writing. The connection never waits for a reader."""
    return sqlite3.connect(segment, timeout=0, isolation_level=None)


def fold(db: sqlite3.Connection, rows: LogRows) -> None:
    """Adds the rows to the segment in one transaction. Adding them again changes nothing."""
    db.execute("PRAGMA synchronous = OFF")
    with db:
        db.execute("BEGIN EXCLUSIVE")
        if not db.execute("PRAGMA user_version").fetchone()[0]:
            db.execute(f"PRAGMA application_id = {layout.APPLICATION_ID}")
            db.execute(f"PRAGMA user_version = {layout.VERSION}")
            for table, columns in layout.TABLES.items():
                db.execute(f"CREATE TABLE {table} ({columns})")
        for table, found in rows.items():
            places = ", ".join("?" for _ in layout.TABLES[table].split(","))
            db.executemany(f"INSERT OR IGNORE INTO {table} VALUES ({places})", found)
