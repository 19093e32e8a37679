"""When a fit must not be trusted."""

import math

import numpy as np

from beamhelm.loops.latent.observations import View
from beamhelm.loops.latent.trackers.algebra import identity, solve
from beamhelm.loops.latent.trackers.fit import Fit

ALARM_MISFIT = 6.0
"""A pulse is not explained if a diagnostic's mean square residual is above this."""
# What chance may add to a sum of squares. A single number must then be 5σ out.
_CHANCE = 19.0
# In rms of an input's range: where the range ends, and how far all inputs together may lie beyond.
_RANGE_END, _MOST_BEYOND = 3**0.5, 1.5
# A scale is wrong if it is this many σ out, by more than this share, and by more rms of its errors.
_SCALE_SIGMAS, _LEAST_SCALE_ERROR, _CALIBRATION_SIGMAS = 2.3, 0.13, 2.5
_STRUCTURED_SCALE_SIGMAS = 4.0
"""Fine structure distorts the shape itself."""
_CHARGE_SIGMAS = 2.3
"""The charge and the wakes reach this far together only at the ends of both their ranges."""


def judge(fit: Fit) -> str:
    """Why the fit must not be trusted; empty if it can be."""
    return _misfit(fit) or _out_of_range(fit) or _wrong_scale(fit) or _wrong_charge(fit)


def _misfit(fit: Fit) -> str:
    evidence = fit.problem.evidence
    # Each is judged alone, or three frames that fit would hide a toroid that does not.
    parts = {name: fit.residual[span] for name, span in evidence.spans.items()}
    excess = {name: (one.dot(one) - _CHANCE) / len(one) for name, one in parts.items()}
    if excess and excess[worst := max(excess, key=excess.__getitem__)] > ALARM_MISFIT:
        return (
            f"the model cannot explain this beam: it misses {worst} by "
            f"{math.sqrt((parts[worst] ** 2).mean()):.1f} times the expected error"
        )
    return ""


def _out_of_range(fit: Fit) -> str:
    inputs = fit.problem.model.inputs
    # The squared length of the point is a chi-squared over the directions that were seen.
    seen = max(len(fit.point) - fit.covariance.trace(), 0.0)
    reach = np.abs(inputs.standardised(fit.latent))
    beyond = np.maximum(reach - _RANGE_END, 0)
    far = inputs.exact and beyond.dot(beyond) > _MOST_BEYOND**2
    if far or fit.point @ fit.point > seen + 5 * math.sqrt(2 * seen) + 8:
        name = inputs.names[int(reach.argmax())] if far else ""
        cause = f", most of all in {name}" if name else ""
        return f"this beam lies outside the range that the model was trained on{cause}"
    return ""


def _wrong_scale(fit: Fit) -> str:
    """A score test of each measured rms size against the one that the beam's shape implies.

    Many inputs, each a little out, can hide a wrong scale. One free number then explains it better.
    Earlier pulses are left out, since the machine may have stepped.
    """
    residual, jacobian, point = fit.residual, fit.jacobian, fit.point
    evidence = fit.problem.evidence
    axes = [
        (view, words, tilt)
        for view in evidence.observations
        if isinstance(view, View)
        for width, words, tilt in (
            (view.z, "length", view.tilt_error),
            (view.energy, "energy spread", 0.0),
        )
        if width
    ]
    if not axes:
        return ""
    sigmas = _STRUCTURED_SCALE_SIGMAS if evidence.structured else _SCALE_SIGMAS
    stretches = evidence.effects.stretches
    along = jacobian.T @ stretches
    followed = solve(fit.curvature + identity(len(point)), along)
    precisions = np.vecdot(stretches.T, stretches.T) - np.vecdot(along.T, followed.T)
    pulls = residual @ stretches - (residual @ jacobian + point) @ followed
    errors = pulls / precisions
    large = [at for at, error in enumerate(errors.tolist()) if abs(error) > _LEAST_SCALE_ERROR]
    for at in sorted(large, key=lambda at: -pulls[at] * errors[at]):
        (view, words, tilt), error = axes[at], errors[at]
        variance = max(1 / precisions[at] - evidence.fit_tilts * tilt**2, 0) * fit.variance_scale
        allowed = _CALIBRATION_SIGMAS * math.hypot(view.size_error, tilt)
        if abs(error) > max(sigmas * math.sqrt(variance), allowed):
            return (
                f"the {words} at {view.name} is {abs(math.expm1(-error)):.0%} "
                f"{'below' if error > 0 else 'above'} what the beam's shape implies: "
                "check its calibration"
            )
    return ""


def _wrong_charge(fit: Fit) -> str:
    if not (alone := fit.charge_alone) or abs(alone.sigmas) < _CHARGE_SIGMAS:
        return ""
    return (
        f"the charge or the wakes lie {'above' if alone.sigmas > 0 else 'below'} the range that "
        "the model was trained on; a toroid would tell which"
    )
