"""One pulse's observations as a weighted least-squares problem on the latent vector."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from beamhelm.core.arrays import Floats, Ints
from beamhelm.core.beam import E, Z
from beamhelm.loops.latent.models.columns import SIZE, Columns
from beamhelm.loops.latent.models.model import LatentModel, Readout
from beamhelm.loops.latent.models.signature import SPECTRAL, WAVES, shift_slopes, signature
from beamhelm.loops.latent.observations import Number, View
from beamhelm.loops.latent.trackers.tracker import NINETY

# What cleaning does to a view. Thresholds cut faint tails, which moves the rms (relative) and the
# centroid (in σ), and noise moves each signature component. Each is a multiple of the view's noise
# over its peak, measured on simulated frames with 0.5% to 5%.
TAIL_SIZE_ERROR, TAIL_CENTROID_ERROR, COMPONENT_ERROR = 0.8, 0.8, 0.4
LEAST_NOISE = 0.003
# How well the resolution is known: relative to its square, and as a share of the beam's rms.
BLUR_ERROR, SMEAR_ERROR = 0.3, 0.03
FINE_STRUCTURE = 0.015
"""The rms that structure which no model has, such as a ripple on the current, adds to each
component."""
_NUDGE = 1e-3


@dataclass(frozen=True, slots=True)
class _Block:
    """One observation's rows. The instrument turns a number `n` into `gain n`, or blurs it."""

    rows: Ints
    values: Floats
    gain: Floats
    blur: Floats
    """Added in quadrature to a size; zero for other rows."""
    covariance: Floats
    tilt: Floats | float = 0.0
    """What one rms of an unknown tilt adds to each row."""


class Evidence:
    """Residuals are whitened: under the model each has unit variance, and none are correlated."""

    def __init__(
        self,
        model: LatentModel,
        observations: Sequence[View | Number],
        *,
        bias: Floats | None = None,
        fit_tilts: bool = False,
        structured: bool = False,
    ) -> None:
        """`bias` is added to each of the model's rows.

        An unknown x-z tilt counts among the errors only with `fit_tilts`; otherwise it is left in
        `tilts`, for the intervals. `structured` adds `FINE_STRUCTURE` to the errors.
        """
        self._model, self.observations = model, observations
        self.fit_tilts, self.structured = fit_tilts, structured
        self._bias = np.zeros(len(model.errors)) if bias is None else bias
        blocks = [_block(model.columns, observation) for observation in observations]
        self.rows, self._values, self._gain, blur = (
            np.concatenate([np.zeros(0, np.int64), *(getattr(block, part) for block in blocks)])
            for part in ("rows", "values", "gain", "blur")
        )
        self._sizes = np.flatnonzero(blur)
        self._blur2 = blur[self._sizes] ** 2
        self._rows = _rows_of(model, self.rows.tobytes())
        stops = np.cumsum([len(block.rows) for block in blocks])
        self.spans = {
            seen.name: slice(stop - len(block.rows), stop)
            for seen, stop, block in zip(observations, stops, blocks, strict=True)
        }
        """Each observation's residuals."""
        covariance = self._rows.errors * np.outer(self._gain, self._gain)
        tilts = np.zeros((len(self.rows), len(blocks)))
        for index, (span, block) in enumerate(zip(self.spans.values(), blocks, strict=True)):
            covariance[span, span] += block.covariance
            tilts[span, index] = block.tilt
        if fit_tilts:
            covariance += tilts @ tilts.T
        if structured:
            covariance += np.diag(FINE_STRUCTURE**2 * self._rows.components)
        self._root = cholesky(covariance, lower=True, overwrite_a=True, check_finite=False)
        self._tilts = self._whiten(tilts[:, tilts.any(axis=0)])
        self.tilts = self._tilts[:, :0] if fit_tilts else self._tilts
        """What one rms of each camera's tilt adds to the residuals, [residual, camera]."""

    def largest_tilt(self, residual: Floats) -> float:
        """With `fit_tilts`: how many rms of a camera's tilt a fit needs to leave this residual."""
        return float(np.abs(residual @ self._tilts).max())

    def linearise(self, latent: Floats) -> tuple[Floats, Floats]:
        """Predicted less measured, and its Jacobian [residual, latent]."""
        if not self.spans:
            return np.zeros(0), np.zeros((0, len(latent)))
        numbers, jacobian = self._rows.readout.linearise(latent)
        seen, slopes = self._as_seen(numbers + self._bias[self.rows]), self._gain.copy()
        slopes[self._sizes] = 1 - self._blur2 * np.exp(-2 * seen[self._sizes])
        both = self._whiten(np.column_stack([seen - self._values, slopes[:, None] * jacobian]))
        return both[:, 0], both[:, 1:]

    def stretches(self, residuals: Sequence[int]) -> Floats:
        """What adding one to each of these predicted numbers does, [residual, number]."""
        units = np.zeros((len(self.rows), len(residuals)))
        units[residuals, range(len(residuals))] = 1
        return self._whiten(units)

    def without_tilts(self, columns: Floats) -> Floats:
        """Residuals, or their slopes, less the part that `tilts` would account for."""
        tilts = self.tilts
        sizes = np.linalg.solve(np.eye(tilts.shape[1]) + tilts.T @ tilts, tilts.T @ columns)
        return columns - tilts @ sizes

    def covariance_with(self, rows: Ints) -> Floats:
        """Between the residuals and the model's errors in these rows, [residual, row]."""
        return self._whiten(self._gain[:, None] * self._rows.errors_with_all[:, rows])

    def correction(self, residual: Floats) -> Floats:
        """What to add to every row: the bias, and the part of the model's error that is seen."""
        weighted = solve_triangular(self._root, residual, lower=True, trans=1, check_finite=False)
        correction: Floats = self._bias - (weighted * self._gain) @ self._rows.errors_with_all
        return correction

    def nearest(self, count: int) -> Ints:
        """The training examples that look most like this pulse, the nearest first."""
        rows = self._rows
        unblurred = self._values / np.maximum(self._gain, 0.3)
        size2 = np.exp(2 * self._values[self._sizes])
        unblurred[self._sizes] = np.log(np.maximum(size2 - self._blur2, 0.1 * size2)) / 2
        point = ((unblurred - rows.centre) * rows.metric).astype(np.float32)
        distances = rows.norms - 2 * (rows.examples @ point)
        best = np.argpartition(distances, min(count, len(distances)) - 1)[:count]
        ordered: Ints = best[np.argsort(distances[best])]
        return ordered

    def _as_seen(self, numbers: Floats) -> Floats:
        seen: Floats = numbers * self._gain
        seen[..., self._sizes] = np.logaddexp(2 * seen[..., self._sizes], np.log(self._blur2)) / 2
        return seen

    def _whiten(self, columns: Floats) -> Floats:
        white: Floats = solve_triangular(self._root, columns, lower=True, check_finite=False)
        return white


class _Rows:
    """What depends only on which diagnostics are in use."""

    def __init__(self, model: LatentModel, rows: Ints) -> None:
        self._model, self._rows = model, rows
        self.errors_with_all = model.errors[rows]
        self.errors = self.errors_with_all[:, rows]
        numbers, columns = model.example_numbers[:, rows], model.columns
        self.centre = numbers.mean(axis=0)
        # Components are many and bounded; sizes and centroids are few and have units.
        self.components = rows % columns.width >= columns.signature.start
        self.metric = np.where(self.components, 2.0, 1 / (model.spread[rows] + 1e-30))
        self.examples = ((numbers - self.centre) * self.metric).astype(np.float32, order="C")
        self.norms = (self.examples**2).sum(axis=1)

    @cached_property
    def readout(self) -> Readout:
        return self._model.readout(self._rows)


@lru_cache(maxsize=16)
def _rows_of(model: LatentModel, rows: bytes) -> _Rows:
    return _Rows(model, np.frombuffer(rows, np.int64))


def _block(columns: Columns, seen: View | Number) -> _Block:
    if isinstance(seen, Number):
        rows, variance = columns.at(seen.place, [seen.column]), np.array([[seen.noise**2]])
        return _Block(rows, np.array([seen.value]), np.ones(1), np.zeros(1), variance)
    # The rows of an axis that was not measured are dropped at the end.
    widths = seen.widths
    stretch = np.array([width.rms / width.unblurred for width in widths])
    components = signature(seen.shape, *stretch)
    blur_sigmas = np.array([width.shape_blur / width.unblurred for width in widths])
    transfer = np.exp(-(WAVES**2) @ blur_sigmas**2 / 2)
    values = np.concatenate([[seen.energy_ev], np.log([w.rms for w in widths]), components])
    keep = np.arange(len(values)) if seen.z else np.concatenate([[0, 2], 3 + SPECTRAL])
    if not seen.energy:
        keep = np.concatenate([[1], 3 + np.flatnonzero(WAVES[:, 1] == 0)])
    every = np.concatenate([[E, SIZE + Z, SIZE + E], np.arange(columns.width)[columns.signature]])
    modes = _error_modes(seen, components, stretch)[keep]
    noise = np.where(keep < 3, 0.0, (COMPONENT_ERROR * _noise(seen)) ** 2)
    return _Block(
        columns.at(seen.place, every[keep]),
        values[keep],
        np.concatenate([np.ones(3), transfer])[keep],
        np.concatenate([[0.0], [w.blur for w in widths], np.zeros(len(WAVES))])[keep],
        modes @ modes.T + np.diag(noise),
        seen.tilt_error * (keep == 1),
    )


def _error_modes(seen: View, components: Floats, stretch: Floats) -> Floats:
    """How one rms of each of the instrument's errors moves the view's numbers, [row, error].

    A wrong rms or centroid also moves the window, and with it the components. Saying so lets the
    fit see through it.
    """
    centroid_error, size_error = (_noise(seen) * k for k in (TAIL_CENTROID_ERROR, TAIL_SIZE_ERROR))
    modes = np.zeros((3 + len(components), 9))
    modes[0, 0] = seen.energy_error * seen.energy_ev
    modes[3:, 1:3] = shift_slopes(components) * -centroid_error
    modes[0, 2] = centroid_error * seen.widths[1].unblurred
    for axis, width in enumerate(seen.widths):
        modes[1 + axis, 3 + axis] = seen.size_error
        modes[1 + axis, 5 + axis] = size_error
        nudged = stretch * np.where(np.arange(2) == axis, math.exp(_NUDGE), 1)
        slope = (signature(seen.shape, *nudged) - components) / _NUDGE
        modes[3:, 5 + axis] = -slope * size_error * stretch[axis] ** 2
        # Sharp features fade with any blur that is not in the configuration.
        unknown = max(BLUR_ERROR * width.blur**2, (width.most_blur**2 - width.blur**2) / NINETY)
        smear = (unknown + (SMEAR_ERROR * width.rms) ** 2) / width.unblurred**2
        modes[1 + axis, 7 + axis] = unknown / width.rms**2 / 2
        modes[3:, 7 + axis] = -(WAVES[:, axis] ** 2 * components + slope) * smear / 2
    return modes


def _noise(seen: View) -> float:
    return math.hypot(seen.noise, LEAST_NOISE)
