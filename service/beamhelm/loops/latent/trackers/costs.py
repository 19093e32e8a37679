"""The paper's cost: how far predicted (z,E) images and spectra lie from measured ones (§4.3)."""

from collections.abc import Sequence
from functools import cache, cached_property, lru_cache
from typing import Literal

import numpy as np
from scipy.special import ive

from beamhelm.core.arrays import Floats, Ints
from beamhelm.core.beam import WINDOW_SIGMAS, E, Shapes, Z, overlap, window_edges
from beamhelm.loops.latent.models.columns import SIZE
from beamhelm.loops.latent.models.model import LatentModel, shared_readout
from beamhelm.loops.latent.models.shapes import COARSE, pooling
from beamhelm.loops.latent.observations import Number, Observation, View, Width

CostKind = Literal["overlap", "shape"]
_EDGES = window_edges(0.0, 1.0, COARSE)
_UNMEASURED = Width(1.0, 0.0, 0.0)


def as_seen(width: Width, pixels: int, size: float, offset: float = 0.0) -> Shapes:
    """The matrix that takes one side of a predicted window to the measured one, and blurs it."""
    rebin = overlap(window_edges(offset, size, pixels), window_edges(0.0, width.rms, pixels))
    matrix: Shapes = _blurring(np.array(width.shape_blur / width.rms), pixels) @ rebin
    return matrix


def _blurring(blur_sigmas: Floats, pixels: int) -> Shapes:
    """[..., pixel, pixel]"""
    variances = (blur_sigmas[..., None] * (pixels / (2 * WINDOW_SIGMAS))) ** 2
    apart = _apart(pixels)
    # Below one pixel a sampled Gaussian is too narrow; this kernel has the right variance.
    kernels = ive(apart[0], variances)
    # Denormal numbers would slow down everything that follows.
    matrices: Shapes = (kernels * (kernels > 1e-12)).astype(np.float32).take(apart, axis=-1)
    return matrices


@cache
def _apart(pixels: int) -> Ints:
    apart: Ints = np.abs(np.arange(pixels) - np.arange(pixels)[:, None])
    return apart


class Cost:
    """The weighted mean of one term for each observation, as a function of the latent vector.

    `overlap` is half of eq. 4.4, the total variation on physical axes. It is flat wherever two
    thin beams miss each other. `shape` lays them on one another first, and adds what that took.
    """

    def __init__(self, model: LatentModel, pulse: Sequence[Observation], kind: CostKind) -> None:
        self.model, self.observations = model, pulse
        views = [one for one in pulse if isinstance(one, View)]
        numbers = [one for one in pulse if isinstance(one, Number)]
        self._views, self._places = _Views(views, kind), tuple(view.place for view in views)
        wanted = [(place, column) for place in self._places for column in (E, SIZE + E, SIZE + Z)]
        wanted += [(one.place, one.column) for one in numbers]
        self._rows = np.array([place * model.columns.width + column for place, column in wanted])
        self._values = np.array([one.value for one in numbers])
        self._spans = 4 * model.spread[self._rows[3 * len(views) :]] + [n.noise for n in numbers]
        weights = [one.weight for one in views] + [one.weight for one in numbers]
        self._weights = np.array(weights) / sum(weights)

    def __call__(self, latent: Floats) -> float:
        return float(self._of(*self._predict(latent)))

    def with_untuned(self, latent: Floats) -> list[float]:
        """The cost of this latent, and that of the mean latent."""
        numbers, shapes = self._predict(latent)
        usual, usual_shapes = _untuned(self.model, self._places)
        both = self._of(np.array([numbers, usual[self._rows]]), np.array([shapes, usual_shapes]))
        costs: list[float] = both.tolist()
        return costs

    def nearest(self) -> Floats:
        """Training latents, in the order of how well their moments alone would match."""
        moments, missed = self._split(self.model.example_numbers[:, self._rows])
        ranked: Floats = self.model.examples[
            self._mean(self._views.moves(moments), missed).argsort()
        ]
        return ranked

    def _predict(self, latent: Floats) -> tuple[Floats, Shapes]:
        numbers = shared_readout(self.model, self._rows)(latent)
        return numbers, self.model.coarse_phase_spaces(latent, self._places)

    def _of(self, numbers: Floats, shapes: Shapes) -> Floats:
        moments, missed = self._split(numbers)
        terms = self._views.terms(moments, shapes) if self._places else moments[..., 0]
        return self._mean(terms, missed)

    def _split(self, numbers: Floats) -> tuple[Floats, Floats]:
        """The views' moments [..., view, 3], and the terms of the scalar measurements."""
        views = len(self._places)
        moments = numbers[..., : 3 * views].reshape(*numbers.shape[:-1], views, 3)
        return moments, np.abs(numbers[..., 3 * views :] - self._values) / self._spans

    def _mean(self, of_views: Floats, of_numbers: Floats) -> Floats:
        mean: Floats = np.concatenate([of_views, of_numbers], axis=-1) @ self._weights
        return mean


@lru_cache(maxsize=16)
def _untuned(model: LatentModel, places: tuple[int, ...]) -> tuple[Floats, Shapes]:
    latent = np.zeros(model.size)
    return model.numbers(latent).ravel(), model.coarse_phase_spaces(latent, places)


class _Views:
    """All of a pulse's views at once. Arrays are [view, axis], with energy before z.

    A prediction's `moments` are its energy, and the logarithms of its two sizes.
    """

    def __init__(self, views: Sequence[View], kind: CostKind) -> None:
        self._kind = kind
        self._energies_ev = np.array([view.energy_ev for view in views])
        widths = [width for view in views for width in (view.energy, view.z)]
        self._seen = np.array([width is not None for width in widths], bool).reshape(-1, 2)
        filled = (width or _UNMEASURED for width in widths)
        table = np.array([(w.rms, w.blur, w.shape_blur, w.unblurred) for w in filled])
        self._rms, self._blur, shape_blur, self._unblurred = table.T.reshape(4, len(views), 2)
        self._blurring = _blurring(shape_blur / self._rms, COARSE)
        # An axis that was not measured is summed over, into its first pixel.
        self._blurring[~self._seen, 0] = 1
        self._measured = np.zeros((len(views), COARSE, COARSE), np.float32)
        for measured, view in zip(self._measured, views, strict=True):
            up, across = (pooling(side, COARSE if side > 1 else 1) for side in view.shape.shape)
            measured[: len(up), : len(across)] = up @ view.shape.astype(np.float32) @ across.T

    def terms(self, moments: Floats, shapes: Shapes) -> Floats:
        if self._kind == "shape":
            return self._distances(self._aligned, shapes) + self.moves(moments)
        offsets = np.zeros_like(moments[..., 1:])
        offsets[..., 0] = moments[..., 0] - self._energies_ev
        return self._distances(self._sides(offsets, np.exp(moments[..., 1:])), shapes)

    def moves(self, moments: Floats) -> Floats:
        """The shift and the stretches that lay a prediction on each measurement."""
        shift = np.log1p(np.abs(moments[..., 0] - self._energies_ev) / self._rms[:, 0])
        stretches = np.log((np.exp(2 * moments[..., 1:]) + self._blur**2) / self._rms**2)
        moved: Floats = shift * self._seen[:, 0] + np.vecdot(np.abs(stretches), self._seen) / 2
        return moved

    @cached_property
    def _aligned(self) -> Shapes:
        return self._sides(np.zeros_like(self._rms), self._unblurred)

    def _sides(self, offsets: Floats, sizes: Floats) -> Shapes:
        """As `as_seen`, [..., view, axis, pixel, pixel]."""
        stretches = np.where(self._seen, sizes / self._rms, 1.0)
        edges = (offsets * self._seen / self._rms)[..., None] + stretches[..., None] * _EDGES
        sides: Shapes = self._blurring @ overlap(edges, _EDGES)
        return sides

    def _distances(self, sides: Shapes, shapes: Shapes) -> Floats:
        predicted = sides[..., 0, :, :] @ shapes @ sides[..., 1, :, :].swapaxes(-1, -2)
        distances: Floats = 1 - np.minimum(predicted, self._measured).sum((-2, -1), np.float64)
        return distances
