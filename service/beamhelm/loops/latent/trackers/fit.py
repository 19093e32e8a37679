"""Fits the latent vector to one pulse, by Levenberg-Marquardt under the training beams' prior."""

from dataclasses import dataclass, replace

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.loops.latent.trackers.evidence import Evidence
from beamhelm.loops.latent.trackers.information import Information

_MOST_STEPS = 25
# In σ of the prior. Far beyond the training beams, the network means nothing.
_FURTHEST = 12.0
# The cost is a chi-squared, so this is well inside the fit's own uncertainty.
_SETTLED = 0.1
# A pulse begins to see a direction when it says this many times more of it than the prior does.
# Fainter slopes are as likely the network's own as the beam's, and following them does harm.
_SEEN = 4.0


@dataclass(frozen=True, slots=True)
class Fit:
    latent: Floats
    residual: Floats
    jacobian: Floats
    cost: float
    """Chi-squared, with the prior's and the checkpointed pulses' terms."""

    @property
    def misfit(self) -> float:
        """The mean square residual: about 1 or less where the model explains the pulse."""
        return float(np.mean(self.residual**2))

    @property
    def doubt(self) -> float:
        """The factor on error variances. A beam that fits badly is taken to be modelled badly."""
        return max(self.misfit, 1.0)

    def knowledge(self, span: slice = slice(None)) -> Information:
        scale = self.doubt**-0.5
        residual, jacobian = self.residual[span] * scale, self.jacobian[span] * scale
        return Information.from_fit(self.latent, residual, jacobian)


def _try_at(evidence: Evidence, known: Information, latent: Floats) -> Fit:
    residual, jacobian = evidence.linearise(latent)
    cost = float(residual @ residual + latent @ latent) + known.cost(latent)
    return Fit(latent, residual, jacobian, cost)


def descend(evidence: Evidence, known: Information, start: Floats) -> Fit:
    """The minimum nearest to `start`."""
    fit, damping, unit = _try_at(evidence, known, start), 0.0, np.eye(len(start))
    for _ in range(_MOST_STEPS):
        curvature = fit.jacobian.T @ fit.jacobian + known.precision + unit
        slope = fit.jacobian.T @ fit.residual + (known.precision + unit) @ fit.latent - known.pull
        step = np.linalg.solve(curvature + damping * unit, -slope)
        if -slope @ step < _SETTLED * fit.doubt:
            break
        moved = fit.latent + step
        trial = _try_at(evidence, known, moved) if np.abs(moved).max() < _FURTHEST else fit
        if trial.cost < fit.cost:
            fit, damping = trial, damping / 5
        else:
            damping = max(5 * damping, float(-slope @ step / (step @ step)) / 2)
    return fit


def hold_unseen(evidence: Evidence, known: Information, fit: Fit) -> tuple[Fit, Floats]:
    """Put unseen directions back at their prior. Also gives the root of the covariance.

    A direction is let go gradually, or one near the limit would flicker from pulse to pulse.
    """
    unit = np.eye(len(fit.latent))
    sights, axes = np.linalg.eigh(fit.knowledge().precision / _SEEN + 2 * known.precision)
    freedom = ((sights - 1) / 4).clip(1e-6, 1)
    held = (axes * (1 - freedom)) @ axes.T
    if freedom.min() < 1:
        curvatures = np.diag(
            axes.T @ (fit.jacobian.T @ fit.jacobian + known.precision + unit) @ axes
        )
        tether = Information((axes * curvatures * (1 / freedom - 1)) @ axes.T, 0 * known.pull)
        fit = descend(evidence, known + tether, fit.latent - held @ fit.latent)
    posterior = np.linalg.inv((fit.knowledge() + known).precision + unit)
    variances, axes = np.linalg.eigh(posterior + held @ (unit - posterior) @ held)
    root = (axes * np.sqrt(variances.clip(0))) @ axes.T
    return replace(fit, jacobian=fit.jacobian - fit.jacobian @ held), root
