"""Opens a history's SQLite files. They use a rollback journal, which works on NFS too."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from beamhelm.core.errors import BeamhelmError

VERSION = 1
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


@contextmanager
def writing(path: Path, schema: str) -> Iterator[sqlite3.Connection]:
    """One transaction. A damaged file is renamed, so that the next call starts a new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path)) as db:
            if not _version(db, path):
                # Small pages waste less beside rows of a few kilobytes.
                db.executescript(
                    "PRAGMA page_size = 1024;"
                    f"BEGIN; {schema} PRAGMA user_version = {VERSION}; COMMIT;"
                )
            with db:
                yield db
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorcode", None) in _DAMAGED:
            path.replace(path.with_suffix(".damaged"))
        raise


@contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection | None]:
    """None if nothing has been written yet."""
    if not path.is_file():
        yield None
        return
    try:
        # After a kill, a half-made transaction has to be rolled back. A read-only file opens too.
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=rw", uri=True)) as db:
            yield db if _version(db, path) else None
    except sqlite3.Error as error:
        raise BeamhelmError(f"{path} cannot be read: {error}") from error


def _version(db: sqlite3.Connection, path: Path) -> int:
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > VERSION:
        raise BeamhelmError(
            f"{path} has format version {version}, and this Beamhelm reads up to {VERSION}; "
            "upgrade Beamhelm"
        )
    return version
