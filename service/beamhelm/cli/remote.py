"""Sends a command to the running service, and shows its reply."""

import getpass
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated

import typer

from beamhelm.cli.app import DEFAULT_CONFIG, ConfigFile, LoopName
from beamhelm.cli.option_groups import OptionGroup
from beamhelm.core.errors import BeamhelmError

if TYPE_CHECKING:
    from beamhelm.core.commands import Reply
    from beamhelm.core.status import Outcome
    from beamhelm.web.client import Client


def _login_name() -> str:
    # A container's user may have no name.
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return ""


@dataclass
class Remote(OptionGroup):
    """A loop of the running service, for a command that changes nothing."""

    loop: LoopName
    config: ConfigFile = DEFAULT_CONFIG

    def __post_init__(self) -> None:
        self.quiet = False
        """Print no replies."""

    @cached_property
    def client(self) -> "Client":
        from beamhelm.web.client import Client

        return Client.from_config(self.config)

    def _shared_fields(self) -> dict[str, object]:
        return {"by": _login_name()}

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
            kind = table[action]
            shared = {k: v for k, v in self._shared_fields().items() if k in kind.model_fields}
            command = kind.model_validate(shared | fields)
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


@dataclass
class SignedRemote(Remote):
    """For a command that goes on record, with who gave it and why."""

    why: Annotated[str, typer.Option(help="A note for the record and the next shift.")] = ""
    by: Annotated[
        str, typer.Option(metavar="NAME", help="Your name, for the record. Unset, your login name.")
    ] = ""

    def _shared_fields(self) -> dict[str, object]:
        return {"by": self.by or _login_name(), "why": self.why}


@dataclass
class ConfirmingRemote(SignedRemote):
    """For a command that may lead to a large move."""

    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Confirm a large move without a prompt.")
    ] = False

    def _shared_fields(self) -> dict[str, object]:
        return super()._shared_fields() | {"confirm": self.yes}
