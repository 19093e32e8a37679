"""Commands about an orbit loop's kicks: weakening the correctors, and finding a stray kick."""

from typing import Annotated

import typer

from beamhelm.cli.app import DEFAULT_CONFIG, ConfigFile, LoopName, app
from beamhelm.cli.remote import By, Remote, Why, Yes
from beamhelm.cli.targets import Correctors, names
from beamhelm.core.times import TIME_FORMS, parse_time, show_time


@app.command()
def reduce(
    loop: LoopName,
    orbit_um: Annotated[
        float, typer.Option(help="The rms by which each plane's orbit may change, in µm.")
    ],
    correctors: Correctors = "",
    config: ConfigFile = DEFAULT_CONFIG,
    yes: Yes = False,
    why: Why = "",
    by: By = "",
) -> None:
    """Weaken correctors that work against each other, within a stated change of the orbit."""
    remote = Remote(config, loop, by)
    remote.send(
        "reduce", orbit_m=1e-6 * orbit_um, correctors=names(correctors), confirm=yes, why=why
    )
    remote.follow()


@app.command()
def locate(
    loop: LoopName,
    since: Annotated[
        str | None,
        typer.Option(metavar="TIME", help=f"Before the kick: {TIME_FORMS}. Unset, use the target."),
    ] = None,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Find the place of the single kick that best explains how the orbit has changed."""
    earlier = {}
    if since:
        from beamhelm.core.config.file import load_config
        from beamhelm.studies.orbit.recorded import recorded_state

        loaded = load_config(config)
        loaded.loop(loop)
        state = recorded_state(loaded.service.recording_dir(loop), parse_time(since))
        typer.echo(f"Compared with {show_time(state.wall_s)}.")
        earlier = {"orbit_m": state.orbit_m, "setpoints": state.setpoints}
    Remote(config, loop).send("locate", **earlier)
