"""Commands that change a running loop's masks, weights, settings, target or controller."""

from pathlib import Path
from typing import Annotated

import typer

from beamhelm.cli.app import app
from beamhelm.cli.remote import ConfirmingRemote
from beamhelm.core.assignments import numbers, pairs
from beamhelm.loops.latent.model_names import locate

DeviceNames = Annotated[
    list[str], typer.Argument(metavar="NAME...", help="Names in the device table, or patterns.")
]
Plane = Annotated[str, typer.Option(help="Only the devices of this plane.")]


@app.command()
def mask(remote: ConfirmingRemote, names: DeviceNames, plane: Plane = "") -> None:
    """Leave sensors or actuators out."""
    enabled = dict.fromkeys(names, False)
    remote.send("adjust", enabled=enabled, plane=plane)


@app.command()
def unmask(remote: ConfirmingRemote, names: DeviceNames, plane: Plane = "") -> None:
    """Use masked sensors or actuators again."""
    enabled = dict.fromkeys(names, True)
    remote.send("adjust", enabled=enabled, plane=plane)


@app.command()
def weight(
    remote: ConfirmingRemote,
    weights: Annotated[list[str], typer.Argument(metavar="NAME=WEIGHT...")],
    plane: Plane = "",
) -> None:
    """Change how much sensors count."""
    remote.send("adjust", weights=numbers(weights), plane=plane)


@app.command("set")
def set_values(
    remote: ConfirmingRemote,
    values: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KEY=VALUE]...", help="Such as gain.x=0.2. Give none to list them."
        ),
    ] = None,
) -> None:
    """Change settings of a running loop. They survive a restart, and `revert KEY` undoes one."""
    if values:
        remote.send("set", values=pairs(values))
        return
    now = remote.client.status(remote.loop).settings
    for key, spec in remote.client.layout(remote.loop).settings.items():
        value = now.get(key, spec.configured)
        changed = "" if value == spec.configured else f" (configured {spec.configured})"
        typer.echo(f"{key} = {f'{value} {spec.unit}'.strip()}{changed}  # {spec.description}")


@app.command()
def revert(
    remote: ConfirmingRemote,
    keys: Annotated[
        list[str] | None,
        typer.Argument(metavar="[CHANGE]...", help="As `status` names them. Unset, all."),
    ] = None,
) -> None:
    """Undo masks, weights, settings, bumps, a golden orbit and whatever was loaded."""
    remote.send("revert", keys=keys or ())


@app.command()
def load(
    remote: ConfirmingRemote,
    controller: Annotated[
        str | None, typer.Option(help="A controller, or a latent loop's tracker.")
    ] = None,
    response: Annotated[Path | None, typer.Option(help="A response matrix.")] = None,
    model: Annotated[Path | None, typer.Option(help="A trained bundle.")] = None,
    candidate: Annotated[
        bool,
        typer.Option(
            "--candidate",
            help="Only compare it with the active one. Given alone, stop comparing.",
        ),
    ] = False,
) -> None:
    """Swap the controller, matrix or model between two ticks."""
    files = {"response": response and response.resolve(), "model": model and locate(model)}
    remote.send("load", controller=controller, candidate=candidate, **files)
