"""Reads openPMD particle files."""

from pathlib import Path

import h5py
import numpy as np
from beamphysics import ParticleGroup, particle_paths
from scipy.constants import speed_of_light

from beamhelm.core.beam import Cloud
from beamhelm.core.errors import BeamhelmError

MAX_PARTICLES = 20_000_000
MIN_PARTICLES = 10


def read_particles(path: Path) -> Cloud:
    """The living particles as they cross one plane, with z centred on zero."""
    try:
        group = _read_group(path)
    except FileNotFoundError as error:
        raise BeamhelmError(f"{path}: no such file") from error
    except (OSError, LookupError, AttributeError, TypeError, ValueError) as error:
        raise BeamhelmError(f"{path} is not an openPMD particle file: {error}") from error
    if len(group) < MIN_PARTICLES:
        raise BeamhelmError(f"{path} has only {len(group)} living particles with any charge")
    if group.species not in ("electron", "positron"):
        raise BeamhelmError(f"{path} holds {group.species!r}, not electrons or positrons")
    numbers = [group[key] for key in ("x", "px", "y", "py", "z", "pz", "t", "weight")]
    if not all(np.isfinite(column).all() for column in numbers) or (group.pz <= 0).any():
        raise BeamhelmError(f"{path}: a living particle is not finite, or does not move forwards")
    if not group.in_z_coordinates:
        group.drift_to_z()
    z_m = -speed_of_light * group.avg("beta_z") * (group.t - group.avg("t"))
    coordinates = np.stack([group.x, group.xp, group.y, group.yp, z_m, group.energy])
    return Cloud(coordinates, 0.0, float(group.charge), group.weight / group.charge)


def _read_group(path: Path) -> ParticleGroup:
    with h5py.File(path, "r", locking=False) as file:
        beams = [
            species
            for step in (file[name] for name in particle_paths(file))
            for species in ([step] if "position" in step else step.values())
        ]
        if len(beams) != 1:
            raise BeamhelmError(f"{path} holds {len(beams)} beams; give each a file of its own")
        if np.max(beams[0].attrs["numParticles"]) > MAX_PARTICLES:
            raise BeamhelmError(f"{path} holds more than {MAX_PARTICLES} particles")
        group = ParticleGroup.from_hdf5(file)
    # Some codes sign the weights with the charge.
    group.weight = np.abs(group.weight)
    return group[(group.status == 1) & (group.weight != 0)]
