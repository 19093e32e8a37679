"""Fits one pulse by Levenberg-Marquardt, and finds how well that fixes each quantity."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from beamhelm.core.arrays import Floats, Ints, Mask
from beamhelm.loops.latent.models.model import LatentModel, Readout
from beamhelm.loops.latent.trackers.charge import ChargeAlone, charge_alone
from beamhelm.loops.latent.trackers.evidence import Evidence
from beamhelm.loops.latent.trackers.information import Information, inverse
from beamhelm.loops.latent.trackers.prior import Prior
from beamhelm.loops.latent.trackers.tracker import NINETY, Posterior

GOOD_MISFIT = 2.0
_MOST_STEPS, _RESTARTS = 40, 8
# Distances in σ of the prior. Far beyond the training beams, the network means nothing.
_FURTHEST, _JUMP = 12.0, 2.0
# The cost is a chi-squared, so this is well inside the fit's own uncertainty.
_SETTLED = 0.1
# The share of a real change that an estimate may miss, and still count as a measurement.
_MOST_MISSED = 0.3
# At these misfits, the share of an interval that simulated beams need for 90% coverage.
_NARROWING = (0.2, 0.4), (0.8, 1.0)
_STRUCTURED_PEAK = 0.3
"""What fine structure adds to the half width of a peak current, relative to it."""


@dataclass(frozen=True)
class Problem:
    model: LatentModel
    evidence: Evidence
    prior: Prior
    known: Information
    """The information from earlier pulses."""

    def at(self, point: Floats) -> "Fit":
        residual, jacobian = self.evidence.linearise(self.prior.latent(point))
        cost = float(residual @ residual + point @ point) + self.known.cost(point)
        return Fit(self, point, residual, jacobian @ self.prior.basis, cost)

    def solve(self, start: Floats | None) -> "Fit":
        """From `start`; if that ends badly or is unknown, from the most alike training beams."""
        if not self.evidence.spans:
            return self.at(self.known.covariance @ self.known.pull)
        fits = [] if start is None else [self.descend(start)]
        if start is None or fits[0].misfit > GOOD_MISFIT or _strayed(start, fits[0].point):
            for latent in self.model.examples[self.evidence.nearest(_RESTARTS)]:
                fits.append(last := self.descend(self.prior.point(latent)))
                # Two starts that end alike have found all that there is to find, unless they
                # explain the pulse with unlikely inputs: that is what a local minimum does.
                agreed = any(abs(fit.cost - last.cost) < fit.variance_scale for fit in fits[:-1])
                best = min(fits, key=lambda fit: fit.cost)
                if best.misfit > GOOD_MISFIT and (agreed or len(fits) > 2):
                    break
                if agreed and not unlikely(best.point):
                    break
        return min(fits, key=lambda fit: fit.cost)

    def descend(self, start: Floats) -> "Fit":
        """The minimum nearest to `start`."""
        fit, damping, unit = self.at(start), 0.0, np.eye(len(start))
        before = self.known.precision + unit
        for _ in range(_MOST_STEPS):
            slope = fit.jacobian.T @ fit.residual + before @ fit.point - self.known.pull
            curvature = fit.jacobian.T @ fit.jacobian + before
            step = np.linalg.solve(curvature + damping * unit, -slope)
            if -slope @ step < _SETTLED * fit.variance_scale:
                break
            moved = fit.point + step
            trial = self.at(moved) if np.abs(moved).max() < _FURTHEST else fit
            if trial.cost < fit.cost:
                fit, damping = trial, damping / 5
            else:
                damping = max(5 * damping, float(-slope @ step / (step @ step)) / 2)
        return fit


@dataclass(frozen=True)
class Fit:
    problem: Problem
    point: Floats
    residual: Floats
    jacobian: Floats
    cost: float
    """Chi-squared, with the terms of the prior and of earlier pulses."""

    @cached_property
    def misfit(self) -> float:
        """The mean square residual: about 1 or less where the model explains the pulse."""
        return float(self.residual @ self.residual) / max(len(self.residual), 1)

    @property
    def variance_scale(self) -> float:
        """The factor on error variances. A beam that fits badly is taken to be modelled badly."""
        return max(self.misfit, 1.0)

    @property
    def narrowing(self) -> Floats:
        """The factor on each published row's interval, for a pulse with a frame.

        Frames that fit far better than the errors allow show that those are too large for this
        beam. That says nothing of what no frame shows, such as the charge or an emittance.
        """
        columns = self.problem.model.columns
        factor = 1.0 if self.problem.evidence.structured else np.interp(self.misfit, *_NARROWING)
        return np.where(columns.extents, factor, 1.0)

    @cached_property
    def covariance(self) -> Floats:
        """The posterior covariance of the fitted point."""
        return (self.information() + self.problem.known).covariance

    @cached_property
    def charge_alone(self) -> ChargeAlone | None:
        return charge_alone(self.problem.model, self.problem.prior, self.point, self.covariance)

    def information(self, span: slice = slice(None)) -> Information:
        scale = self.variance_scale**-0.5
        residual, jacobian = self.residual[span] * scale, self.jacobian[span] * scale
        return Information.from_fit(self.point, residual, jacobian)

    @cached_property
    def slopes(self) -> Floats:
        """The Jacobian of the published rows with respect to the point."""
        prior = self.problem.prior
        _, readout = _published(self.problem.model)
        return readout.linearise(prior.latent(self.point))[1] @ prior.basis

    def posterior(self, alarm: str = "") -> Posterior:
        """Linear-Gaussian inference on the point and on the model's own errors together.

        The model's error in a quantity is correlated with its error in what was measured. So a
        length that a TCAV saw is as good as the TCAV, however far off the model is there.
        """
        model, evidence, prior = self.problem.model, self.problem.evidence, self.problem.prior
        (rows, _), latent = _published(model), prior.latent(self.point)
        shared = evidence.covariance_with(rows)
        # The intervals are those of a fit that allows for a tilt, stretched to reach this one.
        untilt, scale = evidence.without_tilts, self.variance_scale
        jacobian, tilted = untilt(self.jacobian), self.residual - untilt(self.residual)
        precision = self.jacobian.T @ jacobian / scale + self.problem.known.precision
        covariance = inverse(precision + np.eye(len(self.point)))
        moved = covariance @ self.jacobian.T @ tilted / scale
        slopes = self.slopes - shared.T @ jacobian
        explained = (shared * untilt(shared)).sum(axis=0) / (np.diag(model.errors)[rows] + 1e-300)
        squares = NINETY**2 * ((slopes @ covariance) * slopes).sum(axis=1)
        squares += model.margins[rows] ** 2 * (1 - explained).clip(0) * scale
        if evidence.structured:
            squares += (_STRUCTURED_PEAK * model.columns.peaks) ** 2
        if alone := self.charge_alone:
            # Only its training range says that the charge is right, so the currents reach further.
            squares += (self.slopes @ alone.shift * model.columns.currents) ** 2
            covariance = covariance + np.outer(alone.shift, alone.shift) / NINETY**2
        half_widths = np.sqrt(squares) + np.abs(slopes @ moved + shared.T @ tilted)
        root = np.linalg.cholesky(covariance + np.outer(moved, moved) / NINETY**2).T @ prior.basis.T
        numbers = model.numbers(latent).ravel() + evidence.correction(self.residual)
        constrained = self._constrained(slopes)
        return Posterior(latent, root, numbers, half_widths, alarm, prior.readbacks, constrained)

    def _constrained(self, unexplained: Floats) -> Mask:
        """Which rows follow the beam when a setting changes, rather than a readback or a memory.

        `unexplained` are the rows' slopes, less what the pulse shows of the model's own error.
        """
        problem = self.problem
        assumed = np.eye(len(self.point)) + problem.known.precision
        inputs = problem.model.inputs
        settings = inputs.to_latent[:, [not one.slow for one in inputs.inputs]]
        moves = np.linalg.solve(problem.prior.basis, settings)
        missed = np.linalg.norm(unexplained @ (self.covariance @ (assumed @ moves)), axis=1)
        seen: Mask = missed < _MOST_MISSED * np.linalg.norm(self.slopes @ moves, axis=1)
        return seen


def _strayed(start: Floats, point: Floats) -> bool:
    """Whether a fit has jumped to an unlikely point, which may be only a local minimum."""
    return bool(np.linalg.norm(point - start) > _JUMP and unlikely(point))


def unlikely(point: Floats) -> bool:
    return bool(point @ point > len(point))


@lru_cache(maxsize=4)
def _published(model: LatentModel) -> tuple[Ints, Readout]:
    rows = model.columns.published_rows
    return rows, model.readout(rows)
