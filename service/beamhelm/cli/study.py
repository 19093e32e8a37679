"""`study`: the latent-tuning paper's studies."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from beamhelm.cli.app import Overwrite, Seed, WorkerCount, group
from beamhelm.cli.latent import Beams, Epochs, HeldOut, Model
from beamhelm.cli.option_groups import OptionGroup
from beamhelm.loops.latent.model_names import PAPER_CNN, locate

if TYPE_CHECKING:
    from beamhelm.studies.latent.paper.workbench import Workbench

study = group("study", "Repeat a study of the latent-tuning paper, and plot it.")
_EPOCHS = 60


class Architecture(StrEnum):
    PAPER_CNN = "paper-cnn"
    LOW_RANK = "low-rank"


@dataclass
class StudyOptions(OptionGroup):
    folder: Annotated[
        Path, typer.Argument(help="Where to write. Beams and models left there are used again.")
    ]
    workers: WorkerCount = None
    overwrite: Overwrite = False

    def workbench(self, name: str) -> "Workbench":
        from beamhelm.studies.executor import Workers
        from beamhelm.studies.latent.paper.workbench import Workbench

        data, epochs, architectures = self._training()
        chosen = [one.value for one in architectures or Architecture]
        bench = Workbench(self.folder, name, data, epochs, Workers(self.workers), chosen)
        bench.prepare(self.overwrite)
        return bench

    def _training(self) -> tuple[Path | None, int, list[Architecture] | None]:
        return None, _EPOCHS, None


@dataclass
class TrainingStudyOptions(StudyOptions):
    """For a study that trains its own models."""

    architecture: Annotated[list[Architecture] | None, typer.Option(help="Unset, both.")] = None
    data: Annotated[
        Path | None,
        typer.Option(help="Beams to train on. Unset, a small FACET-II set is generated."),
    ] = None
    epochs: Epochs = _EPOCHS

    def _training(self) -> tuple[Path | None, int, list[Architecture] | None]:
        return self.data, self.epochs, self.architecture


@study.command()
def sizes(
    options: TrainingStudyOptions,
    latent: Annotated[
        list[int] | None,
        typer.Option(min=1, max=256, help="Repeat for each size. Unset, 2, 3, 7 and 100."),
    ] = None,
) -> None:
    """The model's error against the size of its latent."""
    from beamhelm.studies.latent.paper.sizes import study as run

    bench = options.workbench("sizes")
    typer.echo(bench.save(*run(bench, latent or (2, 3, 7, 100))))


@study.command()
def landscape(options: TrainingStudyOptions, samples: Beams = 20, seed: Seed = 0) -> None:
    """The cost over a 2D latent, and a walk across it."""
    from beamhelm.studies.latent.paper.landscape import study as run

    bench = options.workbench("landscape")
    typer.echo(bench.save(*run(bench, samples, seed)))


@study.command()
def convergence(options: TrainingStudyOptions, samples: Beams = 40, seed: Seed = 0) -> None:
    """The steps that extremum seeking takes in 2, 3 and 7 dimensions."""
    from beamhelm.studies.latent.paper.convergence import study as run

    bench = options.workbench("convergence")
    typer.echo(bench.save(*run(bench, samples, seed)))


@study.command()
def diagnostics(
    options: StudyOptions,
    model: Model = None,
    samples: Beams = 30,
    seed: Seed = 0,
    data: HeldOut = None,
) -> None:
    """Rank a model's TCAVs and spectra by what they reveal."""
    from beamhelm.studies.latent.beams import BeamSource
    from beamhelm.studies.latent.paper.diagnostics import study as run

    bench = options.workbench("diagnostics")
    typer.echo(bench.save(*run(BeamSource(model, seed, data), samples, bench.workers)))


@study.command()
def incoming(
    options: StudyOptions,
    model: Annotated[Path, typer.Option(help="A trained bundle, or paper-cnn.")] = Path(PAPER_CNN),
    spot_image: Annotated[
        Path | None, typer.Option(help="A measured spot, in place of the drawn patterns.")
    ] = None,
    samples: Beams = 20,
    seed: Seed = 0,
) -> None:
    """Follow unknown incoming beams, with and without a camera on them."""
    from beamhelm.studies.latent.beams import BeamSource
    from beamhelm.studies.latent.paper.incoming import study as run

    bench = options.workbench("incoming")
    source = BeamSource(locate(model), seed, spot_image=spot_image and spot_image.resolve())
    typer.echo(bench.save(*run(source, samples, bench.workers)))
