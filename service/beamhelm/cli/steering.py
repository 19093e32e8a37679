"""Commands that change a loop's mode or move its actuators."""

import contextlib
import json
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from beamhelm.cli.app import DEFAULT_CONFIG, AsJson, ConfigFile, LoopName, app, group
from beamhelm.cli.remote import By, Remote, Why, Yes, pairs
from beamhelm.core.errors import BeamhelmError

response = group("response", "Measure the response matrix.")


@app.command()
def mode(
    loop: LoopName,
    mode: Annotated[Literal["off", "shadow", "closed"], typer.Argument(case_sensitive=False)],
    config: ConfigFile = DEFAULT_CONFIG,
    yes: Yes = False,
    why: Why = "",
    by: By = "",
) -> None:
    """Stop a loop, let it propose without writing, or close it."""
    Remote(config, loop, by).send("mode", mode=mode, confirm=yes, why=why)


@app.command()
def step(
    loop: LoopName,
    config: ConfigFile = DEFAULT_CONFIG,
    yes: Yes = False,
    why: Why = "",
    by: By = "",
) -> None:
    """Make one guarded correction, from shadow."""
    remote = Remote(config, loop, by)
    remote.send("step", confirm=yes, why=why)
    remote.follow()


@app.command()
def reset(
    loop: LoopName,
    config: ConfigFile = DEFAULT_CONFIG,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Accepted; a reset moves nothing.")
    ] = False,
    why: Why = "",
    by: By = "",
) -> None:
    """Clear a trip. The loop returns to shadow."""
    Remote(config, loop, by).send("reset", why=why)


@app.command()
def restore(
    loop: LoopName,
    to: Annotated[
        Literal["armed", "recent"],
        typer.Option(help="Those of the last arming, or of the last minutes of healthy running."),
    ] = "armed",
    config: ConfigFile = DEFAULT_CONFIG,
    yes: Yes = False,
    why: Why = "",
    by: By = "",
) -> None:
    """Ramp back to saved setpoints, with or without beam."""
    remote = Remote(config, loop, by)
    remote.send("restore", to=to, confirm=yes, why=why)
    remote.follow()


@app.command()
def renew(loop: LoopName, config: ConfigFile = DEFAULT_CONFIG, why: Why = "", by: By = "") -> None:
    """Count total travel from the present setpoints, without opening the loop."""
    Remote(config, loop, by).send("renew", why=why)


@app.command()
def preview(loop: LoopName, config: ConfigFile = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """Show the next step and the orbit that it should give."""
    with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
        reply = Remote(config, loop).send("preview")
    if as_json:
        typer.echo(json.dumps(reply.data))


@response.command()
def measure(
    loop: LoopName,
    actuators: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME]...", help="Correctors or patterns. Unset, all in use."),
    ] = None,
    config: ConfigFile = DEFAULT_CONFIG,
    out: Annotated[Path | None, typer.Option(help="Copy the matrix here, to a new file.")] = None,
    kick: Annotated[float, typer.Option(help="Each way, as a fraction of max_step.")] = 0.2,
    average: Annotated[int, typer.Option(help="Readings at each setting.")] = 3,
    yes: Yes = False,
    why: Why = "",
    by: By = "",
) -> None:
    """Kick each corrector both ways and put it back, also after Ctrl-C."""
    import shutil

    if out and out.exists():
        raise BeamhelmError(f"{out} exists already; name a new file")
    if out and not out.parent.is_dir():
        raise BeamhelmError(f"{out.parent}: no such folder")
    remote = Remote(config, loop, by)
    fields = {"kick_fraction": kick, "average": average, "actuators": actuators or ()}
    remote.send("measure", confirm=yes, why=why, **fields)
    path = remote.follow().path
    if out:
        path = str(shutil.copyfile(path, out))
    typer.echo(f"To use it now: beamhelm load {loop} --response {path}")


@app.command()
def send(
    loop: LoopName,
    action: Annotated[str, typer.Argument(help="One of the loop's actions.")],
    fields: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...")] = None,
    config: ConfigFile = DEFAULT_CONFIG,
    yes: Yes = False,
    why: Why = "",
    by: By = "",
) -> None:
    """Send any action, such as one that a plug-in's kind of loop adds."""
    confirm = {"confirm": True} if yes else {}
    given = {**pairs(fields or []), **confirm, "why": why}
    Remote(config, loop, by).send(action, **given)
