"""Sends a command to the running service, as the steering commands all do."""

import getpass
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from beamhelm.core.errors import BeamhelmError

if TYPE_CHECKING:
    from beamhelm.core.commands import Reply
    from beamhelm.core.status import Outcome

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Confirm a large move without a prompt.")]
Why = Annotated[str, typer.Option(help="A note for the record and the next shift.")]
By = Annotated[
    str, typer.Option(metavar="NAME", help="Your name, for the record. Unset, your login name.")
]


def pairs(assignments: list[str]) -> dict[str, float | str]:
    """`KEY=VALUE` arguments. A value is a number where it reads as one."""
    found: dict[str, float | str] = {}
    for assignment in assignments:
        key, _, value = assignment.rpartition("=")
        if not key or not value:
            raise BeamhelmError(f"{assignment!r} is not of the form KEY=VALUE")
        try:
            found[key] = float(value)
        except ValueError:
            found[key] = value
    return found


def numbers(assignments: list[str], scale: float = 1.0) -> dict[str, float]:
    found = {}
    for name, value in pairs(assignments).items():
        if isinstance(value, str):
            raise BeamhelmError(f"'{name}={value}' is not of the form NAME=NUMBER")
        found[name] = scale * value
    return found


def _login_name() -> str:
    # A container's user may have no name.
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return ""


class Remote:
    def __init__(self, config: Path, loop: str, by: str = "") -> None:
        from beamhelm.web.client import Client

        self.loop, self.client = loop, Client.from_config(config)
        self._by = by or _login_name()
        self.quiet = False
        """Print no replies."""

    def send(self, action: str, **fields: object) -> "Reply":
        """Prints the reply. At a terminal, a large move is put to the operator."""
        from pydantic import ValidationError

        from beamhelm.core.commands import WITH_MATRIX
        from beamhelm.core.config.model import explain
        from beamhelm.core.kind import command_table

        # A stop must not depend on every installed kind of loop being importable.
        table = {command.action: command for command in WITH_MATRIX}
        if action not in table:
            table = command_table(self.client.status(self.loop).kind)
        if action not in table:
            raise BeamhelmError(f"{self.loop} has no {action!r}; it takes {', '.join(table)}")
        try:
            command = table[action].model_validate({"by": self._by} | fields)
        except ValidationError as error:
            raise BeamhelmError(explain(error)) from error
        reply = self.client.submit(self.loop, command)
        if reply.needs_confirmation and sys.stdin.isatty():
            typer.confirm(f"{reply.message}\nGo ahead?", abort=True)
            return self.send(action, **fields | {"confirm": True, "ask": False})
        if not reply.ok:
            advice = "; confirm with --yes" if reply.needs_confirmation else ""
            raise BeamhelmError(f"{self.loop}: {reply.message}{advice}")
        self._say(reply.message)
        return reply

    def follow(self) -> "Outcome":
        """Waits for the procedure under way. Ctrl-C aborts it, and waits for that too."""
        try:
            outcome = self._wait()
        except KeyboardInterrupt:
            self.send("abort")
            outcome = self._wait()
        if not outcome.ok:
            raise BeamhelmError(f"{self.loop}: {outcome.message}")
        self._say(outcome.message)
        return outcome

    def _say(self, message: str) -> None:
        if not self.quiet:
            typer.echo(f"{self.loop}: {message}")

    def _wait(self) -> "Outcome":
        from beamhelm.core.progress import progress

        with progress(self.loop, total=100) as advance:
            shown = 0
            while (status := self.client.status(self.loop)).procedure and status.alive:
                percent = max(shown, round(100 * (status.progress or 0)))
                advance(percent - shown, status.reason.partition("; ")[2])
                shown = percent
                time.sleep(0.1)
            if status.outcome is None or not status.alive:
                raise BeamhelmError(f"{self.loop}: {status.reason}")
            advance(100 - shown if status.outcome.ok else 0, "")
        return status.outcome
