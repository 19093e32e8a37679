"""One least-squares step on Elettra 2.0, with a new orbit each time.

With limits in the way the peer is a bounded solver. With none, it is a stored pseudo-inverse and a
check of the limits, which is all that anyone would do.
"""

import numpy as np
from scipy.optimize import lsq_linear

from beamhelm.core.snapshot import Readings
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
    inverse = -np.linalg.pinv(ring.response)
    flat, still = np.zeros(len(ring.response)), np.zeros(len(inverse))

    # BVLS is the faster of its two methods here. Its tolerances are absolute, hence µrad.
    def bounded(orbit):
        return 1e-6 * lsq_linear(ring.response, -1e6 * orbit, (-70, 70), "bvls").x

    def stored(orbit):
        step = inverse @ orbit
        return step if np.abs(step).max() < 1e-2 else None

    for situation, limit_rad, peer, theirs in (
        ("70 µrad limits", 70e-6, "SciPy's `lsq_linear`", bounded),
        ("no limit reached", 1e-2, "a stored pseudo-inverse", stored),
    ):
        most = still + limit_rad
        readings = Readings(0.0, flat, flat, flat, flat + 1, still, -most, most, most)
        yield compare(
            f"One least-squares step, 336 × 48, {situation}",
            peer,
            lambda orbit, readings=readings: controller.full_step(readings, orbit),
            *(theirs, orbits),
            lambda one, other: np.abs(one - other).max() < 1e-9,
        )
