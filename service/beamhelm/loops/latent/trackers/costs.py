"""The paper's cost: how far predicted (z,E) images and spectra lie from measured ones (§4.3)."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Literal, TypeVar

import numpy as np
from scipy.special import ive

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import WINDOW_SIGMAS, E, Shapes, Z, overlap, window_edges
from beamhelm.loops.latent.models.columns import SIZE
from beamhelm.loops.latent.models.model import LatentModel
from beamhelm.loops.latent.models.shapes import COARSE, pooling
from beamhelm.loops.latent.observations import Number, Observation, View, Width

CostKind = Literal["overlap", "shape"]
Values = TypeVar("Values", float, Floats)


def as_seen(width: Width, pixels: int, size: float, offset: float = 0.0) -> Floats:
    """The matrix that takes one side of a predicted window to the measured one, and blurs it."""
    rebin = overlap(window_edges(offset, size, pixels), window_edges(0.0, width.rms, pixels))
    return _blurring(width, pixels) @ rebin


def _blurring(width: Width, pixels: int) -> Floats:
    variance = (width.shape_blur / width.rms * pixels / (2 * WINDOW_SIGMAS)) ** 2
    # Below one pixel a sampled Gaussian is too narrow; this kernel has the right variance.
    kernel = ive(np.arange(pixels), variance)
    matrix: Floats = kernel[np.abs(np.arange(pixels) - np.arange(pixels)[:, None])]
    return matrix


class Cost:
    """The weighted mean of one term for each observation, as a function of the latent vector.

    `overlap` is half of eq. 4.4, the total variation on physical axes. It is flat wherever two
    thin beams miss each other. `shape` lays them on one another first, and adds what that took.
    """

    def __init__(self, model: LatentModel, pulse: Sequence[Observation], kind: CostKind) -> None:
        self.model = model
        self._views = [_Term(one, kind) for one in pulse if isinstance(one, View)]
        numbers = [one for one in pulse if isinstance(one, Number)]
        at = model.columns.at
        rows = [at(term.view.place, [E, SIZE + Z, SIZE + E]) for term in self._views]
        rows += [at(number.place, [number.column]) for number in numbers]
        self._rows = np.concatenate(rows)
        self._readout = model.readout(self._rows)
        self._values = np.array([number.value for number in numbers])
        self._spans = np.array(
            [4 * model.spread[at(n.place, [n.column])[0]] + n.noise for n in numbers]
        )
        weights = [term.view.weight for term in self._views] + [one.weight for one in numbers]
        self._weights = np.array(weights) / sum(weights)

    def __call__(self, latent: Floats) -> float:
        return float(self._weights @ self._terms(latent))

    def nearest(self) -> Floats:
        """Training latents, in the order of how well their moments alone would match."""
        numbers, count = self.model.example_numbers[:, self._rows].T, 3 * len(self._views)
        moves = [term.move(*numbers[3 * i : 3 * i + 3]) for i, term in enumerate(self._views)]
        missed = np.abs(numbers[count:].T - self._values) / self._spans
        ranked: Floats = self.model.examples[np.argsort(self._weights @ [*moves, *missed.T])]
        return ranked

    def _terms(self, latent: Floats) -> Floats:
        """The cost's terms: those of the images and spectra, then those of the scalar
        measurements."""
        numbers = self._readout(latent)
        shapes = self.model.coarse_phase_spaces(latent, [term.view.place for term in self._views])
        terms = [
            term(shapes[index], *numbers[3 * index : 3 * index + 3])
            for index, term in enumerate(self._views)
        ]
        missed = np.abs(numbers[3 * len(terms) :] - self._values) / self._spans
        return np.concatenate([terms, missed])


class _Term:
    def __init__(self, view: View, kind: CostKind) -> None:
        self.view, self._kind = view, kind
        self._widths = (view.energy, view.z)
        # An axis that was not measured is summed over.
        whole = np.ones((1, COARSE))
        up, across = (pooling(side) if side > 1 else np.ones((1, 1)) for side in view.shape.shape)
        self._measured = up @ view.shape @ across.T
        self._blurs = [_blurring(width, COARSE) if width else whole for width in self._widths]
        self._edges = window_edges(0.0, 1.0, COARSE)

    @cached_property
    def _aligned(self) -> list[Floats]:
        return self._sides([width.unblurred for width in self.view.widths[::-1]], 0.0)

    def __call__(self, shape: Shapes, energy_ev: float, log_z: float, log_energy: float) -> float:
        sizes = [math.exp(log_energy), math.exp(log_z)]
        offset = energy_ev - self.view.energy_ev
        up, across = self._sides(sizes, offset) if self._kind == "overlap" else self._aligned
        distance = 1.0 - float(np.minimum(up @ shape @ across.T, self._measured).sum())
        aligning = self.move(energy_ev, log_z, log_energy) if self._kind == "shape" else 0.0
        return distance + aligning

    def move(self, energy_ev: Values, log_z: Values, log_energy: Values) -> Values:
        """The shift and the stretches that lay a prediction on the measurement."""
        scale_ev = self.view.energy.rms if self.view.energy else math.inf
        moved: Values = np.log1p(abs(energy_ev - self.view.energy_ev) / scale_ev)
        for size, width in zip((log_energy, log_z), self._widths, strict=True):
            if width:
                moved += abs(np.log((np.exp(2 * size) + width.blur**2) / width.rms**2)) / 2
        return moved

    def _sides(self, sizes: list[float], offset_ev: float) -> list[Floats]:
        return [
            blur @ overlap((shift + size * self._edges) / width.rms, self._edges) if width else blur
            for blur, width, size, shift in zip(
                self._blurs, self._widths, sizes, (offset_ev, 0.0), strict=True
            )
        ]
