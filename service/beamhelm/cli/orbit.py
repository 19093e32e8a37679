"""`generate`, `import`, `train` and `evaluate`, each followed by `orbit`."""

import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from beamhelm.cli.app import (
    AsJson,
    Overwrite,
    Scheduler,
    Seed,
    WorkerCount,
    evaluate,
    generate,
    import_,
    train,
)
from beamhelm.cli.ring_options import RingOptions
from beamhelm.core.errors import BeamhelmError

if TYPE_CHECKING:
    from beamhelm.loops.orbit.config import OrbitLoop
    from beamhelm.physics.ring.lattice import Ring

RingFromConfig = Annotated[
    Path | None, typer.Option("--config", help="Take the ring from this file's orbit loop.")
]


@generate.command("orbit")
def generate_orbit(
    ring_options: RingOptions,
    folder: Annotated[
        Path, typer.Argument(help="The data set's folder; an unfinished one resumes.")
    ],
    samples: Annotated[int, typer.Option(min=1, max=10**7, help="Machines in all.")] = 9500,
    seed: Seed = 0,
    error_scale: Annotated[
        float, typer.Option(min=0.01, max=100, help="Multiplies the magnet errors.")
    ] = 1.0,
    config: RingFromConfig = None,
    workers: WorkerCount = None,
    scheduler: Scheduler = None,
) -> None:
    """Draw misaligned machines, and correct each in 11 SVD steps."""
    from beamhelm.studies.executor import Workers
    from beamhelm.studies.orbit.generate import generate

    if not error_scale > 0:
        raise BeamhelmError("--error-scale must be a number")
    ring = _ring(_loop(config), ring_options)
    dataset = generate(folder, ring, samples, seed, error_scale, Workers(workers, scheduler))
    usual = dataset.next_index
    typer.echo(f"{folder}: {usual} machines, and {len(dataset) - usual} hard ones")


@import_.command("orbit")
def import_orbit(
    source: Annotated[
        Path, typer.Argument(help="ELEGANT's .orb file or a folder of them, or a recording.")
    ],
    folder: Annotated[Path, typer.Argument(help="A new folder for the data set.")],
    config: Annotated[
        Path | None,
        typer.Option(help="Gives devices and matrix. Unset, a recording's own, or Elettra's."),
    ] = None,
) -> None:
    """Take corrected machines from ELEGANT's SDDS output, or from a recording."""
    from beamhelm.studies.orbit.importing import import_corrections

    typer.echo(f"{folder}: {len(import_corrections(source, folder, _loop(config)))} machines")


@train.command("orbit")
def train_orbit(
    data: Annotated[Path, typer.Argument(help="A data set's folder.")],
    model: Annotated[Path, typer.Argument(help="The folder for the trained bundle.")],
    epochs: Annotated[
        int, typer.Option(min=1, help="Epochs for each of the paper's networks.")
    ] = 50,
    seed: Seed = 0,
    neural_only: Annotated[
        bool, typer.Option("--neural-only", help="Train only what `neural` and `auto` need.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Train `neural`, and the paper's system model and controllers. It resumes if interrupted."""
    from beamhelm.studies.orbit.report import training_tables
    from beamhelm.studies.orbit.train import train

    trained = train(data, model, epochs, seed, neural_only=neural_only, overwrite=overwrite)
    typer.echo(f"{training_tables(trained)}\n\n{model}: model {trained.hash}")


@evaluate.command("orbit")
def evaluate_orbit(
    ring_options: RingOptions,
    model: Annotated[
        Path | None, typer.Option(help="A bundle. Unset, the configured or the shipped one.")
    ] = None,
    samples: Annotated[int, typer.Option(min=1, max=10**5, help="Machines in each case.")] = 300,
    seed: Seed = 0,
    full: Annotated[bool, typer.Option("--full", help="Every case, and sweep SVD's gain.")] = False,
    case: Annotated[
        list[str] | None, typer.Option(help="Only this case of --full; a pattern will do.")
    ] = None,
    as_json: AsJson = False,
    out: Annotated[
        Path | None,
        typer.Option(help="A new folder for the report. Unset, a dated one, or none with --json."),
    ] = None,
    config: RingFromConfig = None,
    workers: WorkerCount = None,
    scheduler: Scheduler = None,
) -> None:
    """Score every controller on fresh machines from pyAT, through the service's own tick."""
    from beamhelm.loops.orbit.learned.model import load_model
    from beamhelm.store.atomic import is_vacant
    from beamhelm.studies.executor import Workers
    from beamhelm.studies.orbit import cases, report
    from beamhelm.studies.orbit.evaluate import evaluate, summarise

    if out is None and not as_json:
        out = Path(time.strftime("orbit-report-%Y%m%d-%H%M%S"))
    if out and not is_vacant(out):
        raise BeamhelmError(f"{out} is not empty; name a new folder")
    loop = _loop(config)
    ring = _ring(loop, ring_options)
    trained = load_model(model or (loop.model if loop else None))
    chosen = cases.named(case) if case else cases.FULL if full else [cases.USUAL]
    results = evaluate(ring, trained, chosen, samples, seed, Workers(workers, scheduler))
    typer.echo(json.dumps(summarise(results), indent=2) if as_json else report.tables(results))
    if out:
        report.write_report(out, ring, trained, results)
        typer.echo(f"The report is {out / 'report.md'}", err=True)


def _loop(config: Path | None) -> "OrbitLoop | None":
    from beamhelm.core.config.file import load_config
    from beamhelm.loops.orbit.config import OrbitLoop

    if config is None:
        return None
    loops = [one for one in load_config(config).loops.values() if isinstance(one, OrbitLoop)]
    if len(loops) != 1:
        raise BeamhelmError(f"{config} has {len(loops)} orbit loops, and this needs exactly one")
    return loops[0]


def _ring(loop: "OrbitLoop | None", options: RingOptions) -> "Ring":
    from beamhelm.physics.ring.lattice import load_ring
    from beamhelm.studies.site import loop_ring

    if loop and options != RingOptions():
        raise BeamhelmError("give --config, or --lattice, --bpms and --correctors, but not both")
    ring = loop_ring(loop) if loop else load_ring(**dict(options.as_config()))
    for note in ring.source.notes:
        typer.echo(note, err=True)
    return ring
