"""Which of an estimate's quantities may be written to the machine's PVs."""

import math
from collections.abc import Iterable

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.proposal import Estimate, instrument_of
from beamhelm.engine.guard.stop import Stop


def writable_outputs(keys: Iterable[str], estimate: Estimate | None) -> dict[str, Floats] | Stop:
    if estimate is None:
        return {}
    outputs = {}
    for key in keys:
        # The machine's PVs cannot carry our alarm, so they get only the size of the misfit.
        withheld = estimate.stale or (bool(estimate.alarm) and key != "residual")
        if instrument := estimate.instruments.get(instrument_of(key)):
            withheld = bool(instrument.problem)
        quantity = estimate.quantities.get(key)
        if quantity and not withheld and quantity.label != "withheld":
            outputs[key] = np.atleast_1d(np.asarray(quantity.value, dtype=float))
            if not math.isfinite(outputs[key].sum()):
                return Stop("tripped", f"the estimate's {key} is not finite")
    return outputs
