"""The latent data set: for each beam, its settings and what it looks like at every place.

Each image is kept as the square root of its density in eight bits, scaled to its own peak. That
halves what training must read, and rounds by far less than the particles' shot noise.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import ValidationError

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import PAIRS, Beam, Beamline, Shapes
from beamhelm.core.config.model import Strict, explain
from beamhelm.core.errors import BeamhelmError
from beamhelm.store.dataset import Dataset, Rows

KIND = "latent"
BEAMS_PER_SHARD = 50
_NUMBERS = ("settings", "centroid", "covariance", "scalars")


class Recipe(Strict):
    """How a set was made. It can grow only by the same recipe."""

    beamline: Beamline
    pixels: int
    digest: str
    """Of the linac's description, or of the imported table."""
    source: str | None = None
    """The linac's name or file. An imported set has none, and no seed or particle count."""
    seed: int | None = None
    particles: int | None = None
    vary: tuple[str, ...] | None = None
    """The inputs that vary, if not all do."""


def create_beams(path: Path, recipe: Recipe) -> Dataset:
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

    def __init__(self, path: Path) -> None:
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
        return _decode(codes, np.empty(codes.shape, np.float32))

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
