"""The step inside the limits that is nearest to a wanted one."""

import daqp
import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.solvers.inverse import Factors


class BoundedSolver:
    """Keeps its last quadratic programme, so that a loop which rests on limits starts warm."""

    def __init__(self) -> None:
        self._made_for: tuple[Factors, bytes] | None = None

    def nearest(
        self, factors: Factors, costs: Floats, wanted: Floats, least: Floats, most: Floats
    ) -> Floats:
        """`costs` weigh each mode's squared distance from `wanted`. NaN if the solver fails."""
        if self._made_for != (factors, costs.tobytes()):
            self._set_up(factors, costs)
        free = factors.free
        best = wanted[free] / factors.scales
        # daqp's tolerances are absolute, so give it numbers near one.
        size = np.abs(best).max()
        unit = factors.scales * size
        self._programme.update(
            f=self._hessian @ (best / -size), bupper=most[free] / unit, blower=least[free] / unit
        )
        solution, _, status, info = self._programme.solve()
        if status < 1:
            self._made_for = None
            return np.full_like(wanted, np.nan)
        step = np.zeros_like(wanted)
        # Whatever rests on a limit goes exactly there, not to within rounding.
        step[free] = np.where(info["lam"], np.copysign(np.inf, info["lam"]), solution * unit)
        return np.minimum(np.maximum(step, least), most)

    def _set_up(self, factors: Factors, costs: Floats) -> None:
        count = len(costs)
        self._hessian: Floats = (factors.vectors * costs) @ factors.vectors.T
        self._programme = daqp.Model()
        self._programme.setup(
            self._hessian, np.zeros(count), np.empty((0, count)), np.ones(count), -np.ones(count)
        )
        self._programme.settings = {"primal_tol": 1e-10, "eps_prox": 0}
        self._made_for = factors, costs.tobytes()
