"""Commands that read the flight recorder and the history. They need no running service."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from beamhelm.cli.app import (
    DEFAULT_CONFIG,
    AsJson,
    ConfigFile,
    LoopName,
    Overwrite,
    app,
    check_output,
)
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.times import TIME_FORMS, parse_time, show_time

if TYPE_CHECKING:
    from beamhelm.store.flight.recording import Recording

_SOURCE = "A loop's name, its recording folder, or one segment."
Since = Annotated[str | None, typer.Option(metavar="T", help=f"From this time: {TIME_FORMS}.")]
Until = Annotated[str | None, typer.Option(metavar="T", help="Up to this time.")]


def _window(since: str | None, until: str | None) -> tuple[float, float]:
    since_s = -math.inf if since is None else parse_time(since)
    until_s = math.inf if until is None else parse_time(until)
    if since_s > until_s:
        raise BeamhelmError(f"--since {since} is later than --until {until}")
    return since_s, until_s


def _warn(message: str) -> None:
    typer.echo(f"warning: {message}", err=True)


def _open(path: Path, since: str | None, until: str | None) -> "Recording":
    from beamhelm.store.flight.recording import Recording

    return Recording(path, *_window(since, until), on_loss=_warn)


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
    since: Since = None,
    until: Until = None,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Rerun a recording through the same tick, and show where the rerun differs."""
    from beamhelm.core.progress import progress
    from beamhelm.studies.replay import replay

    for name, path in _recordings(source, config).items():
        recording = _open(path, since, until)
        with progress("Replaying", len(recording)) as advance:
            result = replay(recording, controller, response, model, show, advance)
        typer.echo(
            f"{name}: {result.ticks} ticks, {result.writes} writes; {result.differing} ticks differ"
        )
        for one in result.first:
            typer.echo(f"  tick {one.tick} at {show_time(one.wall_s, 'milliseconds')}: {one.what}")
        for note in result.notes:
            _warn(note)


@app.command()
def export(
    source: Annotated[str, typer.Argument(help=_SOURCE)],
    out: Annotated[Path, typer.Argument(help="A .csv or .h5 file.")],
    since: Since = None,
    until: Until = None,
    config: ConfigFile = DEFAULT_CONFIG,
    overwrite: Overwrite = False,
) -> None:
    """Write a recording as CSV or HDF5, in SI units."""
    from beamhelm.core.progress import progress
    from beamhelm.store.flight.export import export, outputs

    for path in outputs(out):
        check_output(path, overwrite)
    (path,) = _recordings(source, config).values()
    recording = _open(path, since, until)
    with progress("Exporting", len(recording)) as advance:
        count = export(recording, out, advance)
    typer.echo(f"{count} ticks in {' and '.join(map(str, outputs(out)))}")


@app.command()
def report(
    source: Annotated[str, typer.Argument(help=_SOURCE)],
    at: Annotated[
        str | None, typer.Option(metavar="T", help="The trip nearest to this time, not the latest.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(help="The HTML file, or - to print it. Unset, LOOP-trip-TIME.html."),
    ] = None,
    config: ConfigFile = DEFAULT_CONFIG,
    overwrite: Overwrite = False,
) -> None:
    """Write a trip's post-mortem as one HTML file."""
    import re
    from datetime import datetime

    from beamhelm.store.atomic import write_atomically
    from beamhelm.studies.postmortem.diagnosis import diagnose
    from beamhelm.studies.postmortem.incident import find_incident
    from beamhelm.studies.postmortem.page import render

    if out and out != Path("-"):
        check_output(out, overwrite)
    (path,) = _recordings(source, config).values()
    losses: list[str] = []
    try:
        incident = find_incident(path, None if at is None else parse_time(at), losses.append)
    finally:
        for loss in losses:
            _warn(loss)
    diagnosis, trip = diagnose(incident), incident.trip
    page = render(incident, diagnosis, losses).encode()
    if out == Path("-"):
        typer.echo(page, nl=False)
        return
    name = re.sub(r"[^\w-]", "_", incident.stretch.state["name"])
    out = out or Path(f"{name}-trip-{datetime.fromtimestamp(trip.wall_s):%Y%m%d-%H%M%S}.html")
    write_atomically(out, page)
    typer.echo(f"{show_time(trip.wall_s)}  {trip.message}\n{diagnosis}\nThe report is in {out}")


@app.command()
def history(
    loop: LoopName,
    since: Since = None,
    until: Until = None,
    search: Annotated[str, typer.Option(help="Only events that hold all of these words.")] = "",
    kind: Annotated[
        Literal["command", "trip", "warning", "info"] | None, typer.Option(help="Only these.")
    ] = None,
    last: Annotated[int | None, typer.Option(min=1, max=10**9, help="Only so many.")] = None,
    as_json: AsJson = False,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """List a loop's commands, trips and warnings, oldest first, across restarts."""
    from pydantic_core import to_json

    from beamhelm.core.config.service import load_service
    from beamhelm.store.history.events import find_events

    folder = load_service(config).history_dir(loop)
    if not folder.is_dir():
        from beamhelm.core.config.file import load_config

        load_config(config).loop(loop)
    entries = find_events(folder, *_window(since, until), search, kind, limit=last)[::-1]
    if as_json:
        typer.echo(to_json(entries, indent=1))
    else:
        typer.echo("\n".join(map(str, entries)) or "no such event is on record")
