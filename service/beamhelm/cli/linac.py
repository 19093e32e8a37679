"""`generate latent` and `import latent`."""

from pathlib import Path
from typing import Annotated

import typer

from beamhelm.cli.app import Scheduler, Seed, WorkerCount, generate, import_
from beamhelm.cli.text import comma_list

Folder = Annotated[Path, typer.Argument(help="The data set's folder; an unfinished one resumes.")]
Pixels = Annotated[int, typer.Option(min=16, max=256, help="Pixels along each side of an image.")]


@generate.command("latent")
def generate_latent(
    folder: Folder,
    linac: Annotated[
        str, typer.Option(help="facet2, hires, either with -spots added, or a TOML file.")
    ] = "facet2",
    samples: Annotated[int, typer.Option(min=1, max=10**7, help="Beams in all.")] = 20_000,
    seed: Seed = 0,
    particles: Annotated[
        int, typer.Option(min=1024, max=2**22, help="Particles in each beam.")
    ] = 32_768,
    pixels: Pixels = 128,
    vary: Annotated[
        str | None, typer.Option(help="Vary only these inputs, separated by commas.")
    ] = None,
    workers: WorkerCount = None,
    scheduler: Scheduler = None,
    force: Annotated[
        bool, typer.Option("--force", help="Accept an implausible nominal beam.")
    ] = False,
) -> None:
    """Track beams through a linac, and keep their 15 projections at each place."""
    from beamhelm.studies.executor import Workers
    from beamhelm.studies.latent.generate import generate

    count = generate(
        folder,
        linac,
        samples=samples,
        seed=seed,
        particles=particles,
        pixels=pixels,
        vary=None if vary is None else comma_list(vary),
        workers=Workers(workers, scheduler),
        show=typer.echo,
        force=force,
    )
    typer.echo(f"{folder}: {count} beams")


@import_.command("latent")
def import_latent(
    table: Annotated[Path, typer.Argument(help="A CSV file with one row for each beam.")],
    folder: Folder,
    inputs: Annotated[str, typer.Option(help="The columns of settings, as NAME or NAME:UNIT.")],
    places: Annotated[
        str, typer.Option(help="The columns of particle files, in the beam's order.")
    ],
    incoming: Annotated[
        str | None, typer.Option(help="The column of incoming beams. Unset, the first place.")
    ] = None,
    tcavs: Annotated[
        str | None, typer.Option(help="The places where (z,E) is measured. Unset, the last.")
    ] = None,
    spectrometers: Annotated[str, typer.Option(help="The places with an energy spectrum.")] = "",
    bunches: Annotated[
        str | None,
        typer.Option(help="One name, or two with the larger first. Unset, as the beam shows."),
    ] = None,
    first_bunch: Annotated[
        str | None, typer.Option(help="The column of the first bunch's highest particle ID.")
    ] = None,
    pixels: Pixels = 128,
    workers: WorkerCount = None,
) -> None:
    """Project another code's particles. Lists are separated by commas."""
    from beamhelm.studies.executor import Workers
    from beamhelm.studies.latent.importing import TableColumns, import_beams

    columns = TableColumns(
        inputs=comma_list(inputs),
        places=comma_list(places),
        incoming=incoming,
        tcavs=None if tcavs is None else comma_list(tcavs),
        spectrometers=comma_list(spectrometers),
        bunches=None if bunches is None else comma_list(bunches),
        first_bunch=first_bunch,
    )
    typer.echo(f"{folder}: {import_beams(table, folder, columns, pixels, Workers(workers))} beams")
