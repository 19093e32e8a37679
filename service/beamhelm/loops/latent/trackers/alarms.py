"""When a fit must not be trusted."""

import math

import numpy as np

from beamhelm.loops.latent.trackers.fit import Fit

ALARM_MISFIT = 6.0
"""A pulse is not explained if a diagnostic's mean square residual is above this."""
# What chance may add to a sum of squares. A single number must then be 5σ out.
_CHANCE = 19.0
# In rms of an input's range: where the range ends, and how far all inputs together may lie beyond.
_RANGE_END, _MOST_BEYOND = 3**0.5, 1.5


def judge(fit: Fit) -> str:
    """Why the fit must not be trusted; empty if it can be."""
    evidence, inputs = fit.problem.evidence, fit.problem.model.inputs
    # Each is judged alone, or three frames that fit would hide a toroid that does not.
    squares = {name: fit.residual[span] ** 2 for name, span in evidence.spans.items()}
    excess = {name: (one.sum() - _CHANCE) / len(one) for name, one in squares.items()}
    if excess and excess[worst := max(excess, key=excess.__getitem__)] > ALARM_MISFIT:
        return (
            f"the model cannot explain this beam: it misses {worst} by "
            f"{math.sqrt(squares[worst].mean()):.1f} times the expected error"
        )
    # The squared length of the point is a chi-squared over the directions that were seen.
    seen = max(len(fit.point) - np.trace(fit.covariance), 0.0)
    reach = np.abs(inputs.standardised(fit.problem.prior.latent(fit.point)))
    far = inputs.exact and np.linalg.norm((reach - _RANGE_END).clip(0)) > _MOST_BEYOND
    if far or fit.point @ fit.point > seen + 5 * math.sqrt(2 * seen) + 8:
        name = inputs.names[int(reach.argmax())] if far else ""
        cause = f", most of all in {name}" if name else ""
        return f"this beam lies outside the range that the model was trained on{cause}"
    return ""
