"""`beamhelm calibrate`: a TCAV camera's procedures, in the running service."""

from typing import Annotated

import typer

from beamhelm.cli.app import group
from beamhelm.cli.remote import ConfirmingRemote, SignedRemote

calibrate = group("calibrate", "Calibrate a TCAV camera of a running loop.")

CameraName = Annotated[str, typer.Argument(metavar="[CAMERA]", help="Needed if there are several.")]
ShotCount = Annotated[int, typer.Option(help="Frames to average.")]


@calibrate.command()
def dark(
    remote: SignedRemote,
    camera: CameraName = "",
    shots: ShotCount = 20,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Take even a spot as background.")
    ] = False,
) -> None:
    """Take a dark frame. Switch the beam off first."""
    remote.send("dark", camera=camera, shots=shots, confirm=yes)
    remote.follow()


@calibrate.command()
def resolution(
    remote: SignedRemote,
    camera: CameraName = "",
    shots: ShotCount = 20,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Confirm that the TCAV is off.")] = False,
) -> None:
    """Measure the resolution in z. Switch the TCAV off first."""
    remote.send("resolution", camera=camera, shots=shots, confirm=yes)
    remote.follow()


@calibrate.command()
def streak(
    remote: ConfirmingRemote,
    camera: CameraName = "",
    step_deg: Annotated[
        float | None, typer.Option(help="Two steps go each way. Unset, the phase's max_step.")
    ] = None,
    shots: Annotated[int, typer.Option(help="Frames at each point.")] = 5,
) -> None:
    """Scan the TCAV's phase to measure the streak, and put it back, also after Ctrl-C."""
    remote.send("scan", camera=camera, step_deg=step_deg, shots=shots)
    remote.follow()


@calibrate.command()
def forget(
    remote: SignedRemote,
    camera: CameraName = "",
    what: Annotated[str, typer.Option(help="dark, resolution, streak, tilt or all.")] = "all",
) -> None:
    """Drop what was measured, and go back to the configuration."""
    remote.send("uncalibrate", camera=camera, what=what)
