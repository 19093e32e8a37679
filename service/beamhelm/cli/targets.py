"""Commands that move an orbit loop's target."""

from pathlib import Path
from typing import Annotated

import typer

from beamhelm.cli.app import DEFAULT_CONFIG, ConfigFile, LoopName, app
from beamhelm.cli.remote import By, Remote, Why, Yes, numbers


@app.command()
def golden(
    loop: LoopName,
    table: Annotated[
        Path | None, typer.Option(help="Take the `golden` column of this device table instead.")
    ] = None,
    config: ConfigFile = DEFAULT_CONFIG,
    yes: Yes = False,
    why: Why = "",
    by: By = "",
) -> None:
    """Capture the present orbit as the golden one."""
    orbit_m = None
    if table:
        from beamhelm.core.errors import BeamhelmError
        from beamhelm.store.devices import read_devices

        orbit_m = {s.name: s.golden for s in read_devices(table).sensors if s.golden is not None}
        if not orbit_m:
            raise BeamhelmError(f"{table}: no BPM has a value in a `golden` column")
    Remote(config, loop, by).send("golden", orbit_m=orbit_m, confirm=yes, why=why)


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
    by: By = "",
) -> None:
    """Add a closed local bump to the target, with offsets in millimetres."""
    offsets_m = numbers(offsets_mm or [], scale=1e-3)
    Remote(config, loop, by).send("bump", name=name, offsets_m=offsets_m, confirm=yes, why=why)
