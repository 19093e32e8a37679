"""Who may ask what of the HTTP service, and how much they may send."""

import asyncio
import hmac
import ipaddress
import re
import socket
from collections.abc import Iterable
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY_BYTES = 1_000_000
BODY_TIMEOUT_S = 10.0

_BROWSER_RULES = [
    (
        b"content-security-policy",
        b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        b"connect-src 'self'; worker-src 'self'; base-uri 'none'; form-action 'none'; "
        b"frame-ancestors 'none'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cache-control", b"no-cache"),
]


class HostCheck:
    """Refuses unknown host names, and gives every response the rules that bind a browser.

    A page on another site can point its own name at this address (DNS rebinding), and would then
    count as the same origin. It cannot make a browser send any other name, or a bare address.
    """

    def __init__(self, app: ASGIApp, names: Iterable[str]) -> None:
        self._app = app
        self._names = {name.lower() for name in ("localhost", socket.gethostname(), *names)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_rules(message: Message) -> None:
            if message["type"] == "http.response.start":
                # A response that brings a rule of its own keeps it.
                own = {name for name, _ in message["headers"]}
                rules = [rule for rule in _BROWSER_RULES if rule[0] not in own]
                message["headers"] = [*message["headers"], *rules]
            await send(message)

        app = self._app
        if scope["type"] == "http" and not self._knows(Headers(scope=scope).get("host", "")):
            reason = "this host name is not in `service.http_names`"
            app = JSONResponse({"ok": False, "message": reason}, HTTPStatus.MISDIRECTED_REQUEST)
        await app(scope, receive, send_with_rules)

    def _knows(self, host: str) -> bool:
        name = re.sub(r":\d*$", "", host).strip("[]").lower()
        if name in self._names:
            return True
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return False
        return True


def require_token(request: Request, token: str) -> None:
    scheme, _, offered = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(
        offered.strip().encode(), token.encode()
    ):
        raise HTTPException(
            HTTPStatus.UNAUTHORIZED,
            "this needs the service's token, from the file `token` in its state folder",
            {"WWW-Authenticate": "Bearer"},
        )


async def read_body(request: Request) -> bytes:
    """Stops reading at the limit, whatever length the request claims."""
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_TIMEOUT_S):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    raise HTTPException(413, f"a request may hold at most {MAX_BODY_BYTES} bytes")
    except (TimeoutError, ClientDisconnect) as error:
        raise HTTPException(HTTPStatus.REQUEST_TIMEOUT, "the request never ended") from error
    return bytes(body)
