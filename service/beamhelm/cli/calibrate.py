"""`beamhelm calibrate`: a TCAV camera's procedures, in the running service."""

from typing import Annotated

import typer

from beamhelm.cli.app import DEFAULT_CONFIG, ConfigFile, LoopName, group
from beamhelm.cli.remote import By, Remote, Why, Yes

calibrate = group("calibrate", "Calibrate a TCAV camera of a running loop.")

CameraName = Annotated[str, typer.Argument(metavar="[CAMERA]", help="Needed if there are several.")]
Shots = Annotated[int, typer.Option(help="Frames to average.")]


@calibrate.command()
def dark(
    loop: LoopName,
    camera: CameraName = "",
    shots: Shots = 20,
    config: ConfigFile = DEFAULT_CONFIG,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Take even a spot as background.")
    ] = False,
    why: Why = "",
    by: By = "",
) -> None:
    """Take a dark frame. Switch the beam off first."""
    remote = Remote(config, loop, by)
    remote.send("dark", camera=camera, shots=shots, confirm=yes, why=why)
    remote.follow()


@calibrate.command()
def resolution(
    loop: LoopName,
    camera: CameraName = "",
    shots: Shots = 20,
    config: ConfigFile = DEFAULT_CONFIG,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Confirm that the TCAV is off.")] = False,
    why: Why = "",
    by: By = "",
) -> None:
    """Measure the resolution in z. Switch the TCAV off first."""
    remote = Remote(config, loop, by)
    remote.send("resolution", camera=camera, shots=shots, confirm=yes, why=why)
    remote.follow()


@calibrate.command()
def streak(
    loop: LoopName,
    camera: CameraName = "",
    step_deg: Annotated[
        float | None, typer.Option(help="Two steps go each way. Unset, the phase's max_step.")
    ] = None,
    shots: Annotated[int, typer.Option(help="Frames at each point.")] = 5,
    config: ConfigFile = DEFAULT_CONFIG,
    yes: Yes = False,
    why: Why = "",
    by: By = "",
) -> None:
    """Scan the TCAV's phase to measure the streak, and put it back, also after Ctrl-C."""
    remote = Remote(config, loop, by)
    remote.send("scan", camera=camera, step_deg=step_deg, shots=shots, confirm=yes, why=why)
    remote.follow()


@calibrate.command()
def forget(
    loop: LoopName,
    camera: CameraName = "",
    what: Annotated[str, typer.Option(help="dark, resolution, streak, tilt or all.")] = "all",
    config: ConfigFile = DEFAULT_CONFIG,
    why: Why = "",
    by: By = "",
) -> None:
    """Drop what was measured, and go back to the configuration."""
    Remote(config, loop, by).send("uncalibrate", camera=camera, what=what, why=why)
