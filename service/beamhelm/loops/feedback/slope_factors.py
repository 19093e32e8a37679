"""Learns by what factor each of a model's slopes is wrong, from the steps that a loop makes."""

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.checkpointed import Checkpointed

FURTHEST = 4.0
"""No factor passes this or its inverse. So no slope changes sign: that is the guard's to find."""
VISIBLE = 5.0
"""The least effect to learn from, in rms of the jitter. A smaller step mostly responds to the last
reading's noise, and would bias the fit."""
LEAST_NOISE = 0.01
"""However quiet the beam, an estimate's error changes by about this much when a knob moves."""
# The prior rms of the error that all of a knob's slopes share, and of each slope's own.
_KNOB_ERROR, _OWN_ERROR = 0.5, 0.1
_MODEL_ERROR, _FORGETTING = 0.05, 0.1
_KEPT_SURPRISES = 25
# The median size of the difference between two normal draws, over their rms.
_MEDIAN_DIFFERENCE = 0.954


class SlopeFactors(Checkpointed):
    """A Kalman filter on the factors. Quantities are in multiples of their scales."""

    checkpointed = ("factors", "covariance", "surprises")

    def __init__(self, quantities: int, knobs: int) -> None:
        shared = np.kron(np.ones((quantities, quantities)), np.eye(knobs))
        self._prior = _KNOB_ERROR**2 * shared + _OWN_ERROR**2 * np.eye(len(shared))
        self.factors: Floats = np.ones((quantities, knobs))
        self.covariance = self._prior.copy()
        self.surprises: Floats = np.zeros((0, quantities))
        """The latest innovations: how far the readings were from their predictions."""

    @property
    def jitter(self) -> Floats:
        """Each quantity's rms from shot to shot; zero until it is known."""
        if not len(self.surprises):
            return np.zeros(len(self.factors))
        return np.asarray(np.median(self.surprises, axis=0) / _MEDIAN_DIFFERENCE)

    def learn(self, effects: Floats, change: Floats) -> None:
        """`effects` is what the model expects of each knob's move, [quantity, knob].

        `change` is what each quantity did, or NaN.
        """
        seen, jitter = np.isfinite(change), self.jitter
        expected = (self.factors * effects).sum(axis=1)
        innovation = np.where(seen, change - expected, 0.0)
        noise = np.hypot(jitter, LEAST_NOISE)
        visible = seen & (np.abs(expected) > VISIBLE * noise) & (jitter > 0)
        if not visible.any():
            sizes = np.where(seen, np.abs(innovation), _MEDIAN_DIFFERENCE * jitter)
            self.surprises = np.vstack([self.surprises[1 - _KEPT_SURPRISES :], sizes])
        elif expected[visible] @ change[visible] > 0:
            variances = 2 * noise**2 + _MODEL_ERROR**2 * (effects**2).sum(axis=1)
            self._update(effects * seen[:, None], innovation, variances)

    def _update(self, effects: Floats, innovation: Floats, variances: Floats) -> None:
        covariance = self.covariance + _FORGETTING * (self._prior - self.covariance)
        design = (np.eye(len(effects))[:, :, None] * effects).reshape(len(effects), -1)
        gain = np.linalg.solve(
            design @ covariance @ design.T + np.diag(variances), design @ covariance
        ).T
        factors = self.factors + (gain @ innovation).reshape(effects.shape)
        self.factors = factors.clip(1 / FURTHEST, FURTHEST)
        self.covariance = covariance - gain @ design @ covariance
