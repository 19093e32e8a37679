"""A ring: a lattice with its BPMs and correctors chosen, and its nominal optics."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self

import at
import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.units import is_frequency
from beamhelm.core.wiring import Wiring
from beamhelm.physics.ring import elettra
from beamhelm.physics.ring.devices import Devices, choose_bpms, choose_correctors
from beamhelm.physics.ring.files import LatticeSource, read_lattice
from beamhelm.physics.ring.optics import Optics
from beamhelm.physics.ring.tracker import RingTracker


@dataclass(frozen=True, eq=False)
class Ring:
    name: str
    lattice: at.Lattice
    """The whole ring, without radiation or acceleration."""
    bpms: Devices
    correctors: Devices
    source: LatticeSource

    def __reduce__(self) -> tuple[Any, ...]:
        # The tracker shares memory with pyAT, so each process builds its own.
        return Ring, (self.name, self.lattice, self.bpms, self.correctors, self.source)

    def of_table(self, wiring: Wiring) -> Self:
        """The same ring with a device table's BPMs and correctors, under the table's names."""
        magnets = [one for one in wiring.actuators if not is_frequency(one.unit)]
        bpms, correctors = self.bpms.of_table(wiring.sensors), self.correctors.of_table(magnets)
        return replace(self, bpms=bpms, correctors=correctors)

    @cached_property
    def tracker(self) -> RingTracker:
        return RingTracker(self.lattice, self.bpms.places, self.correctors.places)

    @cached_property
    def optics(self) -> Optics:
        """The linear optics around the closed orbit of the ring without errors."""
        optics = self.tracker.nominal
        if optics is None or not optics.stable:
            raise BeamhelmError(f"{self.name}: this lattice has no stable closed orbit")
        return optics

    @property
    def response(self) -> Floats:
        """BPMs by correctors, in m/rad, at a fixed RF frequency."""
        return self.optics.response

    @cached_property
    def tunes(self) -> Floats:
        """Horizontal and vertical, with their integer parts."""
        with warnings.catch_warnings(action="ignore", category=at.AtWarning):
            return np.array(self.lattice.get_tune(get_integer=True)[:2])

    @cached_property
    def rf_frequency_hz(self) -> float | None:
        """The main cavities' frequency; None if the lattice has none."""
        found = [element.Frequency for element in self.lattice if isinstance(element, at.RFCavity)]
        return min((float(frequency) for frequency in found if frequency > 0), default=None)

    @cached_property
    def rf_response(self) -> Floats | None:
        """The orbit's response to the RF frequency, in m/Hz; None if the lattice has no cavity."""
        if self.rf_frequency_hz is None:
            return None
        return self.optics.path_response * -float(self.lattice.circumference) / self.rf_frequency_hz

    @property
    def bpm_names(self) -> tuple[str, ...]:
        return self.bpms.names

    @property
    def corrector_names(self) -> tuple[str, ...]:
        return self.correctors.names

    @property
    def bpm_s_m(self) -> Floats:
        return np.asarray(self.lattice.get_s_pos(at.All)[self.bpms.places.indices])


def load_ring(
    lattice: Path | None = None,
    bpms: str | None = None,
    correctors: str | None = None,
    *,
    correctors_x: str | None = None,
    correctors_y: str | None = None,
    use: str | None = None,
    strengths: Sequence[Path] = (),
) -> Ring:
    """A lattice file, or Elettra 2.0. The arguments are the keys of an orbit loop's `ring`."""
    planes = (correctors_x, correctors_y)
    if lattice is not None:
        return _ring(*read_lattice(lattice, use, strengths), bpms, correctors, planes)
    if use or strengths:
        raise BeamhelmError("--use and --strengths need a --lattice")
    if not correctors:
        planes = (correctors_x or elettra.CORRECTORS, correctors_y or elettra.CORRECTORS)
    return _elettra(bpms or elettra.BPMS, correctors, planes)


@cache
def _elettra(bpms: str, correctors: str | None, planes: tuple[str | None, ...]) -> Ring:
    return _ring(elettra.elettra_lattice(), LatticeSource(), bpms, correctors, planes)


def _ring(
    lattice: at.Lattice,
    source: LatticeSource,
    bpms: str | None,
    correctors: str | None,
    planes: Sequence[str | None],
) -> Ring:
    monitors, magnets = choose_bpms(lattice, bpms), choose_correctors(lattice, correctors, planes)
    if blind := set(magnets.planes) - set(monitors.planes):
        raise BeamhelmError(f"{lattice.name}: plane {blind.pop()} has correctors but no BPM")
    ring = Ring(lattice.name, lattice, monitors, magnets, source)
    _ = ring.optics  # An unstable lattice is refused here, before anything is built on it.
    return ring
