"""Commands that change a loop's mode or move its actuators."""

import contextlib
import json
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from beamhelm.cli.app import AsJson, Overwrite, app, check_output, group
from beamhelm.cli.remote import ConfirmingRemote, Remote, SignedRemote
from beamhelm.core.assignments import pairs

response = group("response", "Measure the response matrix.")


@app.command()
def mode(
    remote: ConfirmingRemote,
    mode: Annotated[Literal["off", "shadow", "closed"], typer.Argument(case_sensitive=False)],
) -> None:
    """Stop a loop, let it propose without writing, or close it."""
    remote.send("mode", mode=mode)


@app.command()
def step(remote: ConfirmingRemote) -> None:
    """Make one guarded correction, from shadow."""
    remote.send("step")
    remote.follow()


@app.command()
def reset(
    remote: SignedRemote,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Has no effect: a reset never asks.")
    ] = False,
) -> None:
    """Clear a trip. The loop returns to shadow."""
    remote.send("reset")


@app.command()
def restore(
    remote: ConfirmingRemote,
    to: Annotated[
        Literal["armed", "recent"],
        typer.Option(help="The setpoints from when it was armed, or from a minute or two ago."),
    ] = "armed",
) -> None:
    """Ramp back to saved setpoints, with or without beam."""
    remote.send("restore", to=to)
    remote.follow()


@app.command()
def renew(remote: SignedRemote) -> None:
    """Count total travel from the present setpoints, without opening the loop."""
    remote.send("renew")


@app.command()
def preview(remote: Remote, as_json: AsJson = False) -> None:
    """Show the next step and the orbit that it should give."""
    with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
        reply = remote.send("preview")
    if as_json:
        typer.echo(json.dumps(reply.data))


@response.command()
def measure(
    remote: ConfirmingRemote,
    actuators: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME]...", help="Correctors or patterns. Unset, all in use."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Copy the matrix here.")] = None,
    kick: Annotated[
        float, typer.Option(help="The kick each way, as a fraction of max_step.")
    ] = 0.2,
    average: Annotated[int, typer.Option(help="Readings at each setting.")] = 3,
    overwrite: Overwrite = False,
) -> None:
    """Kick each corrector both ways and put it back, also after Ctrl-C."""
    import shutil

    if out:
        check_output(out, overwrite)
    fields = {"kick_fraction": kick, "average": average, "actuators": actuators or ()}
    remote.send("measure", **fields)
    path = remote.follow().path
    if out:
        path = str(shutil.copyfile(path, out))
    typer.echo(f"To use it now: beamhelm load {remote.loop} --response {path}")


@app.command()
def send(
    remote: ConfirmingRemote,
    action: Annotated[str, typer.Argument(help="One of the loop's actions.")],
    fields: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...")] = None,
) -> None:
    """Send any action, such as one that a plug-in's kind of loop adds."""
    remote.send(action, **pairs(fields or []))
