"""HTTP routes to what lasts: a loop's events, its trends, and the report of a trip.

Each route's docstring is its entry in the reference manual.
"""

import asyncio
import csv
import io
import math
import re
import sys
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import FastAPI, Query, Response
from pydantic_core import to_json
from starlette.exceptions import HTTPException

from beamhelm.core.config.service import ServiceConfig
from beamhelm.core.errors import BeamhelmError
from beamhelm.store.history.events import EventKind, find_events

MOST_WAITING = 16
REPORT_S = 60.0
REPORT_RULES = "default-src 'none'; style-src 'unsafe-inline'; sandbox; frame-ancestors 'none'"


class _Turns:
    """One request at a time, so that readers cannot keep the service from a Stop."""

    def __init__(self) -> None:
        self._lock, self._waiting = asyncio.Lock(), 0

    async def __aenter__(self) -> None:
        if self._waiting >= MOST_WAITING:
            raise HTTPException(
                HTTPStatus.SERVICE_UNAVAILABLE, "too many such requests are waiting"
            )
        self._waiting += 1
        try:
            await self._lock.acquire()
        finally:
            self._waiting -= 1

    async def __aexit__(self, *_: object) -> None:
        self._lock.release()


def add_history(app: FastAPI, service: ServiceConfig, known: Callable[[str], str]) -> None:
    """`known` gives back a loop's name, or raises the error for an unknown one."""
    readers = _Turns()

    async def answer(name: str, read: Callable[[Path], Response]) -> Response:
        folder = service.history_dir(known(name))
        async with readers:
            try:
                return await asyncio.to_thread(read, folder)
            except BeamhelmError as error:
                raise HTTPException(HTTPStatus.NOT_FOUND, str(error)) from error

    @app.get("/api/loops/{name}/history")
    async def history(
        name: str,
        search: Annotated[str, Query(max_length=200)] = "",
        kind: EventKind | None = None,
        since_s: float = -math.inf,
        until_s: float = math.inf,
        before: Annotated[int | None, Query(ge=0, lt=2**62)] = None,
        limit: Annotated[int, Query(ge=1, le=5000)] = 200,
    ) -> Response:
        """Events, newest first, across restarts. Takes `search`, `kind`, the Unix times `since_s`
        and `until_s`, `limit`, and `before`, the `id` at which the last answer ended."""
        asked = since_s, until_s, search, kind, before, limit
        return await answer(name, lambda folder: _json(find_events(folder, *asked)))

    @app.get("/api/loops/{name}/series")
    async def series(name: str) -> Response:
        """Each `key` that has a trend, its `unit`, and that unit's `scale` in SI."""
        return await answer(name, _series)

    @app.get("/api/loops/{name}/series/trend")
    async def series_trend(
        name: str,
        key: str,
        since_s: float = -math.inf,
        until_s: float = math.inf,
        points: Annotated[int, Query(ge=1, le=20_000)] = 1000,
        format: Literal["json", "csv"] = "json",
    ) -> Response:
        """Up to a month of `?key=` in SI: `wall_s`, `mean`, `min`, `max`, the interval's `low` and
        `high`, and `mode`. Takes `since_s`, `until_s`, `points` and `format=csv`."""
        asked = key, since_s, until_s, points
        return await answer(name, lambda folder: _trend(folder, *asked, format == "csv"))

    _add_report(app, service, known)


def _json(body: Any) -> Response:
    return Response(to_json(body, inf_nan_mode="null"), media_type="application/json")


def _series(folder: Path) -> Response:
    from beamhelm.store.history.trends import list_series

    return _json([one._asdict() for one in list_series(folder)])


def _trend(
    folder: Path, key: str, since_s: float, until_s: float, points: int, as_csv: bool
) -> Response:
    from beamhelm.store.history.trends import read_trend

    trend = read_trend(folder, key, since_s, until_s, points)
    if not as_csv:
        return _json(trend.series._asdict() | trend.columns)
    rows = zip(*trend.columns.values(), strict=True)
    text = io.StringIO()
    csv.writer(text).writerows([trend.columns, *([x if x == x else "" for x in r] for r in rows)])
    file = re.sub(r"[^A-Za-z0-9.]+", "-", key)
    headers = {"Content-Disposition": f'attachment; filename="{file}.csv"'}
    return Response(text.getvalue(), headers=headers, media_type="text/csv")


def _add_report(app: FastAPI, service: ServiceConfig, known: Callable[[str], str]) -> None:
    reporters = _Turns()

    @app.get("/api/loops/{name}/report")
    async def report(
        name: str, at_s: Annotated[float | None, Query(ge=1e8, lt=1e11)] = None
    ) -> Response:
        """The post-mortem of the latest trip, or of the one nearest to the Unix time `?at_s=`."""
        folder = service.recording_dir(known(name)).absolute()
        command = [sys.executable, "-m", "beamhelm", "report", str(folder), "--out", "-"]
        command += [] if at_s is None else ["--at", f"{at_s:.3f}"]
        # In a process of its own, since it loads the loop's files and computes for a second.
        async with reporters:
            pipe = asyncio.subprocess.PIPE
            process = await asyncio.create_subprocess_exec(*command, stdout=pipe, stderr=pipe)
            try:
                page, errors = await asyncio.wait_for(process.communicate(), REPORT_S)
            except TimeoutError as error:
                raise HTTPException(
                    HTTPStatus.GATEWAY_TIMEOUT, "the report took too long"
                ) from error
            finally:
                if process.returncode is None:
                    process.kill()
        if process.returncode:
            cause = errors.decode().strip().rpartition("\n")[2].removeprefix("error: ")
            raise HTTPException(HTTPStatus.NOT_FOUND, cause)
        return Response(
            page, headers={"Content-Security-Policy": REPORT_RULES}, media_type="text/html"
        )
