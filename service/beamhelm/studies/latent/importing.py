"""Builds a latent data set from another code's particle files and a table of their settings."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.beam import Beam, Beamline, Cloud, Input, Place, X, Y, Z
from beamhelm.core.config.model import explain
from beamhelm.core.errors import BeamhelmError
from beamhelm.physics.linac.bunches import BUNCH_NAMES, in_main_bunch
from beamhelm.physics.linac.projections import observe
from beamhelm.store.beams import BEAMS_PER_SHARD, Recipe, beam_rows, create_beams
from beamhelm.store.dataset import Rows
from beamhelm.store.particles import read_particles
from beamhelm.store.table import Row, read_table
from beamhelm.studies.executor import Workers, fill, ordered_map


@dataclass(frozen=True)
class TableColumns:
    """What the table's columns hold."""

    inputs: Sequence[str]
    """Each is `NAME` or `NAME:UNIT`."""
    places: Sequence[str]
    incoming: str | None = None
    tcavs: Sequence[str] | None = None
    spectrometers: Sequence[str] = ()
    bunches: Sequence[str] | None = None
    """One name or two. Unset, two if the first incoming beam clearly has two."""
    first_bunch: str | None = None
    """The highest particle ID of the first bunch. Unset, the bunches are split at their gap."""


def import_beams(
    table: Path, out: Path, columns: TableColumns, pixels: int, workers: Workers
) -> int:
    """Add the beams that `out` still lacks, and return how many it has."""
    if not (columns.inputs and columns.places):
        raise BeamhelmError("name at least one input and one place")
    names = [name.partition(":")[0] for name in columns.inputs]
    file_columns = [columns.incoming or columns.places[0], *columns.places]
    rows = read_table(table, [*names, *file_columns, *filter(None, [columns.first_bunch])]).rows
    if len(rows) < 2:
        raise BeamhelmError(f"{table} must list at least two beams")
    settings = np.array([[row.required_number(name) for name in names] for row in rows])
    files = [[_file(table, row, column) for column in file_columns] for row in rows]
    last_ids = [columns.first_bunch and row.required_number(columns.first_bunch) for row in rows]
    try:
        inputs, places = _inputs(columns, settings), _places(columns)
        reach = ordered_map(_reach_m, [shot[0] for shot in files], workers, "Sizing the image")
        beamline = Beamline(
            name=table.stem,
            inputs=inputs,
            places=places,
            image_half_width_m=max(reach),
            bunches=_bunches(columns, files[0][0]),
        )
    except ValidationError as error:
        raise BeamhelmError(f"{table}: {explain(error)}") from error
    listing = settings.tobytes() + repr([[str(path) for path in shot] for shot in files]).encode()
    recipe = Recipe(beamline=beamline, pixels=pixels, digest=hashlib.sha256(listing).hexdigest())
    dataset = create_beams(out, recipe)
    make = partial(_rows, recipe, settings, files, last_ids)
    fill(dataset, make, len(rows), BEAMS_PER_SHARD, workers, "Projecting beams")
    return len(dataset)


def _file(table: Path, row: Row, column: str) -> Path:
    """Paths are relative to the table."""
    text = row.text(column)
    path = table.resolve().parent / text
    if not path.is_file():
        raise row.error(f"{column}: there is no file {text!r}")
    return path


def _inputs(columns: TableColumns, settings: Floats) -> tuple[Input, ...]:
    if not np.ptp(settings, axis=0).any():
        raise BeamhelmError("every input is the same in every row")
    inputs = []
    for column, values in zip(columns.inputs, settings.T, strict=True):
        name, _, unit = column.partition(":")
        # A few held-out runs may all share one value, and a range must not be empty.
        pad = 0.0 if np.ptp(values) else 1e-9 * (abs(values[0]) or 1.0)
        inputs.append(Input(name=name, unit=unit, low=values.min() - pad, high=values.max() + pad))
    return tuple(inputs)


def _places(columns: TableColumns) -> tuple[Place, ...]:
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


def _bunches(columns: TableColumns, incoming: Path) -> tuple[str, str] | None:
    if columns.bunches is None:
        cloud = read_particles(incoming)
        two = columns.first_bunch or not in_main_bunch(cloud.coordinates[Z], cloud.weights).all()
        return BUNCH_NAMES if two else None
    if len(columns.bunches) not in (1, 2):
        raise BeamhelmError("name one bunch or two")
    return (columns.bunches[0], columns.bunches[1]) if len(columns.bunches) == 2 else None


def _rows(
    recipe: Recipe, settings: Floats, files: list[list[Path]], last_ids: list[Any], indices: range
) -> Rows:
    return beam_rows((settings[at], _beam(recipe, files[at], last_ids[at])) for at in indices)


def _beam(recipe: Recipe, files: list[Path], last_id: float | None) -> Beam:
    clouds = {path: read_particles(path) for path in set(files)}
    incoming, *places = (clouds[path] for path in files)
    try:
        if recipe.beamline.bunches:
            places = [_sorted(cloud, _in_first(incoming, cloud, last_id)) for cloud in places]
        return observe(incoming, places, recipe.beamline.image_half_width_m, recipe.pixels)
    except BeamhelmError as error:
        raise BeamhelmError(f"{', '.join(map(str, files[1:]))}: {error}") from error


def _in_first(incoming: Cloud, cloud: Cloud, last_id: float | None) -> Mask:
    """Which of a cloud's particles began in the first bunch. Compressors may swap or merge two."""
    if last_id is not None:
        if cloud.ids is None:
            raise BeamhelmError("the particles have no IDs")
        return cloud.ids <= last_id
    first = in_main_bunch(incoming.coordinates[Z], incoming.weights)
    if incoming.ids is not None and cloud.ids is not None:
        return np.isin(cloud.ids, incoming.ids[first])
    # Without IDs a file may be in any order, so the bunches must still be apart.
    return in_main_bunch(cloud.coordinates[Z], cloud.weights)


def _sorted(cloud: Cloud, first: Mask) -> Cloud:
    if min(first.sum(), (~first).sum()) < 2:
        raise BeamhelmError(
            "two bunches cannot be told apart: they must be apart in the incoming beam, and have "
            "particle IDs or stay apart. To import them as one, give --bunches bunch"
        )
    order = np.argsort(~first, kind="stable")
    weights = None if cloud.weights is None else cloud.weights[order]
    return replace(
        cloud, coordinates=cloud.coordinates[:, order], weights=weights, leading=int(first.sum())
    )
