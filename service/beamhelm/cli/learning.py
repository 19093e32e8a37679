"""`learn` and `forget`: what a latent loop has learned of its machine."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from beamhelm.cli.app import (
    DEFAULT_CONFIG,
    ConfigFile,
    LoopName,
    Overwrite,
    app,
    check_output,
)
from beamhelm.cli.frame import CameraChoice, ImageName
from beamhelm.cli.remote import SignedRemote
from beamhelm.core.errors import BeamhelmError

if TYPE_CHECKING:
    from beamhelm.loops.latent.config import LatentLoop


@app.command()
def learn(
    loop: LoopName,
    frames: Annotated[Path, typer.Argument(help="Saved frames, with the TCAV on.")],
    table: Annotated[Path, typer.Argument(help="A CSV file of the readbacks for each frame.")],
    out: Annotated[Path, typer.Argument(help="The file for the loop's `learning.start`.")],
    config: ConfigFile = DEFAULT_CONFIG,
    camera: CameraChoice = None,
    name: ImageName = None,
    overwrite: Overwrite = False,
) -> None:
    """Learn a linac's slow offsets from recorded shots."""
    from beamhelm.core.config.file import load_config
    from beamhelm.store.frames import open_frames
    from beamhelm.studies.latent.learn import learn as run

    check_output(out, overwrite)
    state = load_config(config).service.state_dir / loop
    with open_frames(frames, name, camera) as shots:
        typer.echo(run(latent_loop(config, loop), camera, shots, table, out, state))


@app.command()
def forget(remote: SignedRemote) -> None:
    """Make a latent loop forget what it has learned of the machine, and its score."""
    remote.send("forget")


def latent_loop(config: Path, name: str) -> "LatentLoop":
    from beamhelm.core.config.file import load_config
    from beamhelm.loops.latent.config import LatentLoop

    loop = load_config(config).loops.get(name)
    if not isinstance(loop, LatentLoop):
        raise BeamhelmError(f"{config} has no latent loop named {name}")
    return loop
