"""A year's events, a month's trend, and ten minutes out of a million ticks, which take 2 GB."""

import asyncio
import math
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from fastapi import FastAPI
from httpx import ASGITransport, AsyncClient

from beamhelm import api
from beamhelm.core.config.service import load_service
from beamhelm.core.status import Event
from beamhelm.store.history import trends
from beamhelm.store.history.events import add_events
from beamhelm.store.history.published import Series
from beamhelm.studies.replay import replay
from beamhelm.web.history import add_history
from benchmarks.harness import Figure
from benchmarks.inputs import lengthen, record, write_ring
from benchmarks.stopwatch import call, command
from rig.recorded import START_S

NUMBERS = 2 * 336 + 48 + 20
"""What a loop of 336 BPMs and 48 correctors publishes."""


def run(quick):
    with TemporaryDirectory() as name:
        config = write_ring(Path(name, "ring"), 4)
        folder = load_service(config).history_dir("orbit")
        yield from _events(config, folder, 100 if quick else 100 * 366)
        yield from _trend(config, folder, 1 if quick else 31)
        yield from _window(config, *((100, 2) if quick else (20_000, 50)))


def _get(config, *paths):
    add_history(app := FastAPI(), load_service(config), known=str)
    client = AsyncClient(transport=ASGITransport(app), base_url="http://127.0.0.1/api/loops/orbit")

    def get(path):
        runner.run(client.get(path)).raise_for_status()

    with asyncio.Runner() as runner:
        return call(*(partial(get, path) for path in paths))


def _events(config, folder, count):
    events = (
        Event(
            wall_s=START_S + 864 * i, level="info", message=f"set gain.x={i}: done", by="operator"
        )
        for i in range(count)
    )
    add_events(folder, events, math.inf)
    history = "history", "orbit", "--config", config
    week = "--since", START_S + 864 * max(count - 700, 0)
    yield Figure(f"`history`, all of {count:,} events", command(*history))
    yield Figure("`history --since`, their last week", command(*history, *week))
    yield Figure(
        "GET `history`: 5,000, or a search",
        _get(config, "history?limit=5000", "history?search=x=77:"),
    )


def _trend(config, folder, days):
    """Each table's first row is written as in service, and the others are copies of it."""
    writer = trends.TrendWriter(folder, 1e9, 0.1)
    series = [Series(f"sensor:{i}") for i in range(NUMBERS)]
    writer.add(START_S, "closed", series, np.random.default_rng(0).normal(size=NUMBERS))
    writer.close()
    with closing(sqlite3.connect(folder / trends.FILE)) as db, db:
        for table, (step_s, span_s) in trends.TIERS.items():
            copy = f"INSERT INTO {table} SELECT NULL, ?, {step_s}, layout, mode, cells FROM {table}"
            starts_s = START_S - np.arange(min(span_s, days * 86400), 0, -step_s)
            db.executemany(f"{copy} LIMIT 1", starts_s[:, None].tolist())
    size_mb = (folder / trends.FILE).stat().st_size / 1e6
    trend = "series/trend?key=sensor:500"
    yield Figure(
        f"GET one of {NUMBERS} trends over {days} days, from {size_mb:.0f} MB, as JSON or CSV",
        _get(config, "series", trend, f"{trend}&format=csv&points=20000"),
    )


def _window(config, ticks, copies):
    folder = record(config, ticks)
    lengthen(folder, copies, apart_s=10_000)
    since_s = START_S + ticks / 50
    window = "--since", since_s, "--until", since_s + 600
    for out in ("window.csv", "window.h5"):
        result = command("export", folder, folder / out, *window)
        yield Figure(f"`export` of ten minutes to `{out}`, of {ticks * copies:,} ticks", result)
    yield Figure("`replay` of them", command("replay", folder, *window))
    # A rerun that goes astray stops stepping, and would seem quick.
    assert not replay(api.open_recording(folder, since_s, since_s + 600)).differing
    read = call(lambda: list(api.open_recording(folder, since_s, since_s + 600).records()))
    yield Figure("Their records, from Python", read)
    yield Figure("`report` of a trip", command("report", folder, "--out", folder / "trip.html"))
    yield Figure("GET `report`", _get(config, "report"))
