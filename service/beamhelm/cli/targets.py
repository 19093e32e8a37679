"""Commands that move an orbit loop's target."""

from pathlib import Path
from typing import Annotated

import typer

from beamhelm.cli.app import app
from beamhelm.cli.remote import ConfirmingRemote, Remote
from beamhelm.cli.text import comma_list
from beamhelm.core.errors import BeamhelmError

_TABLE = (
    "A CSV file of BPM names and positions, in each BPM's own unit unless the heading has one, "
    "as in `x (um)`."
)
OnlyCorrectors = Annotated[
    str, typer.Option(metavar="NAMES", help="Use only these: comma-separated names or patterns.")
]


def _positions(table: Path, column: str, remote: Remote) -> dict[str, float]:
    from beamhelm.core.config.file import load_config
    from beamhelm.loops.orbit.config import OrbitLoop
    from beamhelm.store.devices import read_devices
    from beamhelm.store.positions import read_positions

    settings = load_config(remote.config).loop(remote.loop)
    if not isinstance(settings, OrbitLoop):
        raise BeamhelmError(f"{remote.loop} is a {settings.kind} loop, not an orbit loop")
    return read_positions(table, read_devices(settings.devices).sensors, column)


@app.command()
def golden(
    remote: ConfirmingRemote,
    table: Annotated[
        Path | None, typer.Option(help=f"{_TABLE} A device table's `golden` column will do.")
    ] = None,
) -> None:
    """Capture the present orbit as the golden one, or load one from a table."""
    orbit_m = _positions(table, "golden", remote) if table else None
    remote.send("golden", orbit_m=orbit_m)


@app.command()
def offsets(remote: ConfirmingRemote, table: Annotated[Path, typer.Argument(help=_TABLE)]) -> None:
    """Load what the BPMs read when the beam is on the design axis. The golden orbit adds to it."""
    offsets_m = _positions(table, "offset", remote)
    remote.send("offsets", offsets_m=offsets_m)


@app.command()
def bump(
    remote: ConfirmingRemote,
    name: Annotated[str, typer.Argument(help="What to call the bump.")],
    values: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[BPM=MM]...",
            help="With --at: x and y in mm, xp and yp in mrad. Give none to remove the bump.",
        ),
    ] = None,
    at: Annotated[
        str,
        typer.Option(
            metavar="PLACE", help="A source point: an element of optics.csv, or s in metres."
        ),
    ] = "",
    correctors: OnlyCorrectors = "",
) -> None:
    """Add a closed local bump to the target, by offsets at BPMs or by position and angle."""
    from beamhelm.loops.orbit.commands import bump_sizes

    fields = bump_sizes(values or [], at_source=bool(at))
    remote.send("bump", name=name, at=at, correctors=comma_list(correctors), **fields)
