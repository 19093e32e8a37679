"""Runs the HTTP service as one task of the supervisor."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import Receive, Scope, Send

from beamhelm.core.commands import Console
from beamhelm.core.config.service import ServiceConfig
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.listener import SENT_AFTER_S, Listener
from beamhelm.web.app import create_app


def listen(service: ServiceConfig) -> Listener:
    host, port = service.http_host, service.http_port
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = (error.strerror or "").partition(" (while")[0]
        raise BeamhelmError(f"cannot serve HTTP on {host} port {port}: {cause}") from error
    # Connections inherit this. Without it, a reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return Listener(listener)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The supervisor handles signals."""
        yield


async def serve(
    console: Console,
    service: ServiceConfig,
    token: str,
    listener: Listener,
    stop: asyncio.Event,
) -> None:
    """Serve until `stop` is set."""
    app = create_app(console, token, service)

    async def dated(scope: Scope, receive: Receive, send: Send) -> None:
        SENT_AFTER_S.set(listener.opened_after_s(scope.get("client")))
        await app(scope, receive, send)

    server = _Server(
        uvicorn.Config(
            dated,
            ws="none",
            log_config=None,
            log_level="error",
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=1,
        )
    )

    async def stop_when_told() -> None:
        await stop.wait()
        server.should_exit = True
        # An event stream never ends by itself, and a stalled one would not even flush.
        while True:
            for connection in list(server.server_state.connections):
                connection.transport.abort()
            await asyncio.sleep(0.05)

    stopper = asyncio.create_task(stop_when_told())
    try:
        await server.serve([listener])
    finally:
        stopper.cancel()
