"""A controller that proposes beside the active one, and is never written."""

from dataclasses import replace

import numpy as np

from beamhelm.core.arrays import Floats, rms
from beamhelm.core.proposal import Proposal
from beamhelm.core.protocols import Policy
from beamhelm.core.snapshot import Readings
from beamhelm.core.status import Comparison
from beamhelm.core.tick import Tick


class Candidate:
    def __init__(self, name: str, policy: Policy) -> None:
        self._policy = policy
        self.comparison = Comparison(
            controller=name,
            ticks=0,
            step_difference=None,
            predicted_rms_m=None,
            active_predicted_rms_m=None,
        )

    def compare(self, tick: Tick) -> None:
        readings, active = tick.readings, tick.proposal
        if readings is None or active is None or tick.procedure:
            return
        ours = self._policy.propose(replace(readings, writing=False))
        update: dict[str, object] = {"ticks": self.comparison.ticks + 1}
        one, other = _vector(ours), _vector(active)
        if one is not None and other is not None and one.shape == other.shape:
            update["step_difference"] = _finite_rms(one - other)
            update["predicted_rms_m"] = _predicted_rms_m(ours, readings)
            update["active_predicted_rms_m"] = _predicted_rms_m(active, readings)
        self.comparison = self.comparison.model_copy(update=update)


def _vector(proposal: Proposal) -> Floats | None:
    """What is compared: an estimate's first quantity, which is its state, or the setpoints."""
    if proposal.estimate and proposal.estimate.quantities:
        return np.atleast_1d(next(iter(proposal.estimate.quantities.values())).value)
    return proposal.setpoints


def _predicted_rms_m(proposal: Proposal, readings: Readings) -> float | None:
    if proposal.predicted is None:
        return None
    return _finite_rms((proposal.predicted - readings.target)[readings.weights > 0])


def _finite_rms(values: Floats) -> float | None:
    finite = values[np.isfinite(values)]
    return rms(finite) if finite.size else None
