"""Commands that change a loop's mode or move its actuators."""

import contextlib
import json
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from beamhelm.cli.app import DEFAULT_CONFIG, AsJson, ConfigFile, LoopName, app, group
from beamhelm.cli.remote import Remote, Why, Yes
from beamhelm.core.errors import BeamhelmError

response = group("response", "Measure the response matrix.")


@app.command()
def mode(
    loop: LoopName,
    mode: Annotated[Literal["off", "shadow", "closed"], typer.Argument(case_sensitive=False)],
    config: ConfigFile = DEFAULT_CONFIG,
    yes: Yes = False,
    why: Why = "",
) -> None:
    """Stop a loop, let it propose without writing, or close it."""
    Remote(config, loop).send("mode", mode=mode, confirm=yes, why=why)


@app.command()
def step(
    loop: LoopName, config: ConfigFile = DEFAULT_CONFIG, yes: Yes = False, why: Why = ""
) -> None:
    """Make one guarded correction, from shadow."""
    remote = Remote(config, loop)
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
) -> None:
    """Clear a trip. The loop returns to shadow."""
    Remote(config, loop).send("reset", why=why)


@app.command()
def restore(
    loop: LoopName, config: ConfigFile = DEFAULT_CONFIG, yes: Yes = False, why: Why = ""
) -> None:
    """Ramp back to the setpoints saved when the loop was last armed, with or without beam."""
    remote = Remote(config, loop)
    remote.send("restore", confirm=yes, why=why)
    remote.follow()


@app.command()
def renew(loop: LoopName, config: ConfigFile = DEFAULT_CONFIG, why: Why = "") -> None:
    """Count total travel from the present setpoints, without opening the loop."""
    Remote(config, loop).send("renew", why=why)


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
    config: ConfigFile = DEFAULT_CONFIG,
    out: Annotated[Path | None, typer.Option(help="Copy the matrix here, to a new file.")] = None,
    kick: Annotated[float, typer.Option(help="Each way, as a fraction of max_step.")] = 0.2,
    average: Annotated[int, typer.Option(help="Readings at each setting.")] = 3,
    why: Why = "",
) -> None:
    """Kick each corrector both ways and put it back, also after Ctrl-C."""
    import shutil

    if out and out.exists():
        raise BeamhelmError(f"{out} exists already; name a new file")
    if out and not out.parent.is_dir():
        raise BeamhelmError(f"{out.parent}: no such folder")
    remote = Remote(config, loop)
    remote.send("measure", kick_fraction=kick, average=average, why=why)
    path = remote.follow().path
    if out:
        path = str(shutil.copyfile(path, out))
    typer.echo(f"To use it now: beamhelm load {loop} --response {path}")
