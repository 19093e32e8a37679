"""Commands on what a latent loop has learned and estimated: `learn`, `forget` and `particles`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from beamhelm.cli.app import DEFAULT_CONFIG, ConfigFile, LoopName, Overwrite, Seed, app
from beamhelm.cli.latent import Model
from beamhelm.cli.remote import By, Remote, Why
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
    camera: Annotated[str | None, typer.Option(help="Which camera, if it has several.")] = None,
    name: Annotated[str | None, typer.Option(help="Which image, if there are several.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Learn a linac's slow offsets from recorded shots."""
    from beamhelm.core.config.file import load_config
    from beamhelm.store.frames import open_frames
    from beamhelm.studies.latent.learn import learn as run

    _check_free(out, overwrite)
    state = load_config(config).service.state_dir / loop
    with open_frames(frames, name) as shots:
        typer.echo(run(_latent_loop(config, loop), camera, shots, table, out, state))


@app.command()
def forget(loop: LoopName, config: ConfigFile = DEFAULT_CONFIG, why: Why = "", by: By = "") -> None:
    """Make a latent loop forget what it has learned of the machine, and its score."""
    Remote(config, loop, by).send("forget", why=why)


@app.command()
def particles(
    source: Annotated[
        str, typer.Argument(help="A running latent loop, or a .json file from `track --json`.")
    ],
    out: Annotated[Path, typer.Argument(help="The openPMD file to write.")],
    place: Annotated[str | None, typer.Option(help="Unset, the model's last.")] = None,
    count: Annotated[int, typer.Option(min=100, max=10**7, help="Particles.")] = 100_000,
    shot: Annotated[int, typer.Option(min=0, help="Which shot of the file, counted from 0.")] = 0,
    config: ConfigFile = DEFAULT_CONFIG,
    model: Model = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Write an estimated beam as openPMD particles."""
    from beamhelm.loops.latent.models.loading import load_model
    from beamhelm.loops.latent.particles import sample_particles
    from beamhelm.store.particles import write_particles

    _check_free(out, overwrite)
    if source.casefold().endswith(".json"):
        estimate = _saved_estimate(Path(source), shot)
    else:
        model = model or _latent_loop(config, source).model
        status = Remote(config, source).client.status(source)
        estimate = status.estimate.model_dump() if status.estimate else {}
    why = (
        estimate.get("alarm") or estimate.get("reason") or (estimate.get("stale") and "it is stale")
    )
    if why or "latent" not in estimate.get("quantities", {}):
        raise BeamhelmError(f"{source} has no estimate to trust: {why or 'nothing was fitted'}")
    trained = load_model(model)
    place = place or trained.beamline.place_names[-1]
    try:
        values = {key: one["value"] for key, one in estimate["quantities"].items()}
        write_particles(out, sample_particles(trained, values, place, count, seed))
        labels = {key: one["label"] for key, one in estimate["quantities"].items()}
    except (LookupError, TypeError, ValueError) as error:
        raise BeamhelmError(f"{source} is not an estimate by this model: {error}") from error
    typer.echo(f"{out}: {count} particles at {place}")
    if guessed := [
        k for k, label in labels.items() if label == "withheld" and k.startswith(f"{place}:")
    ]:
        typer.echo(
            f"No measurement fixes these, so they are the model's guess: {', '.join(guessed)}"
        )


def _saved_estimate(path: Path, shot: int) -> dict[str, Any]:
    from pydantic import TypeAdapter, ValidationError

    from beamhelm.core.files import read_file

    try:
        shots = TypeAdapter(list[dict[str, Any]]).validate_json(read_file(path, 2**30))
    except ValidationError as error:
        raise BeamhelmError(f"{path} is not what `track --json` writes") from error
    if shot >= len(shots):
        raise BeamhelmError(f"{path} has {len(shots)} shots")
    return shots[shot]


def _latent_loop(config: Path, name: str) -> "LatentLoop":
    from beamhelm.core.config.file import load_config
    from beamhelm.loops.latent.config import LatentLoop

    loop = load_config(config).loops.get(name)
    if not isinstance(loop, LatentLoop):
        raise BeamhelmError(f"{config} has no latent loop named {name}")
    return loop


def _check_free(out: Path, overwrite: bool) -> None:
    if out.exists() and not overwrite:
        raise BeamhelmError(f"{out} exists; name another file or give --overwrite")
