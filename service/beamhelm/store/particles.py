"""Reads other codes' particle files, and writes openPMD."""

import io
import warnings
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from beamphysics import ParticleGroup, particle_paths
from beamphysics.interfaces import astra, elegant, genesis, lucretia
from scipy.constants import speed_of_light

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import ELECTRON_EV, Cloud
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.files import check_file
from beamhelm.store.atomic import write_atomically
from beamhelm.store.sdds import read_sdds

MAX_PARTICLES = 20_000_000
MIN_PARTICLES = 10
MAX_BYTES = 2**32


def read_particles(path: Path) -> Cloud:
    """The living particles as they cross one plane, with z centred on zero."""
    try:
        group = _read_group(path)
    except (OSError, LookupError, AttributeError, TypeError, ValueError, AssertionError) as error:
        raise BeamhelmError(
            f"{path} is not an openPMD, ELEGANT, ASTRA, OPAL, Genesis 4 or Lucretia particle file: "
            f"{error!s:.200}"
        ) from error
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
    ids = group.data.get("id")
    return Cloud(coordinates, 0.0, float(group.charge), group.weight / group.charge, ids=ids)


def write_particles(path: Path, cloud: Cloud) -> None:
    """As openPMD electrons that cross one plane; the head arrives first."""
    x, x_angle, y, y_angle, z_m, energy = cloud.coordinates.astype(np.float64)
    energy_ev = energy + cloud.energy_ev
    momentum = np.sqrt(energy_ev**2 - ELECTRON_EV**2)
    time_s = -z_m / (speed_of_light * np.mean(momentum / energy_ev))
    data = _crossing(x, x_angle, y, y_angle, time_s, momentum, cloud.charge_c)
    image = io.BytesIO()
    with h5py.File(image, "w") as file:
        file.attrs.update(_OPENPMD)
        ParticleGroup(data=data).write(file.create_group("particles"))
    write_atomically(path, image.getvalue())


_OPENPMD = {
    key: np.bytes_(value)
    for key, value in (
        ("openPMD", "2.0.0"),
        ("openPMDextension", "BeamPhysics;SpeciesType"),
        ("dataType", "openPMD"),
        ("basePath", "/"),
        ("particlesPath", "particles"),
    )
}


def _read_group(path: Path) -> ParticleGroup:
    check_file(path, MAX_BYTES)
    with path.open("rb") as raw:
        start = raw.read(6)
    if start.startswith(b"SDDS"):
        group = ParticleGroup(data=_from_elegant(path))
    elif start == b"MATLAB":
        group = ParticleGroup(data=lucretia.lucretia_to_data(str(path)))
    elif h5py.is_hdf5(path):
        with h5py.File(path, "r", locking=False) as file:
            group = _from_hdf5(path, file)
    else:
        with warnings.catch_warnings(action="ignore"):  # NumPy warns of an empty file
            data = astra.parse_astra_phase_file(path)
        # ASTRA keeps a beam that crosses one plane in its clock column.
        group = ParticleGroup(data=data if np.ptp(data["z"]) else data | {"t": data["t_clock"]})
    # Some codes sign the weights with the charge.
    group.weight = np.abs(group.weight)
    living = (group.status == 1) & (group.weight != 0)
    # Selecting takes about as long as reading the file.
    return group if living.all() else group[living]


def _from_hdf5(path: Path, file: h5py.File) -> ParticleGroup:
    if "page1" in file:
        _only_one(path, [name for name in file if name.startswith("page")])
        _check_count(path, len(file["page1/columns/x"]))
        return ParticleGroup(data=elegant.elegant_h5_to_data(file))
    if "slicecount" in file:
        slices = (one for one in file.values() if isinstance(one, h5py.Group) and "x" in one)
        _check_count(path, sum(len(one["x"]) for one in slices))
        return ParticleGroup(data=genesis.genesis4_par_to_data(file))
    if steps := [file[name] for name in file if name.startswith("Step#")]:
        return ParticleGroup(data=_from_opal(path, _only_one(path, steps)))
    beams = [
        species
        for step in (file[name] for name in particle_paths(file))
        for species in ([step] if "position" in step else step.values())
    ]
    _check_count(path, np.max(_only_one(path, beams).attrs["numParticles"]))
    return ParticleGroup.from_hdf5(file)


def _check_count(path: Path, count: int) -> None:
    """HDF5 compresses, so the file's size is no limit."""
    if count > MAX_PARTICLES:
        raise BeamhelmError(f"{path} holds more than {MAX_PARTICLES} particles")


def _from_opal(path: Path, step: h5py.Group) -> dict[str, Any]:
    """A phase-space dump of OPAL-t, whose coordinates are relative to the reference particle.

    beamphysics adds that particle's place on the floor, which after a bend is metres off the
    axis. It also drops the IDs and the weights.
    """
    if step.attrs.get("OPAL_flavour") not in (b"opal-t", "opal-t"):
        raise BeamhelmError(f"{path} is not a phase-space dump of OPAL-t; a monitor's is not read")
    _check_count(path, len(step["x"]))
    mass_ev = 1e9 * step.attrs["MASS"][0]
    if abs(mass_ev / ELECTRON_EV - 1) > 1e-3:
        raise BeamhelmError(f"{path} holds particles of {mass_ev:g} eV, not electrons or positrons")
    data = {key: step[key][:] for key in ("x", "y", "z", "id")}
    data |= {key: ELECTRON_EV * step[key][:] for key in ("px", "py", "pz")}
    return data | {"t": 0.0, "status": 1, "species": "electron", "weight": step["q"][:]}


def _from_elegant(path: Path) -> dict[str, Any]:
    """beamphysics reads these only through an SDDS program, and drops their IDs and charge."""
    page = _only_one(path, read_sdds(path))
    charge_c = abs(float(page.parameters.get("Charge", 0.0)))
    if not charge_c:
        raise BeamhelmError(f"{path} has no charge; put a CHARGE element in ELEGANT's beamline")
    x, x_angle, y, y_angle, time_s, momentum = (
        np.asarray(page.columns[name], np.float64) for name in ("x", "xp", "y", "yp", "t", "p")
    )
    data = _crossing(x, x_angle, y, y_angle, time_s, momentum * ELECTRON_EV, charge_c)
    return data | ({"id": page.columns["particleID"]} if "particleID" in page.columns else {})


def _crossing(
    x: Floats, x_angle: Floats, y: Floats, y_angle: Floats, t: Floats, p: Floats, charge_c: float
) -> dict[str, Any]:
    """The keys of a `ParticleGroup`, for equal electrons at one plane. `p` is in eV/c."""
    pz = p / np.sqrt(1 + x_angle**2 + y_angle**2)
    moving = {"x": x, "px": x_angle * pz, "y": y, "py": y_angle * pz, "z": 0.0, "pz": pz, "t": t}
    return moving | {"status": 1, "species": "electron", "weight": charge_c / max(len(x), 1)}


def _only_one(path: Path, beams: list[Any]) -> Any:
    if len(beams) != 1:
        raise BeamhelmError(f"{path} holds {len(beams)} beams; give each a file of its own")
    return beams[0]
