"""One closed orbit of Elettra 2.0 at its BPMs, for new kicks each time."""

import numpy as np

from beamhelm.physics.ring.lattice import load_ring
from beamhelm.physics.ring.plant import draw_plant
from benchmarks.harness import compare


def run(quick):
    ring = load_ring()
    # No errors, so that pyAT can be given the plain lattice; the kicks make a 0.8 mm orbit.
    plant = draw_plant(ring, 0, scale=0.0)
    gains, lattice = plant.instruments, ring.lattice.deepcopy()
    cases = list(np.random.default_rng(5).normal(0, 30e-6, (5 if quick else 40, 48)))

    def ours(kicks):
        reading = plant.closed_orbit(kicks / gains.corrector_gain)
        return (reading - gains.bpm_offset_m) / gains.bpm_gain

    def theirs(kicks):
        for index, pair in zip(
            ring.correctors.places.indices[:24], kicks.reshape(2, -1).T, strict=True
        ):
            lattice[index].KickAngle = pair
        return lattice.find_sync_orbit(0.0, ring.bpms.places.indices[:168])[1][:, [0, 2]].T.ravel()

    yield compare(
        "One closed orbit",
        "pyAT's `find_sync_orbit`",
        *(ours, theirs, cases),
        lambda one, other: np.abs(one - other).max() < 0.2e-6,
        target=3,
    )
