"""`train latent` and `evaluate latent`."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from beamhelm.cli.app import AsJson, Overwrite, Scheduler, Seed, WorkerCount, evaluate, train
from beamhelm.loops.latent.model_names import locate

Model = Annotated[
    Path | None,
    typer.Option(help="A trained bundle, or paper-cnn. Unset, the shipped low-rank model."),
]
Beams = Annotated[int, typer.Option("--samples", min=1, max=100_000, help="Fresh beams to score.")]
Epochs = Annotated[int, typer.Option(min=1, max=100_000, help="Passes over the training beams.")]
HeldOut = Annotated[
    Path | None,
    typer.Option("--data", help="Score on this held-out data set, not on fresh physics."),
]


@train.command("latent")
def train_latent(
    data: Annotated[Path, typer.Argument(help="A data set from `generate` or `import latent`.")],
    out: Annotated[Path, typer.Argument(help="The new bundle's folder.")],
    architecture: Annotated[
        Literal["low-rank", "paper-cnn"],
        typer.Option("--architecture", "--model", help="paper-cnn needs torch to run, too."),
    ] = "low-rank",
    latent: Annotated[
        int | None,
        typer.Option(min=1, max=256, help="Dimensions. Unset, one for each input that varies."),
    ] = None,
    epochs: Epochs = 150,
    image_epochs: Annotated[
        float, typer.Option(min=0.01, max=1000, help="Passes for paper-cnn's decoder.")
    ] = 4.0,
    samples: Annotated[
        int | None, typer.Option(min=20, help="Train on only the first so many beams.")
    ] = None,
    test: Annotated[
        Path | None, typer.Option(help="Test beams. Unset, the last 500 or tenth are held back.")
    ] = None,
    reference: Annotated[
        Path | None,
        typer.Option(help="Another code's beams. Intervals allow for the differences from them."),
    ] = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Train the encoder-decoder. Run again after an interruption, it resumes."""
    from beamhelm.studies.latent.train import TrainingOptions, split
    from beamhelm.studies.latent.train import train as run

    beams = split(data, test, samples, reference)
    card = run(
        beams,
        out,
        TrainingOptions(latent, epochs, seed, architecture, image_epochs),
        overwrite=overwrite,
    )
    typer.echo(
        f"{out}: trained on {card.beams} beams. Median errors of test beams, given their inputs: "
        f"{card.test['all_projections']:.3f} over all projections, "
        f"{card.test['phase_space']:.3f} in (z,E), {card.test['bunch_length']:.2%} in bunch length"
    )


@evaluate.command("latent")
def evaluate_latent(
    model: Model = None,
    samples: Beams = 60,
    seed: Seed = 0,
    full: Annotated[
        bool, typer.Option("--full", help="Add the other cases, and sweep the baseline's gains.")
    ] = False,
    data: HeldOut = None,
    as_json: AsJson = False,
    workers: WorkerCount = None,
    scheduler: Scheduler = None,
) -> None:
    """Score the trackers on fresh beams, seen through noisy cameras by the service's own loop."""
    from beamhelm.studies.executor import Workers
    from beamhelm.studies.latent.beams import BeamSource
    from beamhelm.studies.latent.evaluate import as_text
    from beamhelm.studies.latent.evaluate import evaluate as run

    source = BeamSource(model and locate(model), seed, data and data.resolve())
    report = run(source, samples, full, Workers(workers, scheduler))
    typer.echo(json.dumps(report) if as_json else as_text(report))
