"""A ring: a lattice with its BPMs and correctors chosen, and its nominal optics."""

import warnings
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import at
import numpy as np

from beamhelm.core.arrays import Floats, Ints
from beamhelm.core.errors import BeamhelmError
from beamhelm.physics.ring import elettra
from beamhelm.physics.ring.files import read_lattice
from beamhelm.physics.ring.optics import Optics
from beamhelm.physics.ring.tracker import Tracker

_MAGNETS = (at.Corrector, at.ThinMultipole)


@dataclass(frozen=True, eq=False)
class Ring:
    name: str
    lattice: at.Lattice
    """The whole ring as its file has it, without radiation or acceleration."""
    bpm_indices: Ints
    corrector_indices: Ints

    def __reduce__(self) -> tuple[Any, ...]:
        # The tracker shares memory with pyAT, so each process builds its own.
        return Ring, (self.name, self.lattice, self.bpm_indices, self.corrector_indices)

    @cached_property
    def tracker(self) -> Tracker:
        return Tracker(self.lattice, self.bpm_indices, self.corrector_indices)

    @cached_property
    def optics(self) -> Optics:
        """Around the closed orbit of the ring without errors."""
        optics = self.tracker.nominal_optics()
        if optics is None or not optics.stable:
            raise BeamhelmError(f"{self.name}: this lattice has no stable closed orbit")
        return optics

    @property
    def response(self) -> Floats:
        """BPMs by correctors, in m/rad, at fixed momentum."""
        return self.optics.response

    @cached_property
    def tunes(self) -> Floats:
        """Horizontal and vertical, with their integer parts."""
        with warnings.catch_warnings(action="ignore", category=at.AtWarning):
            return np.array(self.lattice.get_tune(get_integer=True)[:2])

    @cached_property
    def dispersion(self) -> Floats:
        """At the BPMs, in m."""
        step = 1e-5
        up, down = (self.lattice.find_orbit4(dp, self.bpm_indices)[1] for dp in (step, -step))
        return np.asarray((up - down)[:, [0, 2]].T.ravel() / (2 * step))

    @cached_property
    def rf_frequency_hz(self) -> float | None:
        """The main cavities'; None if the lattice has none."""
        found = [element.Frequency for element in self.lattice if isinstance(element, at.RFCavity)]
        return min((float(frequency) for frequency in found if frequency > 0), default=None)

    @cached_property
    def rf_response(self) -> Floats | None:
        """At the BPMs, in m/Hz."""
        if self.rf_frequency_hz is None:
            return None
        return -self.dispersion / (float(self.lattice.get_mcf()) * self.rf_frequency_hz)

    @property
    def bpm_names(self) -> tuple[str, ...]:
        return _numbered("BPM", len(self.bpm_indices))

    @property
    def corrector_names(self) -> tuple[str, ...]:
        return _numbered("COR", len(self.corrector_indices))

    @property
    def bpm_elements(self) -> tuple[str, ...]:
        return tuple(self.lattice[index].FamName for index in self.bpm_indices) * 2

    @property
    def corrector_elements(self) -> tuple[str, ...]:
        return tuple(self.lattice[index].FamName for index in self.corrector_indices) * 2

    @property
    def bpm_s_m(self) -> Floats:
        return np.tile(self.lattice.get_s_pos(self.bpm_indices), 2)


def load_ring(
    path: Path | None = None, bpms: str | None = None, correctors: str | None = None
) -> Ring:
    """A lattice file, or Elettra 2.0. Devices are comma-separated globs on the elements' names.

    Without globs, a file's monitors and correctors are all used.
    """
    if path is None:
        return _elettra(bpms or elettra.BPMS, correctors or elettra.CORRECTORS)
    return _choose_devices(path.name, read_lattice(path), bpms, correctors)


@cache
def _elettra(bpms: str, correctors: str) -> Ring:
    lattice = elettra.elettra_lattice()
    return _choose_devices(lattice.name, lattice, bpms, correctors)


def _choose_devices(name: str, cell: at.Lattice, bpms: str | None, correctors: str | None) -> Ring:
    with warnings.catch_warnings(action="ignore", category=at.AtWarning):
        elements = [element.deepcopy() for element in list(cell) * cell.periodicity]
        lattice = at.Lattice(elements, name=name, energy=cell.energy, periodicity=1)
        lattice.disable_6d()
    ring = Ring(
        name,
        lattice,
        _select(lattice, "--bpms", bpms, at.Monitor, (at.Monitor,)),
        _select(lattice, "--correctors", correctors, at.Corrector, _MAGNETS),
    )
    _ = ring.optics  # An unstable lattice is refused here, before anything is built on it.
    return ring


def _select(
    lattice: at.Lattice, option: str, globs: str | None, default: type, fitting: tuple[type, ...]
) -> Ints:
    """The elements that the globs name, in any letter case.

    A glob that matches elements of the fitting kind passes over the rest, so that `S*` means the
    sextupoles and not also a drift named SPACE.
    """
    names = [element.FamName.lower() for element in lattice]
    fit = {index for index, element in enumerate(lattice) if isinstance(element, fitting)}
    families = list(dict.fromkeys(lattice[index].FamName for index in sorted(fit)))
    choices = ", ".join(families[:20]) + (", …" if len(families) > 20 else "")
    hint = f" (it has {choices})" if families else ""
    patterns = [glob.strip() for glob in (globs or "").split(",") if glob.strip()]
    chosen = set() if patterns else {i for i in fit if isinstance(lattice[i], default)}
    for glob in patterns:
        matches = {index for index, name in enumerate(names) if fnmatchcase(name, glob.lower())}
        if not matches:
            raise BeamhelmError(f"{lattice.name}: {option} {glob!r} matches no element{hint}")
        chosen |= matches & fit or matches
    if not chosen:
        kind = default.__name__.lower()
        raise BeamhelmError(f"{lattice.name} marks no {kind}; name them with {option}{hint}")
    return np.array(sorted(chosen))


def _numbered(prefix: str, count: int) -> tuple[str, ...]:
    return tuple(f"{prefix}{number:03}{plane}" for plane in "XY" for number in range(1, count + 1))
