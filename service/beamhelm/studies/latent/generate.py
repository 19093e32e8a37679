"""Simulates a latent data set."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import Beam, Beamline
from beamhelm.core.errors import BeamhelmError
from beamhelm.physics.linac.catalogue import Linac, built_in
from beamhelm.physics.linac.loading import load_linac
from beamhelm.physics.linac.plant import LinacPlant
from beamhelm.physics.linac.projections import observe
from beamhelm.store.beams import BEAMS_PER_SHARD, Recipe, beam_rows, create_beams
from beamhelm.store.dataset import Rows
from beamhelm.studies.executor import Workers, fill, sample_rng
from beamhelm.studies.latent.nominal import check_plausible, describe

_SETTINGS, _PARTICLES = range(2)


def generate(
    out: Path,
    source: str = "facet2",
    *,
    samples: int,
    seed: int = 0,
    particles: int = 32_768,
    pixels: int = 128,
    vary: Sequence[str] | None = None,
    workers: Workers = Workers(),  # noqa: B008 (frozen)
    show: Callable[[str], object] = lambda _: None,
    force: bool = False,
) -> int:
    """Add the beams that `out` still lacks, and return how many it has.

    `show` first gets the nominal beam as a table. An implausible one is refused, unless `force`.
    """
    linac = load_linac(source)
    recipe = Recipe(
        beamline=linac.beamline,
        pixels=pixels,
        digest=linac.digest,
        source=source if source in built_in() else str(Path(source).resolve()),
        seed=seed,
        particles=particles,
        vary=None if vary is None else tuple(vary),
    )
    # A lattice that cannot be tracked, or an unknown input, is refused before anything is written.
    plant = _plant(linac.model_dump_json(), recipe.digest, particles, pixels)
    line = plant.beamline
    incoming, *places = plant.track(line.nominal, sample_rng(seed, 0, _PARTICLES))
    start, nominal = (
        observe(incoming, at, line.image_half_width_m, 16) for at in ([incoming], places)
    )
    show(describe(line, nominal))
    if not force:
        check_plausible(line, start, nominal)
    _shot(plant, seed, 0, vary)
    dataset = create_beams(out, recipe)
    make = partial(_rows, linac.model_dump_json(), recipe.digest, particles, pixels, seed, vary)
    fill(dataset, make, samples, BEAMS_PER_SHARD, workers, "Tracking beams")
    return len(dataset)


def draw_settings(
    beamline: Beamline, seed: int, index: int, vary: Sequence[str] | None = None
) -> Floats:
    """One beam's inputs: uniform in their ranges, or nominal if `vary` leaves them out."""
    names = beamline.input_names
    for name in vary or ():
        if name not in names:
            raise BeamhelmError(f"{beamline.name} has no input {name!r}; it has {', '.join(names)}")
    drawn = sample_rng(seed, index, _SETTINGS).uniform(beamline.low, beamline.high)
    return drawn if vary is None else np.where(np.isin(names, vary), drawn, beamline.nominal)


def _shot(
    plant: LinacPlant, seed: int, index: int, vary: Sequence[str] | None
) -> tuple[Floats, Beam]:
    settings = draw_settings(plant.beamline, seed, index, vary)
    try:
        return settings, plant.respond(settings, sample_rng(seed, index, _PARTICLES))
    except BeamhelmError as error:
        pairs = zip(plant.beamline.input_names, settings, strict=True)
        shown = ", ".join(f"{name} = {value:.6g}" for name, value in pairs)
        raise BeamhelmError(f"beam {index} ({shown}): {error}") from error


def _rows(
    linac: str,
    digest: str,
    particles: int,
    pixels: int,
    seed: int,
    vary: Sequence[str] | None,
    indices: range,
) -> Rows:
    plant = _plant(linac, digest, particles, pixels)
    return beam_rows(_shot(plant, seed, index, vary) for index in indices)


@lru_cache(maxsize=1)
def _plant(linac: str, digest: str, particles: int, pixels: int) -> LinacPlant:
    """Built once in each worker, from the description as JSON."""
    described = Linac.model_validate_json(linac)
    if described.digest != digest:
        raise BeamhelmError(f"{described.lattice} has changed, or differs between the machines")
    return LinacPlant(described, particles, pixels)
