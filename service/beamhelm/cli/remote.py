"""Sends a command to the running service, as the steering commands all do."""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from beamhelm.core.errors import BeamhelmError

if TYPE_CHECKING:
    from beamhelm.core.commands import Reply
    from beamhelm.core.status import Outcome

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Confirm a large move without a prompt.")]
Why = Annotated[str, typer.Option(help="A note for the record and the next shift.")]


class Remote:
    def __init__(self, config: Path, loop: str) -> None:
        from beamhelm.web.client import Client

        self.loop, self.client = loop, Client.from_config(config)

    def send(self, action: str, **fields: object) -> "Reply":
        """Prints the reply. At a terminal, a large move is put to the operator."""
        from pydantic import ValidationError

        from beamhelm.core.commands import COMMANDS
        from beamhelm.core.config.model import explain

        try:
            command = COMMANDS[action].model_validate(fields)
        except ValidationError as error:
            raise BeamhelmError(explain(error)) from error
        reply = self.client.submit(self.loop, command)
        if reply.needs_confirmation and sys.stdin.isatty():
            typer.confirm(f"{reply.message}\nGo ahead?", abort=True)
            return self.send(action, **fields | {"confirm": True})
        if not reply.ok:
            advice = "; confirm with --yes" if reply.needs_confirmation else ""
            raise BeamhelmError(f"{self.loop}: {reply.message}{advice}")
        typer.echo(f"{self.loop}: {reply.message}")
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
        typer.echo(f"{self.loop}: {outcome.message}")
        return outcome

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
