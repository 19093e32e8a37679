"""The paper's system model as the simulator's ring, in NumPy."""

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.loops.orbit.learned.folded import FoldedConvolutions
from beamhelm.loops.orbit.learned.model import OrbitModel

_LAYER_NORM_EPS = 1e-5


class LearnedRing:
    """One machine, known to the system model by its uncorrected orbit. It never loses the beam."""

    def __init__(self, model: OrbitModel, seed: int) -> None:
        state = self._state = model.weights("system")
        self._response = model.response
        self._uncorrected = model.machines[seed % len(model.machines)]
        bpms, correctors = model.response.shape
        orbit = FoldedConvolutions(state, "bpm_branch", "bpms", bpms)
        self._kicks = FoldedConvolutions(state, "kick_branch", "kicks", correctors)
        from_orbit, from_kicks = np.split(state["fusion.0.weight"], [len(orbit.order)], axis=1)
        self._weight = from_kicks[:, self._kicks.order]
        self._bias = from_orbit[:, orbit.order] @ orbit(self._uncorrected) + state["fusion.0.bias"]

    def respond(self, settings: Floats) -> Floats:
        state, fused = self._state, self._weight @ self._kicks(settings) + self._bias
        normalised = (fused - fused.mean()) / np.sqrt(fused.var() + _LAYER_NORM_EPS)
        hidden = np.maximum(state["fusion.1.weight"] * normalised + state["fusion.1.bias"], 0)
        residual = state["fusion.3.weight"] @ hidden + state["fusion.3.bias"]
        linear = self._uncorrected + self._response @ settings
        return np.asarray(linear + state["residual_m"] * residual, dtype=float)
