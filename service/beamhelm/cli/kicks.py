"""Commands about an orbit loop's kicks: weakening the correctors, and finding a stray kick."""

from typing import Annotated

import typer

from beamhelm.cli.app import app
from beamhelm.cli.remote import ConfirmingRemote, Remote
from beamhelm.cli.targets import OnlyCorrectors
from beamhelm.cli.text import comma_list
from beamhelm.core.times import TIME_FORMS, parse_time, show_time


@app.command()
def reduce(
    remote: ConfirmingRemote,
    orbit_um: Annotated[
        float, typer.Option(help="The rms by which each plane's orbit may change, in µm.")
    ],
    correctors: OnlyCorrectors = "",
) -> None:
    """Weaken correctors that work against each other, within a stated change of the orbit."""
    remote.send("reduce", orbit_m=1e-6 * orbit_um, correctors=comma_list(correctors))
    remote.follow()


@app.command()
def locate(
    remote: Remote,
    since: Annotated[
        str | None,
        typer.Option(metavar="TIME", help=f"Before the kick: {TIME_FORMS}. Unset, use the target."),
    ] = None,
) -> None:
    """Find the place of the single kick that best explains how the orbit has changed."""
    earlier = {}
    if since:
        from beamhelm.core.config.file import load_config
        from beamhelm.studies.orbit.recorded import recorded_state

        loaded = load_config(remote.config)
        loaded.loop(remote.loop)
        state = recorded_state(loaded.service.recording_dir(remote.loop), parse_time(since))
        typer.echo(f"Compared with {show_time(state.wall_s)}.")
        earlier = {"orbit_m": state.orbit_m, "setpoints": state.setpoints}
    remote.send("locate", **earlier)
