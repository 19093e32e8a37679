"""Particle files in openPMD, written by another code."""

import h5py
import numpy as np
from beamphysics import ParticleGroup
from scipy.constants import speed_of_light


def write_bunch(path, length_m=1e-3, snapshot=False, **changes):
    """The head has more energy. A snapshot is taken at one time, as space-charge codes do."""
    x, px, y, py, z = np.random.default_rng(0).standard_normal((5, 500))
    data = {"x": 1e-4 * x, "px": 1e3 * px, "y": 1e-4 * y, "py": 1e3 * py, "pz": 1e8 + 1e5 * z}
    data |= (
        {"z": length_m * z, "t": 0.0}
        if snapshot
        else {"z": 0.0, "t": -length_m * z / speed_of_light}
    )
    data |= {"status": 1, "weight": 1e-13, "species": "electron"} | changes
    with h5py.File(path, "w") as file:
        ParticleGroup(data=data).write(file)
    return path
