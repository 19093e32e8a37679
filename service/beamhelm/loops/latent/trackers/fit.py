"""Fits one pulse by Levenberg-Marquardt, and finds how well that fixes each quantity."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from beamhelm.core.arrays import Floats, Mask
from beamhelm.loops.latent.models.model import LatentModel, shared_readout
from beamhelm.loops.latent.trackers.algebra import cholesky, identity, inverse, solve
from beamhelm.loops.latent.trackers.charge import ChargeAlone, charge_alone
from beamhelm.loops.latent.trackers.evidence import Evidence
from beamhelm.loops.latent.trackers.information import Information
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
        latent = self.prior.latent(point)
        residual, jacobian = self.evidence.linearise(latent, self.prior.basis)
        cost = float(residual @ residual + point @ point) + self.known.cost(point)
        return Fit(self, point, latent, residual, jacobian, cost)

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
        fit, damping, unit = self.at(start), 0.0, identity(len(start))
        before = self.known.precision + unit
        for _ in range(_MOST_STEPS):
            slope = fit.jacobian.T @ fit.residual + before @ fit.point - self.known.pull
            step = solve(fit.curvature + before + damping * unit, -slope)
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
    latent: Floats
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
        return self._covariance(self.curvature)

    @cached_property
    def curvature(self) -> Floats:
        return self.jacobian.T @ self.jacobian

    def _covariance(self, curvature: Floats) -> Floats:
        return inverse(curvature / self.variance_scale + self._assumed)

    @cached_property
    def _assumed(self) -> Floats:
        """The precision before this pulse."""
        return self.problem.known.precision + identity(len(self.point))

    @cached_property
    def charge_alone(self) -> ChargeAlone | None:
        return charge_alone(self.problem.model, self.problem.prior, self.point, self.covariance)

    def information(self, span: slice = slice(None)) -> Information:
        jacobian = self.jacobian[span]
        weighted = jacobian.T / self.variance_scale
        precision = weighted @ jacobian
        return Information(precision, precision @ self.point - weighted @ self.residual[span])

    @cached_property
    def _published(self) -> tuple[Floats, Floats]:
        model = self.problem.model
        return shared_readout(model, model.columns.published_rows).linearise(self.latent)

    @cached_property
    def slopes(self) -> Floats:
        """The Jacobian of the published rows with respect to the point."""
        return self._published[1] @ self.problem.prior.basis

    @property
    def numbers(self) -> Floats:
        """Every row of the model, corrected for the part of its error that the pulse shows."""
        predicted = self.problem.model.numbers(self.latent).ravel()
        return predicted + self.problem.evidence.correction(self.residual)

    def posterior(self, alarm: str = "") -> Posterior:
        """Linear-Gaussian inference on the point and on the model's own errors together.

        The model's error in a quantity is correlated with its error in what was measured. So a
        length that a TCAV saw is as good as the TCAV, however far off the model is there.
        """
        model, evidence, prior = self.problem.model, self.problem.evidence, self.problem.prior
        rows, scale = model.columns.published_rows, self.variance_scale
        shared, tilts = evidence.effects.published, evidence.tilt_directions
        # The intervals are those of a fit that allows for a tilt, stretched to reach this one.
        tilted, by_point, by_row = self.residual @ tilts, self.jacobian.T @ tilts, shared.T @ tilts
        covariance = self._covariance(self.curvature - by_point @ by_point.T)
        moved = covariance @ (by_point @ tilted) / scale
        slopes = self.slopes - shared.T @ self.jacobian + by_row @ by_point.T
        shown = np.vecdot(shared.T, shared.T) - np.vecdot(by_row, by_row)
        unseen = np.maximum(1 - shown / (model.errors.diagonal()[rows] + 1e-300), 0)
        squares = NINETY**2 * np.vecdot(slopes @ covariance, slopes)
        squares += model.margins[rows] ** 2 * unseen * scale
        if evidence.structured:
            squares += (_STRUCTURED_PEAK * model.columns.peaks) ** 2
        if alone := self.charge_alone:
            # Only its training range says that the charge is right, so the currents reach further.
            squares += (self.slopes @ alone.shift * model.columns.currents) ** 2
            covariance = covariance + np.outer(alone.shift, alone.shift) / NINETY**2
        half_widths = np.sqrt(squares) + np.abs(slopes @ moved + by_row @ tilted)
        root = cholesky(covariance + moved[:, None] * (moved / NINETY**2)).T @ prior.basis.T
        values = self._published[0] + evidence.bias[rows] - self.residual @ shared
        seen = self._constrained(slopes)
        return Posterior(self.latent, root, values, half_widths, alarm, prior.readbacks, seen)

    def _constrained(self, unexplained: Floats) -> Mask:
        """Which rows follow the beam when a setting changes, rather than a readback or a memory.

        `unexplained` are the rows' slopes, less what the pulse shows of the model's own error.
        """
        moves = self.problem.prior.inverse_basis @ self.problem.model.inputs.fast_directions
        missed = unexplained @ (self.covariance @ (self._assumed @ moves))
        whole = self.slopes @ moves
        seen: Mask = np.vecdot(missed, missed) < _MOST_MISSED**2 * np.vecdot(whole, whole)
        return seen


def _strayed(start: Floats, point: Floats) -> bool:
    """Whether a fit has jumped to an unlikely point, which may be only a local minimum."""
    return bool(unlikely(point) and np.linalg.norm(point - start) > _JUMP)


def unlikely(point: Floats) -> bool:
    return bool(point @ point > len(point))
