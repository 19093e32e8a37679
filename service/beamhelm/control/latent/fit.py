"""Fits the latent vector to one pulse, by Levenberg-Marquardt under the training beams' prior."""

from dataclasses import dataclass, replace

import numpy as np

from beamhelm.control.latent.evidence import Evidence
from beamhelm.control.latent.knowledge import Knowledge
from beamhelm.core.arrays import Floats

_MOST_STEPS = 25
# In σ of the prior. Far beyond the training beams, the network means nothing.
_FURTHEST = 12.0
# The cost is a chi-squared, so this is well inside the fit's own uncertainty.
_SETTLED = 0.1
# A pulse sees a direction if it narrows it to a third of the prior. Fainter slopes are as likely
# the network's own as the beam's, and following them does worse than not looking.
_SEEN = 8.0


@dataclass(frozen=True, slots=True)
class Fit:
    latent: Floats
    residual: Floats
    jacobian: Floats
    cost: float
    """Chi-squared, with the prior's and the remembered pulses' terms."""

    @property
    def misfit(self) -> float:
        """The mean square residual: about 1 or less where the model explains the pulse."""
        return float(np.mean(self.residual**2))

    @property
    def doubt(self) -> float:
        """The factor on error variances. A beam that fits badly is taken to be modelled badly."""
        return max(self.misfit, 1.0)

    def knowledge(self, span: slice = slice(None)) -> Knowledge:
        scale = self.doubt**-0.5
        residual, jacobian = self.residual[span] * scale, self.jacobian[span] * scale
        return Knowledge.from_fit(self.latent, residual, jacobian)


def try_at(evidence: Evidence, known: Knowledge, latent: Floats) -> Fit:
    residual, jacobian = evidence.linearise(latent)
    cost = float(residual @ residual + latent @ latent) + known.cost(latent)
    return Fit(latent, residual, jacobian, cost)


def descend(evidence: Evidence, known: Knowledge, fit: Fit, axes: Floats | None = None) -> Fit:
    """The nearest minimum, moving only along the columns of `axes`."""
    axes = np.eye(len(fit.latent)) if axes is None else axes
    damping, unit = 0.0, np.eye(axes.shape[1])
    for _ in range(_MOST_STEPS):
        jacobian = fit.jacobian @ axes
        curvature = jacobian.T @ jacobian + axes.T @ known.precision @ axes + unit
        held = fit.latent + known.precision @ fit.latent - known.pull
        slope = jacobian.T @ fit.residual + axes.T @ held
        step = np.linalg.solve(curvature + damping * unit, -slope)
        if -slope @ step < _SETTLED * fit.doubt:
            break
        moved = fit.latent + axes @ step
        trial = try_at(evidence, known, moved) if np.abs(moved).max() < _FURTHEST else fit
        if trial.cost < fit.cost:
            fit, damping = trial, damping / 5
        else:
            damping = max(5 * damping, float(-slope @ step / (step @ step)) / 2)
    return fit


def hold_unseen(evidence: Evidence, known: Knowledge, fit: Fit) -> tuple[Fit, Floats]:
    """Put unseen directions back at their prior. Also gives the root of the covariance."""
    precisions, axes = np.linalg.eigh(fit.knowledge().precision / _SEEN + known.precision)
    free = axes[:, precisions > 1]
    onto = free @ free.T
    if free.shape[1] < len(fit.latent):
        fit = descend(evidence, known, try_at(evidence, known, onto @ fit.latent), free)
        fit = replace(fit, jacobian=fit.jacobian @ onto)
    precisions, axes = np.linalg.eigh(onto @ (fit.knowledge() + known).precision @ onto)
    return fit, (axes / np.sqrt(1 + precisions.clip(0))) @ axes.T
