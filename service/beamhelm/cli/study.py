"""`study`: the latent-tuning paper's studies."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from beamhelm.cli.app import Overwrite, Seed, WorkerCount, group
from beamhelm.cli.latent import Beams, Epochs, HeldOut, Model
from beamhelm.loops.latent.model_names import PAPER_CNN, locate

if TYPE_CHECKING:
    from beamhelm.studies.latent.paper.workbench import Workbench

study = group("study", "Repeat a study of the latent-tuning paper, and plot it.")

Folder = Annotated[
    Path, typer.Argument(help="Takes the plot. Beams and models left there are used again.")
]
Data = Annotated[
    Path | None, typer.Option(help="Beams to train on. Unset, a small FACET-II set is generated.")
]
_EPOCHS = 60


class Architecture(StrEnum):
    PAPER_CNN = "paper-cnn"
    LOW_RANK = "low-rank"


Architectures = Annotated[list[Architecture] | None, typer.Option(help="Unset, both.")]


@study.command()
def sizes(
    folder: Folder,
    latent: Annotated[
        list[int] | None,
        typer.Option(min=1, max=256, help="Repeat for each size. Unset, 2, 3, 7 and 100."),
    ] = None,
    architecture: Architectures = None,
    data: Data = None,
    epochs: Epochs = _EPOCHS,
    workers: WorkerCount = None,
    overwrite: Overwrite = False,
) -> None:
    """The model's error against the size of its latent."""
    from beamhelm.studies.latent.paper.sizes import study as run

    bench = _open(folder, "sizes", overwrite, workers, data, epochs, architecture)
    typer.echo(bench.save(*run(bench, latent or (2, 3, 7, 100))))


@study.command()
def landscape(
    folder: Folder,
    samples: Beams = 20,
    seed: Seed = 0,
    architecture: Architectures = None,
    data: Data = None,
    epochs: Epochs = _EPOCHS,
    workers: WorkerCount = None,
    overwrite: Overwrite = False,
) -> None:
    """The cost over a 2D latent, and a walk across it."""
    from beamhelm.studies.latent.paper.landscape import study as run

    bench = _open(folder, "landscape", overwrite, workers, data, epochs, architecture)
    typer.echo(bench.save(*run(bench, samples, seed)))


@study.command()
def convergence(
    folder: Folder,
    samples: Beams = 40,
    seed: Seed = 0,
    architecture: Architectures = None,
    data: Data = None,
    epochs: Epochs = _EPOCHS,
    workers: WorkerCount = None,
    overwrite: Overwrite = False,
) -> None:
    """The steps that extremum seeking takes in 2, 3 and 7 dimensions."""
    from beamhelm.studies.latent.paper.convergence import study as run

    bench = _open(folder, "convergence", overwrite, workers, data, epochs, architecture)
    typer.echo(bench.save(*run(bench, samples, seed)))


@study.command()
def diagnostics(
    folder: Folder,
    model: Model = None,
    samples: Beams = 30,
    seed: Seed = 0,
    data: HeldOut = None,
    workers: WorkerCount = None,
    overwrite: Overwrite = False,
) -> None:
    """Rank a model's TCAVs and spectra by what they reveal."""
    from beamhelm.studies.latent.beams import BeamSource
    from beamhelm.studies.latent.paper.diagnostics import study as run

    bench = _open(folder, "diagnostics", overwrite, workers)
    typer.echo(bench.save(*run(BeamSource(model, seed, data), samples, bench.workers)))


@study.command()
def incoming(
    folder: Folder,
    model: Annotated[Path, typer.Option(help="A trained bundle, or paper-cnn.")] = Path(PAPER_CNN),
    spot_image: Annotated[
        Path | None, typer.Option(help="A measured spot, in place of the drawn patterns.")
    ] = None,
    samples: Beams = 20,
    seed: Seed = 0,
    workers: WorkerCount = None,
    overwrite: Overwrite = False,
) -> None:
    """Follow unknown incoming beams, with and without a camera on them."""
    from beamhelm.studies.latent.beams import BeamSource
    from beamhelm.studies.latent.paper.incoming import study as run

    bench = _open(folder, "incoming", overwrite, workers)
    source = BeamSource(locate(model), seed, spot_image=spot_image and spot_image.resolve())
    typer.echo(bench.save(*run(source, samples, bench.workers)))


def _open(
    folder: Path,
    name: str,
    overwrite: bool,
    workers: int | None,
    data: Path | None = None,
    epochs: int = _EPOCHS,
    architectures: list[Architecture] | None = None,
) -> "Workbench":
    from beamhelm.studies.executor import Workers
    from beamhelm.studies.latent.paper.workbench import Workbench

    chosen = [one.value for one in architectures or Architecture]
    bench = Workbench(folder, name, data, epochs, Workers(workers), chosen)
    bench.prepare(overwrite)
    return bench
