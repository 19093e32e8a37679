"""A particle file as a linac's source.

The particles are split into their moments and what is left when those are taken out. Inputs then
vary the moments, as they do for a Gaussian source, and the beam keeps the file's own shape.
"""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from beamhelm.core.arrays import Floats, mean_and_spread
from beamhelm.core.beam import ELECTRON_EV, E, X, Y, Z, momentum_ev
from beamhelm.core.errors import BeamhelmError
from beamhelm.physics.linac.bunches import BUNCH_NAMES, in_main_bunch


@dataclass(frozen=True)
class FileSource:
    keys: dict[str, Any]
    """Its moments, as the keys of a `Source`."""
    bunches: list[tuple[Floats, Floats]]
    """Each one's standardised z, E, x, x′, y and y′ [coordinate, particle], and their weights."""


@lru_cache(maxsize=2)
def read_source(path: Path) -> FileSource:
    # The readers are an extra, which a Gaussian source does without.
    from beamhelm.store.particles import read_particles

    cloud = read_particles(path)
    weights = cloud.weights
    assert weights is not None
    coordinates, standard = cloud.coordinates, np.empty_like(cloud.coordinates)
    z, energy_ev = coordinates[Z], float(weights @ coordinates[E])
    keys: dict[str, Any] = {"charge_c": cloud.charge_c, "energy_ev": energy_ev}

    def standardise(values: Floats, shares: Floats) -> tuple[float, float, Floats]:
        mean, rms = mean_and_spread(values, shares)
        if not rms > 0:
            raise BeamhelmError(f"{path}: the beam has no size in one of its six coordinates")
        return mean, rms, (values - mean) / rms

    _, length_m, along = standardise(z, weights)
    powers = np.polynomial.polynomial.polyfit(along, coordinates[E], 2, w=np.sqrt(weights))
    correlated = np.polynomial.polynomial.polyval(along, powers)
    _, keys["energy_spread_ev"], standard[1] = standardise(coordinates[E] - correlated, weights)
    keys["energy_error_ev"] = float(powers[0] - energy_ev)
    keys["chirp_per_m"] = float(powers[1] / length_m / energy_ev)
    keys["curvature_per_m2"] = float(powers[2] / length_m**2 / energy_ev)
    for plane, row in (("x", X), ("y", Y)):
        offset_m, size_m, position = standardise(coordinates[row], weights)
        focusing = float(weights @ (position * coordinates[row + 1]))
        _, divergence, angle = standardise(coordinates[row + 1] - focusing * position, weights)
        standard[row + 2], standard[row + 3] = position, angle
        keys |= {f"{plane}_offset_m": offset_m, f"{plane}_size_m": size_m}
        keys[f"{plane}_alpha"] = -focusing / divergence
        keys[f"{plane}_emittance_m"] = size_m * divergence * momentum_ev(energy_ev) / ELECTRON_EV
    main = in_main_bunch(z, weights)
    groups = {"bunch": main} if main.all() else dict(zip(BUNCH_NAMES, (main, ~main), strict=True))
    keys["bunches"], bunches = [], []
    for name, members in groups.items():
        z_m, length_m, standard[0, members] = standardise(z[members], weights[members])
        share = float(weights[members].sum())
        keys["bunches"].append({"name": name, "length_m": length_m, "z_m": z_m, "share": share})
        bunches.append((standard[:, members], weights[members] / share))
    return FileSource(keys, bunches)
