"""`modes`: a running loop's singular values, with its cut and each mode's gain."""

import math

import typer

from beamhelm.cli.app import AsJson, app
from beamhelm.cli.remote import Remote
from beamhelm.core.errors import BeamhelmError

BAR_PER_DECADE, DECADES = 6, 6


@app.command()
def modes(remote: Remote, as_json: AsJson = False) -> None:
    """Show the singular values, as fractions of the largest, with the cut and each mode's gain."""
    status = remote.client.status(remote.loop)
    if not status.spectrum:
        raise BeamhelmError(
            f"{remote.loop} has proposed no step from a matrix; it is {status.mode}"
        )
    if as_json:
        typer.echo(status.model_dump_json(include={"spectrum"}, indent=2))
        return
    for plane, spectrum in status.spectrum.items():
        values, title = spectrum.singular_values, f"{plane}: " if plane else ""
        used = sum(value >= spectrum.cut for value in values)
        typer.echo(f"{title}{used} of {len(values)} modes are above the cut of {spectrum.cut:g}")
        typer.echo("  mode     value      gain")
        for at, (value, gain) in enumerate(zip(values, spectrum.gains, strict=True)):
            if at == used:
                typer.echo(f"  {' cut ':-^24}")
            bar = "#" * round(BAR_PER_DECADE * (DECADES + math.log10(max(value, 1e-30))))
            typer.echo(f"  {at + 1:4}  {value:8.2e}  {gain:8.2g}  {bar}".rstrip())
