"""The HTTP service: REST, the event stream, metrics and the dashboard.

Each route's docstring is its entry in the reference manual.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import cast

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import generate_latest
from pydantic import ValidationError
from pydantic_core import to_json
from starlette.exceptions import HTTPException

from beamhelm.core.commands import Console
from beamhelm.core.config.model import explain
from beamhelm.core.config.service import ServiceConfig
from beamhelm.core.kind import command_table, loop_kind
from beamhelm.core.status import is_ticking
from beamhelm.web.access import HostCheck, read_body, require_token
from beamhelm.web.feed import Feed
from beamhelm.web.history import add_history
from beamhelm.web.metrics import create_registry
from beamhelm.web.pictures import Gallery

STATIC = Path(__file__).with_name("static")
MAX_STREAMS = 200
MAX_MESSAGE_CHARACTERS = 1000


def create_app(console: Console, token: str, service: ServiceConfig) -> FastAPI:
    feed = Feed(console)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        trends = asyncio.create_task(feed.keep_trends())
        yield
        trends.cancel()

    # FastAPI's own documentation pages load scripts from the internet.
    app = FastAPI(lifespan=lifespan, openapi_url=None, redirect_slashes=False)
    app.add_middleware(HostCheck, names=(service.http_host, *service.http_names))
    app.add_exception_handler(HTTPException, _failure)
    app.add_exception_handler(RequestValidationError, _failure)
    _add_loops(app, console, feed)
    _add_commands(app, console, token)
    add_history(app, service, partial(_known, console))
    _add_monitoring(app, console)
    _add_dashboard(app, console, feed)
    return app


def _add_loops(app: FastAPI, console: Console, feed: Feed) -> None:
    @app.get("/api/loops")
    async def statuses() -> Response:
        """Every loop's status, by name."""
        return _json(feed.statuses())

    @app.get("/api/loops/{name}")
    async def status(name: str) -> Response:
        """The loop's latest status: `mode`, `reason`, `ticks`, readings in SI, recent events."""
        return _json(feed.status(_known(console, name)))

    @app.get("/api/loops/{name}/layout")
    async def layout(name: str) -> Response:
        """The names, planes and units behind the lists in a status."""
        return _json(to_json(console.layouts[_known(console, name)]))

    @app.get("/api/events")
    async def events() -> Response:
        """Server-sent events: `layouts` once, then the newest `status` of each loop at 5 Hz."""
        if feed.streams >= MAX_STREAMS:
            raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, f"{MAX_STREAMS} streams are open")
        unbuffered = {"X-Accel-Buffering": "no"}
        return StreamingResponse(feed.stream(), media_type="text/event-stream", headers=unbuffered)


def _add_commands(app: FastAPI, console: Console, token: str) -> None:
    async def submit(request: Request, name: str, action: str) -> Response:
        require_token(request, token)
        own = command_table(console.statuses[_known(console, name)].kind)
        # Another kind's action is the loop's to refuse.
        if not (kind := own.get(action) or command_table().get(action)):
            raise HTTPException(HTTPStatus.NOT_FOUND, f"the actions are {', '.join(own)}")
        try:
            command = kind.model_validate_json(await read_body(request) or b"{}")
        except ValidationError as error:
            raise HTTPException(422, explain(error)) from error
        origin = f"http {request.client.host}" if request.client else "http"
        reply = await console.submit(name, command, origin)
        body = to_json(dict(reply), inf_nan_mode="null", fallback=lambda array: array.tolist())
        return _json(body, HTTPStatus.OK if reply.ok else HTTPStatus.CONFLICT)

    @app.put("/api/loops/{name}/mode")
    async def set_mode(request: Request, name: str) -> Response:
        """The same as the action `mode`. Needs the token."""
        return await submit(request, name, "mode")

    @app.post("/api/loops/{name}/{action}")
    async def act(request: Request, name: str, action: str) -> Response:
        """Carry out an action between two ticks. Needs the token."""
        return await submit(request, name, action)

    @app.get("/api/access")
    async def access(request: Request) -> Response:
        """Tries a token, and changes nothing."""
        require_token(request, token)
        return JSONResponse({"ok": True})


def _add_monitoring(app: FastAPI, console: Console) -> None:
    registry = create_registry(console)

    @app.get("/healthz")
    async def health() -> Response:
        """200 while the service answers, whatever its loops are doing."""
        return JSONResponse({"ok": True})

    @app.get("/readyz")
    async def readiness() -> Response:
        """200 while every loop is ticking, in any mode; otherwise 503, naming the others."""
        silent = [name for name, status in console.statuses.items() if not is_ticking(status)]
        if silent:
            raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, f"not ticking: {', '.join(silent)}")
        return JSONResponse({"ok": True})

    @app.get("/metrics")
    async def metrics() -> Response:
        """Prometheus metrics."""
        return Response(generate_latest(registry), media_type="text/plain; version=0.0.4")


def _add_dashboard(app: FastAPI, console: Console, feed: Feed) -> None:
    gallery = Gallery(console)

    @app.get("/api/loops/{name}/trend")
    async def trend(name: str, since_s: float = 0.0) -> Response:
        """Up to ten minutes of the loop's main figures, after the Unix time `?since_s=`."""
        return _json(feed.trend(_known(console, name), since_s))

    @app.get("/api/loops/{name}/pictures")
    async def pictures(name: str, place: str = "") -> Response:
        """The projections at `?place=`, or the cameras' (z,E), as base64 bytes; kept for 1 s."""
        places = console.layouts[_known(console, name)].places
        if place and place not in places:
            raise HTTPException(HTTPStatus.NOT_FOUND, f"the places are: {', '.join(places)}")
        return _json(await gallery.pictures(name, place))

    @app.get("/")
    async def dashboard() -> Response:
        """The dashboard's page."""
        return FileResponse(STATIC / "index.html")

    @app.get("/views/{kind}.js")
    async def view(kind: str) -> Response:
        """The dashboard's live view of a kind of loop."""
        if kind not in {status.kind for status in console.statuses.values()}:
            raise HTTPException(HTTPStatus.NOT_FOUND, "no loop is of this kind")
        return FileResponse(loop_kind(kind).view or STATIC / "table_view.js")

    app.mount("/static", StaticFiles(directory=STATIC))


def _known(console: Console, name: str) -> str:
    if name not in console.statuses:
        loops = ", ".join(console.statuses)
        raise HTTPException(HTTPStatus.NOT_FOUND, f"no loop is named {name!r}; there are {loops}")
    return name


def _json(body: bytes, code: int = HTTPStatus.OK) -> Response:
    return Response(body, code, media_type="application/json")


async def _failure(_: Request, error: Exception) -> Response:
    """Every failure has the shape of a refusal."""
    if not isinstance(error, HTTPException):
        first = cast(RequestValidationError, error).errors()[0]
        error = HTTPException(422, f"the query's {first['loc'][-1]}: {first['msg']}")
    message = error.detail[:MAX_MESSAGE_CHARACTERS]
    return JSONResponse({"ok": False, "message": message}, error.status_code, error.headers)
