"""One pulse's observations as a weighted least-squares problem on the latent vector."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from beamhelm.core.arrays import Floats, Ints
from beamhelm.loops.latent.models.model import LatentModel, shared_readout
from beamhelm.loops.latent.observations import Number, View
from beamhelm.loops.latent.trackers.algebra import cholesky, divide, identity
from beamhelm.loops.latent.trackers.blocks import MODES, blocks_of

FINE_STRUCTURE = 0.015
"""The rms that structure which no model has, such as a ripple on the current, adds to each
component."""


class Effects(NamedTuple):
    """What each of these does to the residuals, [residual, cause]."""

    tilts: Floats
    """One rms of each camera's unknown tilt."""
    stretches: Floats
    """Adding one to the logarithm of each view's predicted length, and of its energy spread."""
    published: Floats
    """As a covariance: the model's error in each published row."""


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

        An unknown x-z tilt counts among the errors only with `fit_tilts`; otherwise it is left to
        the intervals. `structured` adds `FINE_STRUCTURE` to the errors.
        """
        self.observations = observations
        self.fit_tilts, self.structured = fit_tilts, structured
        self.bias = np.zeros(len(model.errors)) if bias is None else bias
        blocks = blocks_of(model.columns, observations)
        self.rows = np.concatenate([np.zeros(0, np.int64), *(block.rows for block in blocks)])
        tables = [np.zeros((MODES, 0)), *(block.table[:MODES] for block in blocks)]
        self._values, self._gain, blur, tilt, variance = np.concatenate(tables, axis=1)
        (self._sizes,) = blur.nonzero()
        self._blur2 = blur[self._sizes] ** 2
        self._rows = _rows_of(model, self.rows.tobytes())
        self.spans: dict[str, slice] = {}
        """Each observation's residuals."""
        covariance = self._rows.errors * self._gain
        covariance *= self._gain[:, None]
        tilts, stop = np.zeros((len(blocks), len(self.rows))), 0
        for index, (seen, block) in enumerate(zip(observations, blocks, strict=True)):
            span = self.spans[seen.name] = slice(stop, stop := stop + len(block.rows))
            modes = block.table[MODES:]
            covariance[span, span] += modes.T @ modes
            tilts[index, span] = tilt[span]
        if fit_tilts:
            covariance += tilts.T @ tilts
        if structured:
            variance += FINE_STRUCTURE**2 * self._rows.components
        covariance.ravel()[:: stop + 1] += variance
        self._root = cholesky(covariance)
        self._tilts = tilts[[index for index, block in enumerate(blocks) if block.tilted]].T

    @property
    def tilts_left_out(self) -> bool:
        return bool(self._tilts.size) and not self.fit_tilts

    @cached_property
    def effects(self) -> Effects:
        tilts, sizes = self._tilts.shape[1], len(self._sizes)
        units = identity(len(self.rows))[:, self._sizes]
        shared = self._gain[:, None] * self._rows.errors_with_published
        white = self._whiten(np.concatenate([self._tilts, units, shared], axis=1))
        return Effects(white[:, :tilts], white[:, tilts : tilts + sizes], white[:, tilts + sizes :])

    def largest_tilt(self, residual: Floats) -> float:
        """With `fit_tilts`: how many rms of a camera's tilt a fit needs to leave this residual."""
        return float(np.abs(residual @ self.effects.tilts).max())

    def linearise(self, latent: Floats, basis: Floats) -> tuple[Floats, Floats]:
        """Predicted less measured, and its Jacobian [residual, column of `basis`]."""
        both = np.empty((len(self.rows), 1 + len(latent)))
        if self.spans:
            numbers, jacobian = _linearised(self._rows, latent.tobytes())
            seen, slopes = (numbers + self.bias[self.rows]) * self._gain, self._gain.copy()
            seen[self._sizes] = sizes = np.logaddexp(2 * seen[self._sizes], np.log(self._blur2)) / 2
            slopes[self._sizes] = 1 - self._blur2 * np.exp(-2 * sizes)
            both[:, 0], both[:, 1:] = seen - self._values, slopes[:, None] * (jacobian @ basis)
            both = self._whiten(both)
        return both[:, 0].copy(), both[:, 1:]

    @cached_property
    def tilt_directions(self) -> Floats:
        """`D`, such that `D @ D.T @ residual` is what tilts that were left out could explain."""
        tilts = self.effects.tilts[:, : None if self.tilts_left_out else 0]
        return divide(cholesky(identity(tilts.shape[1]) + tilts.T @ tilts), tilts)

    def correction(self, residual: Floats) -> Floats:
        """What to add to every row: the bias, and the part of the model's error that is seen."""
        weighted = divide(self._root, residual, transposed=True)
        correction: Floats = self.bias - (weighted * self._gain) @ self._rows.errors_with_all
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

    def _whiten(self, columns: Floats) -> Floats:
        return divide(self._root, columns.T).T


class _Rows:
    """What depends only on which diagnostics are in use."""

    def __init__(self, model: LatentModel, rows: Ints) -> None:
        self.model, self.rows = model, rows
        self.errors_with_all = model.errors[rows]
        self.errors = self.errors_with_all.take(rows, axis=1)
        self.errors_with_published = self.errors_with_all.take(model.columns.published_rows, axis=1)
        numbers, columns = model.example_numbers[:, rows], model.columns
        self.centre = numbers.mean(axis=0)
        # Components are many and bounded; sizes and centroids are few and have units.
        self.components = rows % columns.width >= columns.signature.start
        self.metric = np.where(self.components, 2.0, 1 / (model.spread[rows] + 1e-30))
        self.examples = ((numbers - self.centre) * self.metric).astype(np.float32, order="C")
        self.norms = (self.examples**2).sum(axis=1)


@lru_cache(maxsize=16)
def _rows_of(model: LatentModel, rows: bytes) -> _Rows:
    return _Rows(model, np.frombuffer(rows, np.int64))


@lru_cache(maxsize=8)
def _linearised(rows: _Rows, latent: bytes) -> tuple[Floats, Floats]:
    """A pulse's fit starts where the last one's ended."""
    return shared_readout(rows.model, rows.rows).linearise(np.frombuffer(latent))
