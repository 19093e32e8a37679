"""Talks to a running service. Built on `http.client`, which is quick to load and uses no proxy."""

import json
from collections.abc import Callable
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from typing import Self
from urllib.parse import quote, urlsplit

from beamhelm.core.commands import Command, Reply
from beamhelm.core.config.service import ServiceConfig, load_service
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.status import Layout, LoopStatus
from beamhelm.store.token import read_token

READ_TIMEOUT_S = 5.0
COMMAND_TIMEOUT_S = 120.0


def local_url(service: ServiceConfig) -> str:
    """Where a program on the service's own host finds it."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(service.http_host, service.http_host)
    return f"http://{f'[{host}]' if ':' in host else host}:{service.http_port}"


class Client:
    """Reads loops, and with the token commands them. `url` may end in a reverse proxy's path."""

    def __init__(self, url: str, token: str | Callable[[], str] = "") -> None:
        self.url = url.rstrip("/")
        self._address = urlsplit(self.url)
        if self._address.scheme not in ("http", "https") or not self._address.hostname:
            raise BeamhelmError(f"{url!r} is not an address such as http://127.0.0.1:8080")
        self._token = token

    @classmethod
    def from_config(cls, path: Path) -> Self:
        """The token is read only for a command, so that anyone may watch."""
        service = load_service(path)
        return cls(local_url(service), lambda: read_token(service.token_path))

    def statuses(self) -> dict[str, LoopStatus]:
        loops = self._request("api/loops")
        return {name: LoopStatus.model_validate(status) for name, status in loops.items()}

    def status(self, loop: str) -> LoopStatus:
        return LoopStatus.model_validate(self._request(_resource(loop)))

    def layout(self, loop: str) -> Layout:
        return Layout.model_validate(self._request(f"{_resource(loop)}/layout"))

    def ready(self) -> bool:
        """Whether the service answers and every loop is ticking."""
        try:
            self._request("readyz")
        except BeamhelmError:
            return False
        return True

    def submit(self, loop: str, command: Command) -> Reply:
        """A refusal comes back as a reply that is not `ok`."""
        return Reply.model_validate(self._request(f"{_resource(loop)}/{command.action}", command))

    def _request(self, path: str, command: Command | None = None) -> dict[str, object]:
        code, body = self._exchange(f"{self._address.path}/{path}", command)
        try:
            answer = dict(json.loads(body))
        except (ValueError, TypeError) as error:
            raise BeamhelmError(f"{self.url} is not Beamhelm (it answered {code})") from error
        if code not in (HTTPStatus.OK, HTTPStatus.CONFLICT):
            raise BeamhelmError(f"{self.url}: {answer.get('message', f'HTTP status {code}')}")
        return answer

    def _exchange(self, path: str, command: Command | None) -> tuple[int, bytes]:
        connect = HTTPSConnection if self._address.scheme == "https" else HTTPConnection
        timeout_s = READ_TIMEOUT_S if command is None else COMMAND_TIMEOUT_S
        try:
            with closing(connect(self._address.netloc, timeout=timeout_s)) as connection:
                # First, so that a service which is not running is not mistaken for a missing token.
                connection.connect()
                if command is None:
                    connection.request("GET", path)
                else:
                    body = command.model_dump_json().encode()
                    connection.request("POST", path, body, self._headers())
                response = connection.getresponse()
                return response.status, response.read()
        except ConnectionRefusedError as error:
            raise BeamhelmError(f"no service at {self.url}; is `beamhelm run` running?") from error
        except (OSError, HTTPException) as error:
            doubt = "" if command is None else "; the command may have been carried out"
            raise BeamhelmError(f"no answer from {self.url} ({error}){doubt}") from error

    def _headers(self) -> dict[str, str]:
        token = self._token() if callable(self._token) else self._token.strip()
        return {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}


def _resource(loop: str) -> str:
    return f"api/loops/{quote(loop, safe='')}"
