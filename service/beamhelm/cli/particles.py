"""`beamhelm particles`: an estimated beam, for another code to track."""

from pathlib import Path
from typing import Annotated, Any

import typer

from beamhelm.cli.app import (
    DEFAULT_CONFIG,
    ConfigFile,
    Overwrite,
    Seed,
    app,
    check_output,
)
from beamhelm.cli.latent import Model
from beamhelm.cli.learning import latent_loop
from beamhelm.cli.remote import Remote
from beamhelm.core.errors import BeamhelmError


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

    check_output(out, overwrite)
    if source.casefold().endswith(".json"):
        estimate = _saved_estimate(Path(source), shot)
    else:
        model = model or latent_loop(config, source).model
        status = Remote(source, config).client.status(source)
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
