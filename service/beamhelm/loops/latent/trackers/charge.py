"""What frames say of a charge that nothing measures. They show only its product with the wakes."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.loops.latent.models.model import LatentModel
from beamhelm.loops.latent.trackers.prior import Prior

_UNMEASURED = 0.2
"""The share of its prior variance above which the charge counts as not measured."""
_LEAST_TRADE = 0.2
"""How far other inputs must move to hide one rms of the charge, for frames to say anything."""
_LEAST_SPREAD = 0.005


class ChargeAlone(NamedTuple):
    """The fit that blames the charge for all that it, or the inputs that imitate it, could do."""

    shift: Floats
    """From the fitted point."""
    sigmas: float
    """How far the charge and those inputs are out together, in rms of their ranges."""


def charge_alone(
    model: LatentModel, prior: Prior, point: Floats, covariance: Floats
) -> ChargeAlone | None:
    """None if the charge is measured, or if nothing that was seen depends on it."""
    at = _charge_input(model)
    if at is None or covariance[at, at] < _UNMEASURED or model.inputs.names[at] in prior.readbacks:
        return None
    # Along this line more charge is made up for by the other inputs, and the fit stays as good.
    trade = covariance[at] / covariance[at, at]
    others = float(trade @ trade) - 1
    if others < _LEAST_TRADE**2:
        return None
    more = (point[at] - float(trade @ point)) / others
    return ChargeAlone(more * trade, (point[at] + more) / math.sqrt(1 + 1 / others))


@lru_cache(maxsize=4)
def _charge_input(model: LatentModel) -> int | None:
    if not model.inputs.exact:
        return None
    row = model.columns.rows_of([f"{model.beamline.place_names[0]}:charge"])
    slopes = np.abs(model.readout(row).linearise(model.inputs.origin)[1] @ model.inputs.to_latent)
    return int(slopes.argmax()) if slopes.max() > _LEAST_SPREAD else None
