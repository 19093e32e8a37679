"""Thinned trends: each number's mean, least and greatest value in each step of time."""

import json
import math
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.errors import BeamhelmError
from beamhelm.store.history.database import reading, writing
from beamhelm.store.history.published import LIMITS, Series

FILE = "trends.sqlite"
DAY_S = 86400.0
TIERS = {"fine": (10.0, DAY_S), "coarse": (300.0, 31 * DAY_S)}
"""By table: its shortest step, and the time that it must cover. Each gets half of the budget."""
# A row's key is the sum of the sizes of all rows so far. The budget thus never depends on a clock.
SCHEMA = "CREATE TABLE layouts (id INTEGER PRIMARY KEY, series TEXT);" + "".join(
    f"CREATE TABLE {table} (end_byte INTEGER PRIMARY KEY, start_s REAL, step_s REAL, "
    "layout INTEGER, mode TEXT, cells BLOB);"
    for table in TIERS
)
CELL = np.dtype([("mean", "<f8"), ("below", "<f4"), ("above", "<f4")])
"""The extremes are distances from the mean, since single precision would round an RF frequency."""


def _row_bytes(count: int) -> int:
    """The disk that one row takes, with the part of a page that may go to waste."""
    size = count * CELL.itemsize
    return size + min(size + 200, 1100)


class _Step:
    def __init__(self, wall_s: float, length_s: float) -> None:
        """A step ends on a multiple of its length, so the first after a start is shorter."""
        self.start_s, self.end_s = wall_s // 10 * 10, (wall_s // length_s + 1) * length_s
        self.mode = ""
        self._sum = self._count = self._least = self._most = np.empty(0)

    def add(self, numbers: Floats, mode: str) -> None:
        if more := len(numbers) - len(self._sum):
            self._sum, self._count = (np.pad(x, (0, more)) for x in (self._sum, self._count))
            self._least, self._most = (
                np.pad(x, (0, more), constant_values=np.nan) for x in (self._least, self._most)
            )
        known = ~np.isnan(numbers)
        np.add(self._sum, numbers, self._sum, where=known)
        self._count += known
        np.fmin(self._least, numbers, self._least)
        np.fmax(self._most, numbers, self._most)
        self.mode = mode if self.mode != "tripped" else self.mode

    def cells(self) -> bytes:
        cells = np.empty(len(self._sum), CELL)
        with np.errstate(all="ignore"):
            cells["mean"] = mean = self._sum / self._count
            cells["below"], cells["above"] = mean - self._least, self._most - mean
        return cells.tobytes()


class TrendWriter:
    """A loop with more numbers than the budget allows gets longer steps, never a shorter past."""

    def __init__(self, folder: Path, budget_bytes: float, period_s: float) -> None:
        self._path, self._share, self._period_s = folder / FILE, budget_bytes / len(TIERS), period_s
        self._steps: dict[str, _Step] = {}
        self._series: Sequence[Series] = ()

    def add(self, wall_s: float, mode: str, series: Sequence[Series], numbers: Floats) -> None:
        """`series` may have grown since the last call, at its end."""
        self._series = series
        ended: dict[str, _Step] = {}
        for table, (shortest_s, span_s) in TIERS.items():
            step = self._steps.get(table)
            if not (step and step.start_s <= wall_s < step.end_s):
                ended |= {table: step} if step else {}
                crowding = span_s / shortest_s * _row_bytes(len(series)) / self._share
                length_s = shortest_s * math.ceil(max(crowding, 2 * self._period_s / shortest_s))
                follows = step and 0 <= wall_s - step.end_s < length_s
                step = self._steps[table] = _Step(wall_s, length_s)
                step.start_s = ended[table].end_s if follows else step.start_s
            step.add(numbers, mode)
        self._write(ended)

    def close(self) -> None:
        steps, self._steps = self._steps, {}
        self._write(steps)

    def _write(self, steps: dict[str, _Step]) -> None:
        if not steps:
            return
        with writing(self._path, SCHEMA) as db:
            layout = self._layout(db)
            for table, step in steps.items():
                cells = step.cells()
                (end,) = db.execute(f"SELECT coalesce(max(end_byte), 0) FROM {table}").fetchone()
                end += _row_bytes(len(cells) // CELL.itemsize)
                db.execute(f"DELETE FROM {table} WHERE end_byte <= ?", (int(end - self._share),))
                row = end, step.start_s, step.end_s - step.start_s, layout, step.mode, cells
                db.execute(f"INSERT INTO {table} VALUES (?, ?, ?, ?, ?, ?)", row)

    def _layout(self, db: sqlite3.Connection) -> int:
        text = json.dumps(self._series)
        if found := db.execute("SELECT id FROM layouts WHERE series = ?", (text,)).fetchone():
            return int(found[0])
        used = " UNION ".join(f"SELECT layout FROM {table}" for table in TIERS)
        db.execute(f"DELETE FROM layouts WHERE id NOT IN ({used})")
        return db.execute("INSERT INTO layouts VALUES (NULL, ?)", (text,)).lastrowid or 0


@dataclass(frozen=True)
class Trend:
    """In SI. Each point is the middle of a step; one whose `mean` is NaN marks a gap."""

    series: Series
    columns: dict[str, list[Any]]
    """`wall_s`, `mean`, `min`, `max`, the interval's `low` and `high`, and `mode`."""


def _layouts(db: sqlite3.Connection | None) -> dict[int, list[Series]]:
    rows = db.execute("SELECT id, series FROM layouts ORDER BY id") if db else ()
    return {key: [Series(*one) for one in json.loads(text)] for key, text in rows}


def list_series(folder: Path) -> list[Series]:
    with reading(folder / FILE) as db:
        found = {one.key: one for series in _layouts(db).values() for one in series}
    return [one for key, one in found.items() if not key.endswith(LIMITS)]


def read_trend(folder: Path, key: str, since_s: float, until_s: float, points: int) -> Trend:
    with reading(folder / FILE) as db:
        layouts = _layouts(db)
        named = [one for series in layouts.values() for one in series if one.key == key]
        if not (db and named):
            raise BeamhelmError(f"there is no trend of {key!r:.80}")
        # The window's last day comes from the fine steps, where there are any.
        last = "SELECT max(start_s) FROM fine WHERE start_s < ?"
        first = f"SELECT min(start_s) FROM fine WHERE start_s > ({last}) - ?"
        fine_s = db.execute(first, (until_s, DAY_S)).fetchone()[0] or math.inf
        rows = []
        for layout, series in layouts.items():
            coarse = _rows(db, "coarse", layout, series, key, since_s, min(until_s, fine_s))
            rows += [(row[0], min(row[1], fine_s - row[0]), *row[2:]) for row in coarse]
            rows += _rows(db, "fine", layout, series, key, max(since_s, fine_s), until_s)
    return Trend(named[-1], _thinned(sorted(rows), points))


def _rows(
    db: sqlite3.Connection,
    table: str,
    layout: int,
    series: list[Series],
    key: str,
    since_s: float,
    until_s: float,
) -> list[tuple[float, float, str, bytes]]:
    """Each step's start, length and mode, and the cells of the key and of its interval's ends."""
    places = {one.key: place for place, one in enumerate(series)}
    if key not in places or since_s > until_s:
        return []
    starts = [1 + CELL.itemsize * places.get(key + end, len(series)) for end in ("", *LIMITS)]
    cell = f"substr(cells, ?, {CELL.itemsize})"
    query = (
        f"SELECT start_s, step_s, mode, {cell}, {cell}, {cell} FROM {table} "
        "WHERE layout = ? AND start_s + step_s > ? AND start_s < ?"
    )
    blank = np.full(1, np.nan).astype(CELL).tobytes()
    return [
        (start_s, step_s, mode, b"".join([one or blank for one in cells]))
        for start_s, step_s, mode, *cells in db.execute(query, (*starts, layout, since_s, until_s))
    ]


def _thinned(rows: list[tuple[float, float, str, bytes]], points: int) -> dict[str, list[Any]]:
    """Merges neighbouring steps, keeping their extremes, and marks where steps are missing."""
    if not rows:
        return {name: [] for name in ("wall_s", "mean", "min", "max", "low", "high", "mode")}
    start_s, step_s = np.array([row[:2] for row in rows]).T
    value, low, high = np.frombuffer(b"".join([row[3] for row in rows]), CELL).reshape(-1, 3).T
    end_s = np.maximum.accumulate(start_s + step_s)
    width_s = (end_s[-1] - start_s[0]) / points
    firsts = np.flatnonzero(np.diff((start_s - start_s[0]) // width_s, prepend=-1))
    lasts = np.append(firsts[1:], len(rows)) - 1

    def mean(cells: Any) -> Floats:
        weights = np.isfinite(cells["mean"]) * step_s
        with np.errstate(invalid="ignore"):
            total = np.add.reduceat(np.nan_to_num(cells["mean"]) * weights, firsts)
            return np.asarray(total / np.add.reduceat(weights, firsts))

    modes = np.array([row[2] for row in rows], object)
    tripped = np.logical_or.reduceat(modes == "tripped", firsts)
    columns = {
        "wall_s": (start_s[firsts] + end_s[lasts]) / 2,
        "mean": mean(value),
        "min": np.fmin.reduceat(value["mean"] - value["below"], firsts),
        "max": np.fmax.reduceat(value["mean"] + value["above"], firsts),
        "low": mean(low),
        "high": mean(high),
        "mode": np.where(tripped, "tripped", modes[lasts]),
    }
    gaps = np.flatnonzero(start_s[firsts[1:]] > end_s[lasts[:-1]])
    fillers = {"wall_s": end_s[lasts[gaps]], "mode": ""}
    return {
        name: np.insert(column, gaps + 1, fillers.get(name, np.nan)).tolist()
        for name, column in columns.items()
    }
