"""The latent data set: for each beam, its settings and what it looks like at every place.

Each image is kept as the square root of its density in eight bits, scaled to its own peak. That
halves what training must read, and rounds by far less than the particles' shot noise.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import ValidationError

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import PAIRS, Beam, Beamline, Shapes, overlap
from beamhelm.core.config.model import Strict, explain
from beamhelm.core.errors import BeamhelmError
from beamhelm.store.atomic import is_vacant
from beamhelm.store.dataset import Dataset, Rows

KIND = "latent"
BEAMS_PER_SHARD = 50
_NUMBERS = ("settings", "centroid", "covariance", "scalars")


class Recipe(Strict):
    """How a set was made. It can grow only by the same recipe."""

    beamline: Beamline
    pixels: int
    digest: str
    """The hash of the linac's description, or of the imported table."""
    source: str | None = None
    """The linac's name or file. An imported set has none, and no seed or particle count."""
    seed: int | None = None
    particles: int | None = None
    vary: tuple[str, ...] | None = None
    """The inputs that vary, if not all do."""


def create_beams(path: Path, recipe: Recipe) -> Dataset:
    if not is_vacant(path):
        # An older set's recipe lacks the keys that were added since, and is the same without them.
        begun = Dataset.open(path, KIND)
        with suppress(ValidationError):
            if Recipe.model_validate(begun.settings) == recipe:
                return begun
    return Dataset.create(path, KIND, recipe.model_dump(mode="json"))


def beam_rows(shots: Iterable[tuple[Floats, Beam]]) -> Rows:
    """One shard's rows, from each beam and its settings."""
    rows = [
        dict(zip(_NUMBERS, (settings, beam.centroid, beam.covariance, beam.scalars), strict=True))
        | {"image": _encode(beam.image)}
        | {f"shapes{place}": _encode(shapes) for place, shapes in enumerate(beam.shapes)}
        for settings, beam in shots
    ]
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


class BeamSet:
    """The beams that were complete when it was opened. Images are read only when asked for."""

    def __init__(
        self, path: Path, like: Beamline | None = None, rest_nominal: bool = False
    ) -> None:
        """With `like`, the beams are given in that beamline's inputs and on its image window.

        Its inputs that the set lacks are refused, or with `rest_nominal` taken to be nominal.
        """
        self._dataset = Dataset.open(path, KIND)
        try:
            self.recipe = Recipe.model_validate(self._dataset.settings)
        except ValidationError as error:
            raise BeamhelmError(f"{path} is damaged: {explain(error)}") from error
        self.path, self.fingerprint = path, self._dataset.fingerprint
        self.beamline, self.pixels = self.recipe.beamline, self.recipe.pixels
        self.source = self.recipe.source
        numbers = self._dataset.read(_NUMBERS)
        self.settings: Floats = numbers["settings"]
        self.centroid: Floats = numbers["centroid"]
        self.covariance: Floats = numbers["covariance"]
        self.scalars: Floats = numbers["scalars"]
        if like:
            self.settings, self.beamline = self._settings_for(like, rest_nominal), like

    def _settings_for(self, other: Beamline, rest_nominal: bool) -> Floats:
        def listed(names: Iterable[str]) -> list[str]:
            return [name.casefold() for name in names]

        ours = self.recipe.beamline
        if listed(ours.place_names) != listed(other.place_names):
            raise BeamhelmError(
                f"{self.path} has the places {', '.join(ours.place_names)}, "
                f"not {', '.join(other.place_names)}"
            )
        if len(ours.scalars) != len(other.scalars):
            raise BeamhelmError(f"{self.path} has {'two bunches' if ours.bunches else 'one bunch'}")
        mine, theirs = listed(ours.input_names), listed(other.input_names)
        for one in ours.inputs:
            if one.name.casefold() not in theirs:
                raise BeamhelmError(f"{self.path} has the input {one.name}, which the model lacks")
            unit = other.inputs[theirs.index(one.name.casefold())].unit
            if one.unit and unit and one.unit != unit:
                raise BeamhelmError(f"{self.path} has {one.name} in {one.unit}, not in {unit}")
        for name in other.input_names:
            if name.casefold() not in mine and not rest_nominal:
                raise BeamhelmError(f"{self.path} lacks the input {name}")
        settings = np.tile(other.nominal, (len(self.settings), 1))
        settings[:, [theirs.index(name) for name in mine]] = self.settings
        return settings

    def __len__(self) -> int:
        return len(self._dataset)

    def shapes(
        self,
        rows: ArrayLike,
        places: Sequence[int] | None = None,
        pairs: Sequence[int] = range(len(PAIRS)),
    ) -> Shapes:
        """[beam, place, pair, row, column]. Neighbouring rows read fastest."""
        chosen = range(len(self.beamline.places)) if places is None else places
        names = [f"shapes{place}" for place in chosen]
        codes = self._dataset.take(rows, names)
        shape = (np.size(rows), len(names), len(pairs), self.pixels, self.pixels)
        shapes = np.empty(shape, np.float32)
        for column, name in enumerate(names):
            _decode(codes[name].take(pairs, axis=1), shapes[:, column])
        return shapes

    def images(self, rows: ArrayLike) -> Shapes:
        """The incoming (x,y) densities, [beam, y, x]."""
        codes = self._dataset.take(rows, ["image"])["image"]
        images = _decode(codes, np.empty(codes.shape, np.float32))
        stored, wanted = self.recipe.beamline.image_half_width_m, self.beamline.image_half_width_m
        if stored != wanted:
            edges = np.linspace(-1, 1, self.pixels + 1)
            rebin = overlap(stored * edges, wanted * edges)
            images = rebin @ images @ rebin.T
            images /= np.maximum(images.sum(axis=(-2, -1), keepdims=True), 1e-9)
        return images

    def beam(self, row: int) -> Beam:
        shapes, image = self.shapes([row])[0], self.images([row])[0]
        return Beam(self.centroid[row], self.covariance[row], shapes, self.scalars[row], image)


def _encode(density: Shapes) -> NDArray[np.uint8]:
    root = np.sqrt(density)
    root *= 255 / np.maximum(root.max(axis=(-2, -1), keepdims=True), 1e-9)
    return np.rint(root, out=root).astype(np.uint8)


def _decode(codes: NDArray[np.uint8], out: Shapes) -> Shapes:
    # Beam by beam, so that the three passes stay in the processor's cache.
    for code, density in zip(codes, out, strict=True):
        np.square(code, out=density, dtype=np.float32)
        density *= 1 / np.maximum(density.sum(axis=(-2, -1), keepdims=True), 1)
    return out
