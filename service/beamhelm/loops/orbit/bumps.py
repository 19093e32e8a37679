"""Local bumps, as changes of the target orbit that the correctors can really make."""

from collections.abc import Mapping

import numpy as np

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.errors import RefusedError
from beamhelm.core.wiring import Wiring
from beamhelm.loops.orbit.rf import rf_mask
from beamhelm.solvers.inverse import strong_basis

ROUNDS = 25
MAX_OVERSHOOT = 20.0
"""A bump may stand this many times higher elsewhere than where it was asked for."""


def local_bump(
    response: Floats, wiring: Wiring, offsets_m: Mapping[str, float], in_use: Mask
) -> Floats:
    """The change at every BPM of the most local orbit that the correctors `in_use` can make."""
    places = {one.name: at for at, one in enumerate(wiring.sensors)}
    if unknown := [name for name in offsets_m if name not in places]:
        raise RefusedError(f"there is no BPM named {unknown[0]}")
    rows, offsets = [places[name] for name in offsets_m], np.array(list(offsets_m.values()))
    if not offsets.any():
        return np.zeros(len(places))
    planes = {wiring.sensors[row].plane for row in rows}
    free = in_use & ~rf_mask(wiring) & [one.plane in planes for one in wiring.actuators]
    if lacking := planes - {wiring.actuators[at].plane for at in np.flatnonzero(free)}:
        raise RefusedError(f"no corrector is in use in {min(lacking)}")
    basis = strong_basis(response[:, free])
    size = np.abs(offsets).max()
    bump = _sparsest(basis, rows, offsets / size)
    if np.abs(bump[rows] - offsets / size).max() > 0.01 or np.abs(bump).max() > MAX_OVERSHOOT:
        raise RefusedError(
            f"the correctors cannot give {', '.join(offsets_m)} these offsets with a local bump"
        )
    return bump * float(size)


def _sparsest(basis: Floats, rows: list[int], offsets: Floats) -> Floats:
    """Least absolute orbit, by reweighting. Least squares would leak round the ring."""
    costs = np.ones(len(basis))
    for round_ in range(ROUNDS):
        spread = np.linalg.solve(basis.T @ (basis * costs[:, None]), basis[rows].T)
        bump: Floats = basis @ (spread @ np.linalg.lstsq(basis[rows] @ spread, offsets)[0])
        costs = 1 / (np.abs(bump) + 0.1 * 0.6**round_)
    return bump
