"""What is learned from shots with the TCAV on: the slow inputs, and what the model still misses.

A *lesson* is one such shot, kept as a training point.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from scipy.spatial.distance import cdist

from beamhelm.core.arrays import Floats, Ints
from beamhelm.core.checkpointed import Checkpointed, State
from beamhelm.loops.latent.models.model import LatentModel
from beamhelm.loops.latent.trackers.algebra import inverse
from beamhelm.loops.latent.trackers.fit import Fit
from beamhelm.loops.latent.trackers.information import Information
from beamhelm.loops.latent.trackers.prior import InputReadbacks
from beamhelm.loops.latent.trackers.tracker import Posterior

MOST_LESSONS = 48
# The Gaussian process's lengths, in rms of an input's range, and its noise over its variance.
_LENGTHS, _NOISES = (1.0, 2.0, 4.0), (1e-4, 1e-2, 1.0)
_NOVELTY_LENGTH, _NOVELTY_NOISE = 2.0, 0.003
# The drift that a lesson has missed, as noise, when it is one drift time older than the newest.
_AGEING = 100.0
_JUDGED = ("bunch_length", "energy_spread")


class Lessons(Checkpointed):
    """A bounded set of shots, spread over the settings that were seen."""

    checkpointed = ("place", "shots", "_precision", "_pull", "_table")

    def __init__(self, model: LatentModel, readbacks: InputReadbacks, drift_time_s: float) -> None:
        self._model, self._readbacks, self._drift_time_s = model, readbacks, drift_time_s
        size, columns = model.size, model.columns
        widths = [1, size, size, columns.places * columns.width, len(columns.published)]
        self._splits = np.cumsum(widths)
        self.forget()

    def forget(self) -> None:
        self.place = -1
        """The place of the TCAV that is learned from: the furthest downstream that has been on."""
        self.shots = 0
        size = self._model.size
        self._precision, self._pull = np.zeros((size, size)), np.zeros(size)
        self._table = np.zeros((0, self._splits[-1]))
        """Each lesson's timestamp, readbacks, point, numbers and half widths."""
        vars(self).pop("regression", None)

    @property
    def count(self) -> int:
        return len(self._table)

    @property
    def information(self) -> Information:
        """The information on the slow elements of the point."""
        return Information(self._precision, self._pull)

    def age(self, stamp_s: float) -> float:
        """The age of the newest lesson, in drift times."""
        return abs(stamp_s - self._table[-1, 0]) / self._drift_time_s if self.count else 0.0

    def add(self, fit: Fit, posterior: Posterior, stamp_s: float) -> None:
        # A mean, not a sum: the errors of the model and the calibration are the same in each shot.
        self.shots += 1
        weight = 1 / min(self.shots, MOST_LESSONS)
        weight = max(weight, min(_AGEING * self.age(stamp_s), 1.0))
        slow = fit.information().faded(self._readbacks.slow.astype(float))
        mean = self.information * (1 - weight) + slow * weight
        self._precision, self._pull = np.ascontiguousarray(mean.precision), mean.pull
        assert posterior.half_widths is not None
        parts = fit.problem.prior.standardised, fit.point, fit.numbers, posterior.half_widths
        self._table = np.vstack([self._table, np.concatenate([[stamp_s], *parts])])
        if self.count > MOST_LESSONS:
            self._table = np.delete(self._table, self._most_redundant(), axis=0)
        vars(self).pop("regression", None)

    def load(self, state: State) -> None:
        self.forget()
        self.load_alike(state)
        model = self._model
        fits = -1 <= self.place < model.columns.places and len(self._pull) == model.size
        if not (fits and self.shots >= self.count and np.isfinite(self._table).all()):
            raise ValueError("its lessons are damaged")

    @cached_property
    def regression(self) -> "Regression":
        model, readbacks = self._model, self._readbacks
        stamps, read, points, numbers, half_widths, _ = np.split(self._table, self._splits, axis=1)
        slow = self.information.covariance @ self._pull
        points = np.where(readbacks.slow, slow, points)
        latents = readbacks.origin + (read + readbacks.offset_rms * points) @ readbacks.axes.T
        missed = numbers - model.numbers(latents).reshape(numbers.shape)
        ageing = _AGEING * np.abs(stamps[-1] - stamps[:, 0]) / self._drift_time_s
        columns = model.columns
        judged = columns.rows_of(
            [f"{model.beamline.place_names[self.place]}:{name}" for name in _JUDGED]
        )
        return _regress(read, missed, ageing, judged, half_widths, slow)

    def _most_redundant(self) -> int:
        """The older of the two lessons that are nearest in their settings, old ones first."""
        read = self._table[:, 1 : self._splits[1]]
        # Settings that differ only by the readbacks' noise count as the same.
        apart = np.maximum(cdist(read, read), 0.1)
        apart[np.tril_indices(self.count)] = np.inf
        ageing = _AGEING * np.abs(self._table[-1, 0] - self._table[:, 0]) / self._drift_time_s
        return int(np.argmin(apart.min(axis=1) / (1 + ageing)))


@dataclass(frozen=True)
class Regression:
    """A Gaussian process over the readbacks, on what the model misses of every row."""

    read: Floats
    length: float
    weights: Floats
    """[lesson, row]"""
    scatter: Floats
    """By row: the rms error of a lesson that is predicted from the others."""
    half_widths: Floats
    """The typical half widths of a fit to a frame, by published row."""
    familiar: Floats
    slow_point: Floats

    def missed(self, read: Floats) -> Floats:
        missed: Floats = (1 + _kernel(read[None], self.read, self.length)[0]) @ self.weights
        return missed

    def novelty(self, read: Floats) -> float:
        """Near 0 among the settings that were seen, and 1 far from them."""
        near = _kernel(read[None], self.read, _NOVELTY_LENGTH)[0]
        return float(np.clip(1 - near @ self.familiar @ near, 0, 1))


def _regress(
    read: Floats,
    missed: Floats,
    ageing: Floats,
    judged: Ints,
    half_widths: Floats,
    slow_point: Floats,
) -> Regression:
    """With the length and noise that best predict each lesson's `judged` rows from the others."""

    def left_out(inverted: Floats, values: Floats) -> Floats:
        errors = inverted @ values / np.diag(inverted)[:, None]
        rms: Floats = np.sqrt(np.average(errors**2, axis=0, weights=1 / (0.01 + ageing)))
        return rms

    kernels = {length: 1 + _kernel(read, read, length) for length in _LENGTHS}
    tried = [
        (length, inverse(kernels[length] + np.diag(noise + ageing)))
        for length, noise in product(_LENGTHS, _NOISES)
    ]
    length, best = min(tried, key=lambda one: left_out(one[1], missed[:, judged]).prod())
    familiar = _kernel(read, read, _NOVELTY_LENGTH) + np.diag(_NOVELTY_NOISE + ageing)
    return Regression(
        read,
        length,
        best @ missed,
        left_out(best, missed),
        np.median(half_widths, axis=0),
        inverse(familiar),
        slow_point,
    )


def _kernel(first: Floats, second: Floats, length: float) -> Floats:
    kernel: Floats = np.exp(-cdist(first, second, "sqeuclidean") / (2 * length**2))
    return kernel
