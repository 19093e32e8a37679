"""`beamhelm init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from beamhelm.cli.app import DEFAULT_CONFIG, Bpms, Correctors, Lattice, app, example_loops


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write the files.")],
    lattice: Lattice = None,
    bpms: Bpms = None,
    correctors: Correctors = None,
) -> None:
    """Write a configuration, a device table and a response matrix for a ring."""
    from beamhelm.loops.orbit.config import RingConfig
    from beamhelm.studies.site import write_site

    source = RingConfig(lattice=lattice, bpms=bpms, correctors=correctors)
    wiring = write_site(folder, source, further_loops=() if lattice else example_loops)
    config = shlex.quote(str(folder / DEFAULT_CONFIG))
    typer.echo(
        f"Wrote {config}, with {len(wiring.sensors) // 2} BPMs and "
        f"{len(wiring.actuators) // 2} correctors in each plane. To try it, in two terminals:\n"
        f"  beamhelm sim --config {config}\n"
        f"  beamhelm run --config {config}"
    )
