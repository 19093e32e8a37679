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
from beamhelm.physics.ring.optics import PATH, Optics, Places

# The last Newton step is applied linearly, which leaves a small fraction of this.
_TOLERANCE_M = 5e-8
_MAX_TURNS = 25
_PROBE_M = 1e-9
# Nothing depends on the path length so far, so the last particle is the undisplaced one.
_PROBES = _PROBE_M * np.diag([1, 1, 1, 1, 1, 0])

# pyAT keeps one lattice for the whole process.
_KEPT_LATTICE = threading.RLock()
_signatures = count(1)


class RingTracker:
    """A working copy of a lattice that takes on any machine's errors and kicks."""

    def __init__(self, lattice: at.Lattice, bpms: Places, correctors: Places) -> None:
        self._beam = {"energy": lattice.energy, "particle": lattice.particle}
        self._signature = float(next(_signatures))
        # The first two elements add this tracker's number to the path length and remove it again.
        mark = self._signature * np.eye(6)[PATH]
        self._line = [at.Marker("SIGNATURE", T1=mark), at.Marker("SIGNATURE", T1=-mark)]
        self._design_path_m = 0.0
        kickers, rows = np.unique(correctors.indices, return_inverse=True)
        self._kicks, self._kick_cells = np.zeros((len(kickers), 2)), (rows, correctors.planes)
        ends, middles = self._build(lattice, dict(zip(kickers.tolist(), self._kicks, strict=True)))
        sextupoles = np.array([i for i, element in enumerate(lattice) if _sextupole(element)], int)
        observed = [ends[bpms.indices], middles[rows], ends[sextupoles], ends[sextupoles + 1]]
        points = np.unique(np.concatenate([ends[:1], *observed, ends[-1:]]))
        self._refpts = np.append(1, points).astype(np.uint32)
        at_bpms, at_correctors, *faces = (np.searchsorted(points, i) for i in observed)
        self._bpms = Places(at_bpms, bpms.planes)
        self._correctors = Places(at_correctors, correctors.planes)
        self.sextupole_faces = np.array(faces)
        """The observation points at each sextupole's entrance, and at its exit."""
        self.sextupole_strengths = np.array([_sextupole(lattice[i]) for i in sextupoles])
        """Integrated, in 1/m²: each kicks by `-strength * (x² - y²)` and `strength * 2xy`."""
        self.sextupole_lengths_m = np.array([lattice[i].Length for i in sextupoles])
        self.nominal = self._nominal_optics()
        """The optics around the closed orbit of the ring without errors; None if it has none."""

    def _build(self, lattice: at.Lattice, kicks: dict[int, Floats]) -> tuple[Ints, Ints]:
        """Copy the lattice. Returns where its elements begin, and where the thin kicks are."""
        entrances, middles = [], []
        magnets: list[list[at.Element]] = [[]]
        for index, element in enumerate(lattice):
            entrances.append(len(self._line))
            # A coil acts as a thin kick in its magnet's middle, whatever the magnet's integrator.
            parts = halves(element) if index in kicks else [element.copy()]
            self._line.append(parts[0])
            if index in kicks:
                middles.append(len(self._line))
                self._line += [at.Corrector("KICK", 0.0, [0, 0]), *parts[1:]]
                vars(self._line[middles[-1]])["KickAngle"] = kicks[index]
            if isinstance(element, at.ThinMultipole):
                magnets[-1] += parts
            elif element.Length:
                magnets.append([])
        self.magnets = _MagnetTable([magnet for magnet in magnets if magnet])
        return np.array([*entrances, len(self._line)]), np.array(middles)

    def sextupole_orbit(self, points: Floats) -> Floats:
        """The orbit averaged along each sextupole, allowing for its curvature inside."""
        enters, leaves = points[self.sextupole_faces, :4]
        sag = (leaves - enters)[:, 1::2] * self.sextupole_lengths_m[:, None] / 12
        return np.ravel(((enters + leaves)[:, ::2] / 2 - sag).T)

    def _nominal_optics(self) -> Optics | None:
        """Finds the nominal orbit by Newton's method. The RF is taken to keep it on momentum."""
        ideal = draw_magnet_errors(np.random.default_rng(0), self.magnets.dipoles, scale=0.0)
        kicks, start = np.zeros(len(self._correctors.indices)), np.zeros(6)
        for _ in range(_MAX_TURNS):
            optics = self.optics(ideal, kicks, start)
            if optics is None or np.linalg.cond(gap := np.eye(4) - optics.maps[-1, :4, :4]) > 1e12:
                break
            step = np.linalg.solve(gap, (optics.points[-1] - start)[:4])
            if np.abs(step).max() < _PROBE_M:
                self._design_path_m = optics.points[-1, PATH]
                return optics
            start[:4] += step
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
                    return np.asarray(points + (near.maps.reshape(-1, 6) @ step).reshape(-1, 6))
                if not np.isfinite(size):
                    break
                start = start + step
                points = self._turn(start[:, None])[:, :, 0]
                expected = newton @ (miss - (points[-1] - start))
                newton = newton + np.outer(step - expected, step @ newton) / (step @ expected)
        return None

    def optics(self, errors: MagnetErrors, kicks: Floats, start: Floats) -> Optics | None:
        """The optics around the trajectory from `start`; None if that leaves the ring."""
        with _KEPT_LATTICE:
            self._set(errors, kicks)
            tracks = self._turn(start[:, None] + _PROBES)
        if not np.isfinite(tracks[-1]).all():
            return None
        maps = (tracks - tracks[:, :, PATH:]) / _PROBE_M
        maps[:, PATH, PATH] = 1.0
        return Optics(tracks[:, :, PATH], maps, self._bpms, self._correctors)

    def _set(self, errors: MagnetErrors, kicks: Floats) -> None:
        self.magnets.apply(errors)
        self._kicks[self._kick_cells] = kicks

    def _turn(self, starts: Floats) -> Floats:
        """Indexed [point, coordinate, particle]."""
        for reuse in (True, False):
            particles = np.array(starts, order="F")
            tracks = atpass(
                self._line, particles, 1, refpts=self._refpts, reuse=reuse, **self._beam
            )
            # If anything else was tracked since our last turn, pyAT has just reused that lattice.
            if tracks[PATH, 0, 0, 0] == self._signature:
                break
        tracks[PATH, :, -1] -= self._design_path_m
        return np.asarray(tracks[:, :, 1:, 0].transpose(2, 0, 1))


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
        self._bend_rad = self._curvature * [part.Length for part in parts]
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
        # pyAT counts the path along the displaced dipole's own arc, which lies further out.
        live["T2"][:, PATH] = design["T2"][:, PATH] + errors.shift_m[owner, 0] * self._bend_rad


def halves(element: at.Element) -> list[at.Element]:
    """The element cut at its middle, or a copy if it is thin or cannot be cut."""
    if not (isinstance(element, at.Drift | at.Multipole | at.Corrector) and element.Length):
        return [element.copy()]
    parts: list[at.Element] = element.divide([0.5, 0.5])
    if hasattr(element, "NumIntSteps"):
        for half in parts:
            half.NumIntSteps = (element.NumIntSteps + 1) // 2
    return parts


def _curvature(element: at.Element) -> float:
    return float(getattr(element, "BendingAngle", 0.0) / element.Length) if element.Length else 0.0


def _sextupole(element: at.Element) -> float:
    if not isinstance(element, at.ThinMultipole) or element.MaxOrder < 2:
        return 0.0
    return float(element.PolynomB[2] * (element.Length or 1.0))
