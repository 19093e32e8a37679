"""Keeps a recording's folder in order: its budget, its reserve, and what a crash left behind."""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from beamhelm.store.flight import layout
from beamhelm.store.flight.log import connect, fold, read_logs

_UNFINISHED = ("-log", "-reserve", "-wal", "-journal")


def next_segment(folder: Path) -> Path:
    paths = layout.segments(folder)
    return folder / f"{int(paths[-1].stem) + 1 if paths else 1:08d}.sqlite"


def files_of(segment: Path) -> list[Path]:
    return [*segment.parent.glob(f"{segment.stem}.*")]


def remove(segment: Path) -> None:
    for path in files_of(segment):
        path.unlink(missing_ok=True)


def finish_segments(folder: Path) -> None:
    """Makes whole the segments that a kill, a full disk or a reader kept from being finished."""
    unfinished = {path for path in folder.iterdir() if path.name.endswith(_UNFINISHED)}
    for segment in {path.with_suffix(".sqlite") for path in unfinished} & {
        *layout.segments(folder)
    }:
        with suppress(sqlite3.Error, OSError), closing(connect(segment)) as db:
            # Version 1 used SQLite's own log, which closing the connection folds in.
            fold(db, read_logs(segment))
            for log in layout.logs(segment):
                log.unlink(missing_ok=True)


def evict(folder: Path, most_bytes: float) -> None:
    """Deletes old segments first. Those with a trip go only when they take two thirds of the
    room."""
    sizes = dict.fromkeys(layout.segments(folder), 0)
    for path in folder.iterdir():
        if (segment := path.with_suffix(".sqlite")) in sizes:
            sizes[segment] += path.stat().st_size
    tripped = [path for path in sizes if path.with_suffix(".trip").exists()]
    ordinary = [path for path in sizes if path not in tripped]
    while sum(sizes.values()) > most_bytes:
        crowded = sum(sizes[path] for path in tripped) > most_bytes * 2 / 3
        path = (tripped if crowded or not ordinary else ordinary).pop(0)
        del sizes[path]
        remove(path)


def set_aside(path: Path, size: int) -> None:
    """A file of zeros whose blocks are allocated, so that writing over it cannot fill the disk."""
    if path.exists() and path.stat().st_size >= size:
        return
    try:
        with path.open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, size)
    except OSError:
        path.unlink(missing_ok=True)
        raise
