"""Builds a latent data set from another code's particle files and a table of their settings."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import Beam, Beamline, Input, Place, X, Y
from beamhelm.core.config.model import explain
from beamhelm.core.errors import BeamhelmError
from beamhelm.physics.linac.projections import observe
from beamhelm.store.beams import BEAMS_PER_SHARD, Recipe, beam_rows, create_beams
from beamhelm.store.dataset import Rows
from beamhelm.store.particles import read_particles
from beamhelm.store.table import Row, read_table
from beamhelm.studies.executor import Workers, fill, ordered_map


@dataclass(frozen=True)
class Columns:
    """What the table's columns hold."""

    inputs: Sequence[str]
    """Each is `NAME` or `NAME:UNIT`."""
    places: Sequence[str]
    incoming: str | None = None
    tcavs: Sequence[str] | None = None
    spectrometers: Sequence[str] = ()


def import_beams(table: Path, out: Path, columns: Columns, pixels: int, workers: Workers) -> int:
    """Add the beams that `out` still lacks, and return how many it has."""
    if not (columns.inputs and columns.places):
        raise BeamhelmError("name at least one input and one place")
    names = [name.partition(":")[0] for name in columns.inputs]
    file_columns = [columns.incoming or columns.places[0], *columns.places]
    rows = read_table(table, [*names, *file_columns]).rows
    if len(rows) < 2:
        raise BeamhelmError(f"{table} must list at least two beams")
    settings = np.array([[row.required_number(name) for name in names] for row in rows])
    files = [[_file(table, row, column) for column in file_columns] for row in rows]
    try:
        inputs, places = _inputs(columns, settings), _places(columns)
        reach = ordered_map(_reach_m, [shot[0] for shot in files], workers, "Sizing the image")
        beamline = Beamline(
            name=table.stem, inputs=inputs, places=places, image_half_width_m=max(reach)
        )
    except ValidationError as error:
        raise BeamhelmError(f"{table}: {explain(error)}") from error
    listing = settings.tobytes() + repr([[str(path) for path in shot] for shot in files]).encode()
    recipe = Recipe(beamline=beamline, pixels=pixels, digest=hashlib.sha256(listing).hexdigest())
    dataset = create_beams(out, recipe)
    make = partial(_rows, recipe, settings, files)
    fill(dataset, make, len(rows), BEAMS_PER_SHARD, workers, "Projecting beams")
    return len(dataset)


def _file(table: Path, row: Row, column: str) -> Path:
    """Paths are relative to the table."""
    text = row.text(column)
    path = table.resolve().parent / text
    if not path.is_file():
        raise row.error(f"{column}: there is no file {text!r}")
    return path


def _inputs(columns: Columns, settings: Floats) -> tuple[Input, ...]:
    inputs = []
    for column, values in zip(columns.inputs, settings.T, strict=True):
        name, _, unit = column.partition(":")
        if values.min() == values.max():
            raise BeamhelmError(f"{name} is the same in every row; leave it out of the inputs")
        inputs.append(Input(name=name, unit=unit, low=values.min(), high=values.max()))
    return tuple(inputs)


def _places(columns: Columns) -> tuple[Place, ...]:
    tcavs = columns.places[-1:] if columns.tcavs is None else columns.tcavs
    for name in (*tcavs, *columns.spectrometers):
        if name not in columns.places:
            raise BeamhelmError(f"{name} is not one of the places, {', '.join(columns.places)}")
    return tuple(
        Place(name=name, tcav=name in tcavs, spectrometer=name in columns.spectrometers)
        for name in columns.places
    )


def _reach_m(path: Path) -> float:
    """How far from the axis the incoming beam extends, its halo aside."""
    return float(np.quantile(np.abs(read_particles(path).coordinates[[X, Y]]), 0.999))


def _rows(recipe: Recipe, settings: Floats, files: list[list[Path]], indices: range) -> Rows:
    return beam_rows((settings[index], _beam(recipe, files[index])) for index in indices)


def _beam(recipe: Recipe, files: list[Path]) -> Beam:
    clouds = {path: read_particles(path) for path in set(files)}
    incoming, *places = (clouds[path] for path in files)
    try:
        return observe(incoming, places, recipe.beamline.image_half_width_m, recipe.pixels)
    except BeamhelmError as error:
        raise BeamhelmError(f"{', '.join(map(str, files[1:]))}: {error}") from error
