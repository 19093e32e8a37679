"""Commands that change a running loop's masks, weights, settings, target or controller."""

from pathlib import Path
from typing import Annotated

import typer

from beamhelm.cli.app import DEFAULT_CONFIG, ConfigFile, LoopName, app
from beamhelm.cli.remote import By, Remote, Why, Yes, numbers, pairs
from beamhelm.loops.latent.model_names import locate

Devices = Annotated[
    list[str], typer.Argument(metavar="NAME...", help="Names in the device table, or patterns.")
]
Plane = Annotated[str, typer.Option(help="Only the devices of this plane.")]


@app.command()
def mask(
    loop: LoopName,
    names: Devices,
    plane: Plane = "",
    config: ConfigFile = DEFAULT_CONFIG,
    yes: Yes = False,
    why: Why = "",
    by: By = "",
) -> None:
    """Leave sensors or actuators out."""
    enabled = dict.fromkeys(names, False)
    Remote(config, loop, by).send("adjust", enabled=enabled, plane=plane, confirm=yes, why=why)


@app.command()
def unmask(
    loop: LoopName,
    names: Devices,
    plane: Plane = "",
    config: ConfigFile = DEFAULT_CONFIG,
    yes: Yes = False,
    why: Why = "",
    by: By = "",
) -> None:
    """Use masked sensors or actuators again."""
    enabled = dict.fromkeys(names, True)
    Remote(config, loop, by).send("adjust", enabled=enabled, plane=plane, confirm=yes, why=why)


@app.command()
def weight(
    loop: LoopName,
    weights: Annotated[list[str], typer.Argument(metavar="NAME=WEIGHT...")],
    plane: Plane = "",
    config: ConfigFile = DEFAULT_CONFIG,
    yes: Yes = False,
    why: Why = "",
    by: By = "",
) -> None:
    """Change how much sensors count."""
    remote = Remote(config, loop, by)
    remote.send("adjust", weights=numbers(weights), plane=plane, confirm=yes, why=why)


@app.command("set")
def set_values(
    loop: LoopName,
    values: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="Such as gain.x=0.2. None lists them."),
    ] = None,
    config: ConfigFile = DEFAULT_CONFIG,
    yes: Yes = False,
    why: Why = "",
    by: By = "",
) -> None:
    """Change settings of a running loop. They outlive a restart, and `revert KEY` undoes one."""
    remote = Remote(config, loop, by)
    if values:
        remote.send("set", values=pairs(values), confirm=yes, why=why)
        return
    now = remote.client.status(loop).settings
    for key, spec in remote.client.layout(loop).settings.items():
        value = now.get(key, spec.configured)
        changed = "" if value == spec.configured else f" (configured {spec.configured})"
        typer.echo(f"{key} = {f'{value} {spec.unit}'.strip()}{changed}  # {spec.description}")


@app.command()
def revert(
    loop: LoopName,
    keys: Annotated[
        list[str] | None,
        typer.Argument(metavar="[CHANGE]...", help="As `status` names them. Unset, all."),
    ] = None,
    config: ConfigFile = DEFAULT_CONFIG,
    yes: Yes = False,
    why: Why = "",
    by: By = "",
) -> None:
    """Undo masks, weights, settings, bumps, a golden orbit and whatever was loaded."""
    Remote(config, loop, by).send("revert", keys=keys or (), confirm=yes, why=why)


@app.command()
def load(
    loop: LoopName,
    controller: Annotated[
        str | None, typer.Option(help="Or, for a latent loop, the tracker.")
    ] = None,
    response: Annotated[Path | None, typer.Option(help="A response matrix.")] = None,
    model: Annotated[Path | None, typer.Option(help="A trained bundle.")] = None,
    candidate: Annotated[
        bool, typer.Option("--candidate", help="Only compare it; alone, end the comparison.")
    ] = False,
    config: ConfigFile = DEFAULT_CONFIG,
    yes: Yes = False,
    why: Why = "",
    by: By = "",
) -> None:
    """Swap the controller, matrix or model between two ticks."""
    files = {"response": response and response.resolve(), "model": model and locate(model)}
    Remote(config, loop, by).send(
        "load", controller=controller, candidate=candidate, confirm=yes, why=why, **files
    )
