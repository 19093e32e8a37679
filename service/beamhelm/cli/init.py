"""`beamhelm init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from beamhelm.cli import ring_options
from beamhelm.cli.app import DEFAULT_CONFIG, app, example_loops


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write the files.")],
    lattice: ring_options.Lattice = None,
    use: ring_options.Use = None,
    strengths: ring_options.Strengths = None,
    bpms: ring_options.Bpms = None,
    correctors: ring_options.Correctors = None,
    correctors_x: ring_options.CorrectorsX = None,
    correctors_y: ring_options.CorrectorsY = None,
) -> None:
    """Write a configuration, a device table and a response matrix for a ring."""
    from beamhelm.studies.site import write_site

    source = ring_options.ring_config(
        lattice, use, strengths, bpms, correctors, correctors_x, correctors_y
    )
    ring = write_site(folder, source, further_loops=() if lattice else example_loops)
    config = shlex.quote(str(folder / DEFAULT_CONFIG))
    counts = [(ring.bpms.planes.count(one), ring.correctors.planes.count(one)) for one in "xy"]
    across, up = (f"{bpms} BPMs and {correctors} correctors" for bpms, correctors in counts)
    devices = f"{across} in each plane" if across == up else f"{across} in x, and {up} in y"
    lines = [
        f"Wrote {config}, with {devices}.",
        f"The ring is {ring.lattice.circumference:.6g} m round, and its tunes are "
        f"{ring.tunes[0]:.3f} and {ring.tunes[1]:.3f}.",
        *ring.source.notes,
        "The RF frequency's row in devices.csv is disabled: set its limits, then enable it."
        if ring.rf_frequency_hz
        else "The lattice has no cavity, so devices.csv has no row for the RF frequency.",
        "To try it, in two terminals:",
        f"  beamhelm sim --config {config}",
        f"  beamhelm run --config {config}",
    ]
    typer.echo("\n".join(lines))
