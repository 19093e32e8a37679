"""Commands that read the flight recorder."""

from pathlib import Path
from typing import Annotated

import typer

from beamhelm.cli.app import DEFAULT_CONFIG, ConfigFile, Overwrite, app
from beamhelm.core.errors import BeamhelmError

_SOURCE = "A loop's name, its recording folder, or one segment."


def _recordings(source: str | None, config: Path) -> dict[str, Path]:
    from beamhelm.core.config.file import load_config

    if source and (Path(source).exists() or not config.exists() or "/" in source):
        return {source: Path(source)}
    loaded = load_config(config)
    if source:
        loaded.loop(source)
    return {
        name: loaded.service.recording_dir(name) for name in ([source] if source else loaded.loops)
    }


@app.command()
def replay(
    source: Annotated[str | None, typer.Argument(help=f"{_SOURCE} Unset, every loop.")] = None,
    controller: Annotated[str | None, typer.Option(help="Try this controller or tracker.")] = None,
    response: Annotated[Path | None, typer.Option(help="Try this matrix.")] = None,
    model: Annotated[Path | None, typer.Option(help="Try this bundle.")] = None,
    show: Annotated[int, typer.Option(min=0, help="How many differences to list.")] = 10,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Rerun a recording through the same tick, and show where the rerun differs."""
    from datetime import datetime

    from beamhelm.core.progress import progress
    from beamhelm.store.flight.recording import Recording
    from beamhelm.studies.replay import replay

    for name, path in _recordings(source, config).items():
        recording = Recording(path)
        with progress("Replaying", len(recording)) as advance:
            result = replay(recording, controller, response, model, show, advance)
        typer.echo(
            f"{name}: {result.ticks} ticks, {result.writes} writes; {result.differing} ticks differ"
        )
        for one in result.first:
            when = datetime.fromtimestamp(one.wall_s).isoformat(" ", "milliseconds")
            typer.echo(f"  tick {one.tick} at {when}: {one.what}")


@app.command()
def export(
    source: Annotated[str, typer.Argument(help=_SOURCE)],
    out: Annotated[Path, typer.Argument(help="A .csv or .h5 file.")],
    config: ConfigFile = DEFAULT_CONFIG,
    overwrite: Overwrite = False,
) -> None:
    """Write a recording as CSV or HDF5, in SI units."""
    from beamhelm.core.progress import progress
    from beamhelm.store.flight.export import export, outputs
    from beamhelm.store.flight.recording import Recording

    for path in outputs(out):
        if path.exists() and not overwrite:
            raise BeamhelmError(f"{path} exists already; name another, or pass --overwrite")
    (path,) = _recordings(source, config).values()
    recording = Recording(path)
    with progress("Exporting", len(recording)) as advance:
        count = export(recording, out, advance)
    typer.echo(f"{count} ticks in {' and '.join(map(str, outputs(out)))}")
