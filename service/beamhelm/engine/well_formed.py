"""Calls a policy, which may be a site's own code, and checks the form of what it gives."""

from collections.abc import Callable, Mapping

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.errors import RefusedError
from beamhelm.core.proposal import Estimate, Proposal, Quantity
from beamhelm.core.snapshot import Readings


class PolicyError(RefusedError):
    """A policy raised an error, or gave something that is no proposal."""


def well_formed(propose: Callable[[Readings], Proposal], readings: Readings) -> Proposal:
    """A proposal that the guard, the recorder and the status can all take."""
    try:
        proposal = propose(readings)
        if not isinstance(proposal, Proposal):
            raise TypeError(f"it gave a {type(proposal).__name__}, not a Proposal")
        if proposal.estimate is not None:
            _check_estimate(proposal.estimate)
        return Proposal(
            setpoints=_vector("setpoints", proposal.setpoints, len(readings.setpoints)),
            predicted=_vector("predicted readings", proposal.predicted, len(readings.sensors)),
            estimate=proposal.estimate,
            actor=str(proposal.actor),
            why=str(proposal.why),
            rejected={str(name): str(why) for name, why in proposal.rejected.items()},
            counts={str(name): int(count) for name, count in proposal.counts.items()},
            warnings=[str(warning) for warning in proposal.warnings],
            progress=None if proposal.progress is None else float(proposal.progress),
            summaries=proposal.summaries,
        )
    except RefusedError:
        raise
    except Exception as error:
        raise PolicyError(f"the controller failed: {error!r}") from error


def _vector(name: str, values: object, count: int) -> Floats | None:
    if values is None:
        return None
    # A copy, since a policy may go on to change its own array.
    vector = np.asarray(values).astype(float, casting="same_kind")
    if vector.shape != (count,):
        raise PolicyError(f"the controller proposed {name} of shape {vector.shape}, not {count}")
    return vector


def _check_estimate(estimate: Estimate) -> None:
    quantities = estimate.quantities
    if not isinstance(quantities, Mapping) or not all(
        issubclass(kind, Quantity) for kind in set(map(type, quantities.values()))
    ):
        raise TypeError("an estimate's quantities must be a mapping of Quantity")
    if not isinstance(estimate.alarm, str):
        raise TypeError("an estimate's alarm must be text")
    float(estimate.stamp_s)
    # Flattening checks the numbers. The recorder and the status use the result.
    _ = estimate.flat
