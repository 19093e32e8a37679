"""One bounded least-squares step on Elettra 2.0, with a new orbit each time."""

import numpy as np
from scipy.optimize import lsq_linear

from beamhelm.loops.orbit.config import SolverConfig
from beamhelm.loops.orbit.least_squares import LeastSquares
from beamhelm.physics.ring.lattice import load_ring
from beamhelm.physics.ring.plant import draw_plant
from beamhelm.studies.site import ring_wiring
from benchmarks.harness import compare


def run(quick):
    ring = load_ring()
    orbits = [draw_plant(ring, (7, index)).orbit for index in range(5 if quick else 50)]
    controller = LeastSquares(ring.response, ring_wiring(ring), SolverConfig())
    weights, count = np.ones(len(ring.response)), ring.response.shape[1]
    for situation, limit_rad in (("70 µrad limits", 70e-6), ("no limit reached", 1e-2)):
        most = np.full(count, limit_rad)

        def ours(orbit, most=most, least=-most):
            return controller.full_step(orbit, weights, least, most)

        # BVLS is the faster of its two methods here. Its tolerances are absolute, hence µrad.
        def theirs(orbit, bound=1e6 * limit_rad):
            return 1e-6 * lsq_linear(ring.response, -1e6 * orbit, (-bound, bound), "bvls").x

        yield compare(
            f"One bounded least-squares step, 336 × 48, {situation}",
            "SciPy's `lsq_linear`",
            *(ours, theirs, orbits),
            lambda one, other: np.abs(one - other).max() < 1e-9,
            target=10,
        )
