"""Closed orbits on pyAT's integrators, with the lattice kept in C from one turn to the next.

pyAT keeps pointers to its elements' arrays. Here each is a row of one table, so a new machine or
new kicks cost a few NumPy assignments, and no element is rebuilt or read again.
"""

import threading
from itertools import count

import at
import numpy as np
from at.tracking.atpass import atpass

from beamhelm.core.arrays import Floats, Ints
from beamhelm.physics.ring.errors import MagnetErrors, draw_magnet_errors
from beamhelm.physics.ring.optics import Optics

# The last Newton step is applied linearly, which leaves about a hundredth of this.
_TOLERANCE_M = 2e-7
_MAX_TURNS = 25
_PROBE_M = 1e-9

# pyAT keeps one lattice for the whole process.
_KEPT_LATTICE = threading.RLock()
_signatures = count(1)


class Tracker:
    """A working copy of a lattice that takes on any machine's errors and kicks."""

    def __init__(self, lattice: at.Lattice, bpms: Ints, correctors: Ints) -> None:
        self._signature = float(next(_signatures))
        self._line = [at.Marker("SIGNATURE", T1=[0, 0, 0, 0, 0, self._signature])]
        self._kicks = np.zeros((len(correctors), 2))
        kickers = dict(zip(correctors.tolist(), self._kicks, strict=True))
        entrances, middles = [], []
        magnets: list[list[at.Element]] = [[]]
        for index, element in enumerate(lattice):
            entrances.append(len(self._line))
            parts = _halves(element) if index in kickers else [element.copy()]
            self._line.append(parts[0])
            if index in kickers:
                middles.append(len(self._line))
                self._line += [at.Corrector("KICK", 0.0, [0, 0]), *parts[1:]]
                vars(self._line[middles[-1]])["KickAngle"] = kickers[index]
            if isinstance(element, at.ThinMultipole):
                magnets[-1] += parts
            elif element.Length:
                magnets.append([])
        self.magnets = _MagnetTable([magnet for magnet in magnets if magnet])
        sextupoles = np.array([i for i, element in enumerate(lattice) if _sextupole(element)], int)
        ends = np.array([*entrances, len(self._line)])
        observed = [ends[bpms], np.array(middles), ends[sextupoles], ends[sextupoles + 1]]
        self._refpts = np.unique(np.concatenate([[1], *observed, ends[-1:]])).astype(np.uint32)
        self.bpms, self.correctors, *faces = (np.searchsorted(self._refpts, i) for i in observed)
        self.sextupole_faces = np.array(faces)
        """The observation points at each sextupole's entrance, and at its exit."""
        self.sextupole_strengths = np.array([_sextupole(lattice[i]) for i in sextupoles])
        """Integrated, in 1/m²: each kicks by `-strength * (x² - y²)` and `strength * 2xy`."""
        self._sextupole_lengths_m = np.array([lattice[i].Length for i in sextupoles])

    def sextupole_orbit(self, points: Floats) -> Floats:
        """The orbit averaged along each sextupole. Its bend inside adds up around the ring."""
        enters, leaves = points[self.sextupole_faces]
        sag = (leaves - enters)[:, 1::2] * self._sextupole_lengths_m[:, None] / 12
        return np.ravel(((enters + leaves)[:, ::2] / 2 - sag).T)

    def nominal_optics(self) -> Optics | None:
        """By Newton's method from the axis, for want of any optics to start from."""
        ideal = draw_magnet_errors(np.random.default_rng(0), self.magnets.dipoles, scale=0.0)
        kicks, start = np.zeros(self._kicks.size), np.zeros(4)
        for _ in range(_MAX_TURNS):
            optics = self.optics(ideal, kicks, start)
            if optics is None or np.linalg.cond(np.eye(4) - optics.maps[-1]) > 1e12:
                break
            step = optics.newton @ (optics.points[-1] - start)
            if np.abs(step).max() < _PROBE_M:
                return optics
            start = start + step
        return None

    def closed_orbit(
        self, errors: MagnetErrors, kicks: Floats, start: Floats, near: Optics
    ) -> Floats | None:
        """The orbit at every observation point, by Broyden's method on one particle's turn."""
        newton = near.newton
        with _KEPT_LATTICE:
            self._set(errors, kicks)
            points = self._turn(start[:, None])[:, :, 0]
            for _ in range(_MAX_TURNS):
                miss = points[-1] - start
                step = newton @ miss
                size = np.abs(step).max()
                if size < _TOLERANCE_M:
                    return np.asarray(points + (near.maps.reshape(-1, 4) @ step).reshape(-1, 4))
                if not np.isfinite(size):
                    break
                start = start + step
                points = self._turn(start[:, None])[:, :, 0]
                expected = newton @ (miss - (points[-1] - start))
                newton = newton + np.outer(step - expected, step @ newton) / (step @ expected)
        return None

    def optics(self, errors: MagnetErrors, kicks: Floats, start: Floats) -> Optics | None:
        """Around the trajectory from `start`; None if that leaves the ring."""
        with _KEPT_LATTICE:
            self._set(errors, kicks)
            tracks = self._turn(start[:, None] + _PROBE_M * np.eye(4, 5))
        if not np.isfinite(tracks[-1]).all():
            return None
        maps = (tracks[:, :, :4] - tracks[:, :, 4:]) / _PROBE_M
        return Optics(tracks[:, :, 4], maps, self.bpms, self.correctors)

    def _set(self, errors: MagnetErrors, kicks: Floats) -> None:
        self.magnets.apply(errors)
        self._kicks[:] = kicks.reshape(2, -1).T

    def _turn(self, starts: Floats) -> Floats:
        """Indexed [point, coordinate, particle]."""
        for reuse in (True, False):
            particles = np.zeros((6, starts.shape[1]), order="F")
            particles[:4] = starts
            tracks = atpass(self._line, particles, 1, refpts=self._refpts, reuse=reuse)
            # If anything else was tracked since our last turn, pyAT has just reused that lattice.
            if tracks[5, 0, 0, 0] == self._signature:
                break
        return np.asarray(tracks[:4, :, :, 0].transpose(2, 0, 1))


class _MagnetTable:
    """Every magnet's field and position. Elements that touch are slices of one magnet."""

    def __init__(self, magnets: list[list[at.Element]]) -> None:
        parts = [part for magnet in magnets for part in magnet]
        self._owner = np.repeat(np.arange(len(magnets)), [len(magnet) for magnet in magnets])
        orders = max([2, *(max(len(part.PolynomA), len(part.PolynomB)) for part in parts)])
        widths = {"PolynomB": orders, "PolynomA": orders, "T1": 6, "T2": 6}
        self._live = {key: np.zeros((len(parts), width)) for key, width in widths.items()}
        for key, table in self._live.items():
            for part, row in zip(parts, table, strict=True):
                given = getattr(part, key, ())
                row[: len(given)] = given
                vars(part)[key] = row
        self._design = {key: table.copy() for key, table in self._live.items()}
        self._curvature = np.array([_curvature(part) for part in parts])
        self._applied: MagnetErrors | None = None
        # A reverse bend is a displaced quadrupole, and is aligned as one.
        self.dipoles = np.bincount(self._owner, self._curvature * self._curvature.sum()) > 0

    def apply(self, errors: MagnetErrors) -> None:
        if errors is self._applied:
            return
        self._applied = errors
        live, design, owner = self._live, self._design, self._owner
        # Rolling an element in pyAT turns the reference orbit with it, and a dipole would then give
        # no vertical kick. So the field is rolled instead, with the bending field in it.
        field = design["PolynomB"] + 1j * design["PolynomA"]
        field[:, 0] += self._curvature
        phase = np.outer(errors.roll_rad[owner], np.arange(1, field.shape[1] + 1))
        field *= (1 + errors.strength[owner, None]) * np.exp(-1j * phase)
        field[:, 0] -= self._curvature
        live["PolynomB"][:], live["PolynomA"][:] = field.real, field.imag
        live["T1"][:, 0:4:2] = design["T1"][:, 0:4:2] - errors.shift_m[owner]
        live["T2"][:, 0:4:2] = design["T2"][:, 0:4:2] + errors.shift_m[owner]


def _halves(element: at.Element) -> list[at.Element]:
    """A coil acts as a thin kick in its magnet's middle, whatever the magnet's integrator."""
    if not (isinstance(element, at.LongElement) and element.Length):
        return [element.copy()]
    halves: list[at.Element] = element.divide([0.5, 0.5])
    if hasattr(element, "NumIntSteps"):
        for half in halves:
            half.NumIntSteps = (element.NumIntSteps + 1) // 2
    return halves


def _curvature(element: at.Element) -> float:
    return float(getattr(element, "BendingAngle", 0.0) / element.Length) if element.Length else 0.0


def _sextupole(element: at.Element) -> float:
    if not isinstance(element, at.ThinMultipole) or element.MaxOrder < 2:
        return 0.0
    return float(element.PolynomB[2] * (element.Length or 1.0))
