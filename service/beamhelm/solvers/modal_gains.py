"""Chooses each mode's gain from its own readings.

A mode's reading, less the effect of our own steps, is a drift seen through noise. Averaging filters
with gains from nearly 0 to 1 all follow it, and are blended by how well each has been predicting
the next reading: an interacting multiple model estimator (Blom and Bar-Shalom, 1988). The blend
comes close to the Kalman filter of the true drift. It needs no scale, since it measures the noise.
"""

import math

import numpy as np

from beamhelm.core.arrays import Floats, Ints, Mask
from beamhelm.core.checkpointed import Checkpointed

GAINS = np.array([1, 0.75, 0.5, 0.3, 0.15, 0.07, 0.03, 0.012, 0.005, 0.002, 5e-4, 1e-4, 1e-5])
SWITCHING = 1e-7
"""The prior chance, on each reading, that the drift changes to suit any one other gain."""
CALMING = 0.02
"""The prior chance that it changes to suit the next lower gain, as a share of the present gain."""
BAND_GROWTH = 1.4
"""Modes of like strength drift alike, and pool their evidence in bands that grow by this factor."""
FALSE_JUMPS = 18.0
"""The chance that noise is taken for a jump in a band is below exp(-FALSE_JUMPS)."""
SHARED_JUMP = 1.5
"""Standard deviations by which a band must exceed its noise to have a share in a jump."""
NOISE_MEMORY = 400
"""Readings over which the innovations' variance is averaged."""
LONGEST_JUMP = 100
"""After this many jumps in a row, they count as noise."""
LAG_MEMORY = 100.0
"""The summed squared signal-to-noise ratio of the steps over which the lag is judged."""
STRIDE = 4
"""On calm readings, what changes slowly is updated only once in this many, to save time."""
TINY = 1e-100
"""Keeps the variance of noiseless readings above zero."""
CAUTIOUS = 0.5
"""A gain that stays stable with a matrix four times too weak, or readings two steps late."""


def _transitions() -> Floats:
    """The chance of going from each filter (a column) to each filter (a row), in one stride."""
    chances = STRIDE * (SWITCHING + np.diag(CALMING * GAINS[:-1], -1))
    return np.asarray(chances + np.diag(1 - chances.sum(axis=0)))


_TRANSITIONS, _KEPT, _ONES = _transitions(), 1 - GAINS[:, None], np.ones(len(GAINS))


def _bands(ranks: Ints) -> Ints:
    return (np.log(ranks // 2 + 1) / math.log(BAND_GROWTH)).astype(np.int64)


class ModalGains(Checkpointed):
    checkpointed = (
        *("estimates", "estimate", "chances", "variance", "least_gain", "samples"),
        *("jumps", "innovation", "effect", "lag"),
    )

    def __init__(self, groups: int, modes: int) -> None:
        """For up to `modes` modes in each of `groups` groups."""
        self._bands_in_group = int(_bands(np.array(modes))) + 1
        self.chances = np.full((len(GAINS), groups * self._bands_in_group), 1 / len(GAINS))
        """The probability that each filter is the best one, for each band."""
        self.lag = 1.0
        """The share of a step that the next reading fails to show; 1 until steps have shown it."""
        self.reset(np.zeros(0))
        self.arrange(np.zeros(0, np.int64), np.zeros(0, bool))

    def arrange(self, groups: Ints, acting: Mask) -> None:
        """Takes each mode's group, in order. The bands, and their chances, outlast the modes."""
        ranks = np.arange(len(groups)) - np.searchsorted(groups, groups)
        self._band = groups * self._bands_in_group + _bands(ranks)
        members = (self._band[:, None] == np.arange(self.chances.shape[1])) & acting[:, None]
        self._members = members.astype(float)
        self._sizes = np.maximum(members.sum(axis=0), 1.0)
        # The tail of a chi-squared distribution (Laurent and Massart, 2000).
        self._jump = self._sizes + 2 * np.sqrt(self._sizes * FALSE_JUMPS) + 2 * FALSE_JUMPS

    def reset(self, amplitudes: Floats) -> None:
        """For new modes or weights, whose noise must be measured again."""
        self.variance = np.zeros(self.chances.shape[1])
        """The variance of one mode's innovation, for each band."""
        self.samples = self.jumps = 0
        self.innovation = self.effect = np.zeros_like(amplitudes)
        self.restart(amplitudes)

    def restart(self, amplitudes: Floats) -> None:
        """Starts every average again from this reading."""
        self.estimates = np.tile(amplitudes, (len(GAINS), 1))
        self.estimate = amplitudes
        """The blended estimate of the amplitudes without their noise."""
        self.least_gain = np.full(self.chances.shape[1], 0.5)
        """The least gain of each band's next reading. It falls as 1/n, as in a plain mean."""

    def update(self, amplitudes: Floats, effect: Floats) -> float:
        """Takes a reading, and the `effect` of the steps since the last one.

        Returns the share of `estimate` that may be corrected, if the matrix is right.
        """
        innovation = amplitudes - self.estimate - effect
        squares = (innovation * innovation).dot(self._members)
        if not self.samples:
            self._first_variance(squares, effect)
            self.restart(amplitudes)
            return CAUTIOUS
        jumped = np.count_nonzero(squares > self._jump * self.variance)
        due = jumped or self.jumps or self.samples < 10 * STRIDE or not self.samples % STRIDE
        if due:
            self._measure_lag(effect - self.effect, innovation, squares)
        self.effect = effect
        if jumped:
            confirmed = self.jumps > 0 and innovation.dot(self.innovation) > 0
            self.jumps, self.innovation = self.jumps + 1, innovation
            self.samples *= self.jumps < LONGEST_JUMP
            self._allow_for_jump(squares)
            self._blend(amplitudes, effect)
            return self._ceiling if confirmed else CAUTIOUS
        self.jumps, self.samples = 0, self.samples + 1
        if due:
            rate = max(1 / math.sqrt(self.samples), STRIDE / NOISE_MEMORY)
            self.variance = self.variance * (1 - rate) + (squares / self._sizes * rate + TINY)
        self._blend(amplitudes, effect, squares)
        return self._ceiling

    @property
    def gains(self) -> Floats:
        """The gain of each mode."""
        gains: Floats = (np.maximum(1 - _KEPT, self.least_gain) * self.chances).sum(axis=0)[
            self._band
        ]
        return gains

    @property
    def _ceiling(self) -> float:
        """The highest gain allowed. A higher one would ring on slow supplies or filtered
        readings."""
        return min(max(1.2 - abs(self.lag), CAUTIOUS), 1.0)

    def _first_variance(self, squares: Floats, effect: Floats) -> None:
        # What follows a large step is the matrix's error, not noise.
        if squares.sum() > effect.dot(effect):
            self.variance = np.maximum(squares / self._sizes, squares.sum() / len(effect) + TINY)
            self.samples, self.jumps = 1, 0

    def _measure_lag(self, change: Floats, innovation: Floats, squares: Floats) -> None:
        """Regresses the innovation on the step's change, which a steady drift leaves at zero."""
        weighted = change / np.maximum(self.variance, squares / self._sizes).take(self._band)
        signal = float(weighted.dot(change))
        missing = -float(weighted.dot(innovation))
        self.lag += (missing - self.lag * signal) / (signal + LAG_MEMORY)

    def _allow_for_jump(self, squares: Floats) -> None:
        """Restarts the averages of the bands that show a jump, and of no others: a noisy step in a
        weak mode is a large kick."""
        noise = self.variance * (self._sizes + SHARED_JUMP * np.sqrt(2 * self._sizes))
        self.least_gain = np.maximum(self.least_gain, 1 - noise / np.maximum(squares, noise))

    def _blend(self, amplitudes: Floats, effect: Floats, squares: Floats | None = None) -> None:
        """With the innovation's `squares`, the filters are first weighed by how well they did."""
        misses, chances = (amplitudes - effect) - self.estimates, self.chances
        if squares is not None:
            merits = (squares - (misses * misses).dot(self._members)) / (2 * self.variance)
            chances = chances * np.exp(merits)
            chances /= _ONES.dot(chances)
        misses *= np.minimum(_KEPT, 1 - self.least_gain).take(self._band, 1)
        self.least_gain = self.least_gain / (1 + self.least_gain)
        self.estimates, self.chances = amplitudes - misses, chances
        weighted = self.estimates * chances.take(self._band, 1)
        self.estimate = _ONES.dot(weighted)
        if not self.samples % STRIDE:
            # The mixing step: an unlikely filter starts again from the estimates of the likely
            # ones.
            self.chances = _TRANSITIONS.dot(chances)
            self.estimates = _TRANSITIONS.dot(weighted) / self.chances.take(self._band, 1)
