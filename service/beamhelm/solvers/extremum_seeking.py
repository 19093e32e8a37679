"""Bounded extremum seeking (Scheinker et al., eq. 2.5), for latent vectors and real setpoints."""

import math
from collections import deque
from typing import Literal

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.checkpointed import Checkpointed

DitherShape = Literal["cosine", "square"]

# Frequencies within one octave keep clear of each other's harmonics.
_FASTEST = 1.75
_STEPS_PER_FASTEST_PERIOD = 10
_DT = 2 * math.pi / (_STEPS_PER_FASTEST_PERIOD * _FASTEST)
PERIOD_STEPS = math.ceil(2 * math.pi / _DT)
"""The steps in one period of the slowest dither."""


class Seeker(Checkpointed):
    """Minimises a cost that can only be measured, over parameters scaled to [-1, 1].

    Each step is `dt sqrt(alpha w) dither(w t + gain cost)` with `alpha = w amplitude^2`. The cost
    enters only the phase, so no cost, however wrong, makes a step larger than `largest_step`. On
    average the parameters descend its gradient at the rate `gain alpha / 2` (eq. 2.7).
    """

    checkpointed = ("steps", "share", "recent")

    def __init__(
        self,
        size: int,
        gain: float,
        amplitude: float | Floats,
        dither: DitherShape = "cosine",
        decay: float = 1.0,
    ) -> None:
        """`amplitude` is the dither's radius, and `decay` multiplies it after each step."""
        self._turns = np.linspace(1.0, _FASTEST, size) * _DT
        self._gain, self.amplitude, self._dither, self._decay = gain, amplitude, dither, decay
        self.steps, self.share = 0, 1.0
        self._recent: deque[Floats] = deque(maxlen=PERIOD_STEPS)

    @property
    def recent(self) -> Floats:
        """The positions over the last period, [step, parameter]."""
        return np.array(self._recent)

    @recent.setter
    def recent(self, positions: Floats) -> None:
        self._recent = deque(positions, maxlen=PERIOD_STEPS)

    @property
    def largest_step(self) -> Floats:
        """The bound on each parameter's step."""
        return self.amplitude * self._turns

    @property
    def centre(self) -> Floats | None:
        """The mean position over the last period; None before the first step."""
        return np.mean(self._recent, axis=0) if self._recent else None

    def step(self, position: Floats, cost: float) -> Floats:
        """The next position, from the one really applied and the cost measured there."""
        self._recent.append(position.copy())
        wave = np.cos(self._turns * self.steps + self._gain * cost)
        if self._dither == "square":
            wave = np.sign(wave)
        move = self.share * self.largest_step * wave
        self.steps += 1
        self.share *= self._decay
        moved: Floats = np.minimum(np.maximum(position + move, -1.0), 1.0)
        return moved

    def restart(self) -> None:
        """Forget the path, and dither at full amplitude again. The dithers keep their phases."""
        self.share = 1.0
        self._recent.clear()
