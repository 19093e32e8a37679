"""Commands that change a running loop's masks, weights, target or controller."""

from pathlib import Path
from typing import Annotated

import typer

from beamhelm.cli.app import DEFAULT_CONFIG, ConfigFile, LoopName, app
from beamhelm.cli.remote import Remote, Why, Yes
from beamhelm.core.errors import BeamhelmError

Devices = Annotated[list[str], typer.Argument(metavar="NAME...", help="Names in the device table.")]


def _pairs(assignments: list[str]) -> dict[str, float]:
    pairs = {}
    for assignment in assignments:
        name, _, number = assignment.rpartition("=")
        try:
            pairs[name] = float(number if name else "")
        except ValueError:
            raise BeamhelmError(f"{assignment!r} is not of the form NAME=NUMBER") from None
    return pairs


@app.command()
def mask(
    loop: LoopName, names: Devices, config: ConfigFile = DEFAULT_CONFIG, why: Why = ""
) -> None:
    """Leave BPMs or correctors out."""
    Remote(config, loop).send("adjust", enabled=dict.fromkeys(names, False), why=why)


@app.command()
def unmask(
    loop: LoopName, names: Devices, config: ConfigFile = DEFAULT_CONFIG, why: Why = ""
) -> None:
    """Use masked BPMs or correctors again."""
    Remote(config, loop).send("adjust", enabled=dict.fromkeys(names, True), why=why)


@app.command()
def weight(
    loop: LoopName,
    weights: Annotated[list[str], typer.Argument(metavar="BPM=WEIGHT...")],
    config: ConfigFile = DEFAULT_CONFIG,
    why: Why = "",
) -> None:
    """Change how much BPMs count."""
    Remote(config, loop).send("adjust", weights=_pairs(weights), why=why)


@app.command()
def golden(
    loop: LoopName,
    table: Annotated[
        Path | None, typer.Option(help="Take the `golden` column of this device table instead.")
    ] = None,
    config: ConfigFile = DEFAULT_CONFIG,
    yes: Yes = False,
    why: Why = "",
) -> None:
    """Capture the present orbit as the golden one."""
    orbit_m = None
    if table:
        from beamhelm.store.devices import read_devices

        orbit_m = {s.name: s.golden for s in read_devices(table).sensors if s.golden is not None}
        if not orbit_m:
            raise BeamhelmError(f"{table}: no BPM has a value in a `golden` column")
    Remote(config, loop).send("golden", orbit_m=orbit_m, confirm=yes, why=why)


@app.command()
def bump(
    loop: LoopName,
    name: Annotated[str, typer.Argument(help="What to call the bump.")],
    offsets_mm: Annotated[
        list[str] | None, typer.Argument(metavar="[BPM=MM]...", help="None removes the bump.")
    ] = None,
    config: ConfigFile = DEFAULT_CONFIG,
    yes: Yes = False,
    why: Why = "",
) -> None:
    """Add a closed local bump to the target, with offsets in millimetres."""
    offsets_m = {bpm: 1e-3 * mm for bpm, mm in _pairs(offsets_mm or []).items()}
    Remote(config, loop).send("bump", name=name, offsets_m=offsets_m, confirm=yes, why=why)


@app.command()
def revert(loop: LoopName, config: ConfigFile = DEFAULT_CONFIG, why: Why = "") -> None:
    """Drop every mask, weight, bump and golden orbit that the configuration does not have."""
    Remote(config, loop).send("revert", why=why)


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
    why: Why = "",
) -> None:
    """Swap the controller, matrix or model between two ticks."""
    files = {"response": response and response.resolve(), "model": model and model.resolve()}
    Remote(config, loop).send("load", controller=controller, candidate=candidate, why=why, **files)
