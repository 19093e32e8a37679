"""A loop's commands, trips and warnings, across restarts."""

import math
import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from beamhelm.core.status import Event
from beamhelm.core.text import one_line, without_numbers
from beamhelm.core.times import show_time
from beamhelm.store.history.database import reading, writing

FILE = "events.sqlite"
SCHEMA = """
CREATE TABLE events (
    id INTEGER PRIMARY KEY, wall_s REAL, last_s REAL, count INTEGER,
    kind TEXT, level TEXT, message TEXT, origin TEXT, by TEXT
);
CREATE INDEX by_kind ON events (kind);
"""
FOLD_S, FOLD_ROWS = 3600.0, 50
"""A repeat is counted on its earlier line if that is this recent."""
YEAR_S = 366 * 86400.0
MAX_CHARACTERS = 2000
STARTED, STOPPED = "the service has started", "the service has stopped"

EventKind = Literal["command", "trip", "warning", "info"]
"""A crash counts as a trip, and a refused command as a command."""


class Entry(Event):
    """An event that happened `count` times, from `wall_s` to `last_s`."""

    id: int
    kind: EventKind
    last_s: float
    count: int

    def __str__(self) -> str:
        sender = ", ".join(filter(None, (self.by, self.origin)))
        repeats = f" [{self.count} times, until {show_time(self.last_s)}]" if self.count > 1 else ""
        line = f"{show_time(self.wall_s)}  {self.kind:7}  {self.message}{repeats}"
        return f"{line} [by {sender}]" if sender else line


def add_events(folder: Path, events: Iterable[Event], budget_bytes: float) -> None:
    with writing(folder / FILE, SCHEMA) as db:
        for event in events:
            _add(db, event)
            _evict(db, budget_bytes, event.wall_s)


def _kind(event: Event) -> EventKind:
    if event.level == "error":
        return "trip"
    return "command" if event.origin or event.by else event.level


def _add(db: sqlite3.Connection, event: Event) -> None:
    texts = [one_line(text[:MAX_CHARACTERS]) for text in (event.message, event.origin, event.by)]
    kind = _kind(event)
    if (earlier := _repeated(db, kind, texts, event.wall_s)) is not None:
        query = "UPDATE events SET count = count + 1, last_s = ? WHERE id = ?"
        db.execute(query, (event.wall_s, earlier))
    else:
        row = event.wall_s, event.wall_s, kind, event.level, *texts
        db.execute("INSERT INTO events VALUES (NULL, ?, ?, 1, ?, ?, ?, ?, ?)", row)


def _repeated(db: sqlite3.Connection, kind: str, texts: list[str], wall_s: float) -> int | None:
    """Finds the earlier line that an event repeats. The search stops at a command, a trip or a
    start, so that their order stays true."""
    if kind == "trip" or texts[0] in (STARTED, STOPPED):
        return None
    query = "SELECT id, last_s, kind, message, origin, by FROM events ORDER BY id DESC LIMIT ?"
    pattern = without_numbers(texts[0])
    for key, last_s, its_kind, *its_texts in db.execute(query, (FOLD_ROWS,)).fetchall():
        same = its_texts == texts if kind == "command" else without_numbers(its_texts[0]) == pattern
        if same and its_kind == kind and 0 <= wall_s - last_s <= FOLD_S:
            return int(key)
        if "command" in (kind, its_kind) or its_kind == "trip" or its_texts[0] == STARTED:
            break
    return None


def _evict(db: sqlite3.Connection, budget_bytes: float, now_s: float) -> None:
    """Only a full file loses anything: first what is over a year old, and then the oldest of the
    most numerous kind. A flood of warnings thus never costs a trip or a command."""

    def pragma(name: str) -> int:
        return int(db.execute(f"PRAGMA {name}").fetchone()[0])

    while (pragma("page_count") - pragma("freelist_count")) * pragma("page_size") > budget_bytes:
        counts = "SELECT count(*), kind FROM events GROUP BY kind ORDER BY 1 DESC"
        if not (most := db.execute(counts).fetchone()):
            return
        delete = (
            "DELETE FROM events WHERE id IN (SELECT id FROM events WHERE {} ORDER BY id LIMIT ?)"
        )
        batch = 1 + most[0] // 20
        if not db.execute(delete.format("last_s < ?"), (now_s - YEAR_S, batch)).rowcount:
            db.execute(delete.format("kind = ?"), (most[1], batch))


def find_events(
    folder: Path,
    since_s: float = -math.inf,
    until_s: float = math.inf,
    search: str = "",
    kind: EventKind | None = None,
    before: int | None = None,
    limit: int | None = None,
) -> list[Entry]:
    """Newest first. Each word of `search` must be in the message, the origin or the operator's
    name, in any letter case. `before` is the `id` at which an earlier answer ended."""
    conditions: list[tuple[str, object]] = [("last_s >= ?", since_s), ("wall_s <= ?", until_s)]
    conditions += [("kind = ?", kind)] * bool(kind) + [("id < ?", before)] * (before is not None)
    text = "casefold(message || ' ' || origin || ' ' || by)"
    conditions += [(f"instr({text}, ?)", word) for word in search.casefold().split()[:20]]
    names = tuple(Entry.model_fields)
    query = (
        f"SELECT {', '.join(names)} FROM events "
        f"WHERE {' AND '.join(test for test, _ in conditions)} ORDER BY id DESC LIMIT ?"
    )
    with reading(folder / FILE) as db:
        if db is None:
            return []
        db.create_function("casefold", 1, str.casefold)
        rows = db.execute(query, [*(value for _, value in conditions), limit or -1]).fetchall()
    return [Entry(**dict(zip(names, row, strict=True))) for row in rows]
