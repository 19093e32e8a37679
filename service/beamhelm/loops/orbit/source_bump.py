"""A bump that gives the beam a position and an angle at a source point."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from beamhelm.core.arrays import Floats, Ints, Mask
from beamhelm.core.errors import RefusedError
from beamhelm.core.text import some
from beamhelm.core.wiring import Wiring
from beamhelm.loops.orbit.rf import rf_mask
from beamhelm.loops.orbit.twiss import PLANES, Twiss

CLOSED, OPEN = 0.02, 0.5
"""The orbit outside a bump, as a fraction of its height: below the first the bump counts as closed,
and above the second it is refused."""
MAX_EACH_SIDE = 4
MAX_MISS = 0.05
_KICK_COST = 1e-3


class Bump(NamedTuple):
    orbit_m: Floats
    """The bump's orbit at every BPM of the loop."""
    kicks_rad: dict[str, float]
    leak_m: float
    """The largest orbit outside the correctors."""
    height_m: float
    instead_rad: dict[str, float] | None = None
    """The loop's own kicks, the largest first, if it will make these readings in another way."""


class SourcePoint:
    """One plane's BPMs and correctors, as seen from a place in the ring."""

    def __init__(
        self,
        twiss: Twiss,
        place: str,
        plane: str,
        wiring: Wiring,
        response: Floats,
        in_use: tuple[Mask, Mask],
    ) -> None:
        """`in_use` marks the BPMs, and the correctors."""
        axis = PLANES.index(plane)
        self._title, self._point = f"{place} in {plane}", twiss.find(place, axis)
        in_plane = np.array([one.plane == plane for one in wiring.sensors])
        steering = np.array([one.plane == plane for one in wiring.actuators]) & ~rf_mask(wiring)
        self._rows, columns = (
            np.flatnonzero(in_plane & in_use[0]),
            np.flatnonzero(steering & in_use[1]),
        )
        if len(self._rows) < 2 or len(columns) < 3:
            raise RefusedError(f"too few BPMs or correctors are in use in {plane}")
        self.names = [wiring.actuators[at].name for at in columns]
        others = np.ix_(in_use[0] & ~in_plane, in_use[1] & ~steering & ~rf_mask(wiring))
        self._other_plane = float(np.linalg.svd(response[others], compute_uv=False).max(initial=0))
        """Its largest singular value, since the loop's cut is relative to both planes."""
        self._orbits = response[:, columns] * in_plane[:, None]
        bpms = twiss.at(twiss.rows_of([wiring.sensors[at] for at in self._rows]), axis)
        kickers = twiss.at(twiss.rows_of([wiring.actuators[at] for at in columns]), axis)
        # Phases from the source point: negative upstream, and positive downstream.
        half_turn = twiss.turn_phase[axis] / 2
        self._bpm_phases, self._phases = (
            twiss.advance(self._point.phase - half_turn, one.phase, axis) - half_turn
            for one in (bpms, kickers)
        )
        self._beam = self._fitted_to_matrix(
            twiss.response(self._point, kickers, axis)[:, 0],
            twiss.response(bpms, kickers, axis)[0],
            bpms.beta_m,
        )
        """Position and angle for each corrector's kick, both as a betatron amplitude in m."""

    def _fitted_to_matrix(self, at_source: Floats, at_bpms: Floats, beta_m: Floats) -> Floats:
        """The lattice's response, made to agree with the loop's matrix at the two nearest BPMs.

        Those BPMs are what holds the beam at the source, whatever the optics are like elsewhere.
        """
        matrix, point = self._orbits[self._rows], self._point
        gains = np.sum(matrix * at_bpms, axis=0) / np.sum(at_bpms**2, axis=0)
        near = _nearest(self._bpm_phases, 1)
        waves = np.column_stack([np.cos(self._bpm_phases[near]), np.sin(self._bpm_phases[near])])
        waves *= np.sqrt(beta_m[near, None] / point.beta_m)
        cosine, sine = np.linalg.lstsq(waves, (matrix - gains * at_bpms)[near], rcond=0.02)[0]
        position, angle = gains * at_source
        return np.array([position + cosine, angle * point.beta_m + sine - point.alpha * cosine])

    def bump(
        self, position_m: float | None, angle_rad: float | None, names: Sequence[str], cut: float
    ) -> Bump:
        """With no `names`, as few of the nearest correctors as close the bump."""
        wanted = np.array([position_m or 0.0, (angle_rad or 0.0) * self._point.beta_m[0]])
        if names:
            chosen = np.array([self.names.index(name) for name in names])
            # Three correctors can close a bump and set one of the two, so the other is left free.
            held = np.array([position_m is not None, angle_rad is not None]) | (len(chosen) > 3)
            bump = self._solve(chosen, wanted, held)
        else:
            held, sides = np.ones(2, bool), range(2, MAX_EACH_SIDE + 1)
            bumps = (self._solve(_nearest(self._phases, count), wanted, held) for count in sides)
            bump = min(bumps, key=lambda one: max(one.leak_m / one.height_m, CLOSED))
        if bump.leak_m > OPEN * bump.height_m:
            raise RefusedError(
                f"{some(bump.kicks_rad, 8)} cannot close this bump at {self._title}; "
                "choose two correctors or more on each side of it"
            )
        # The loop makes the bump by steering the BPMs, with whichever kicks do that best.
        orbits, sizes, kicks = np.linalg.svd(self._orbits[self._rows], full_matrices=False)
        kept = sizes >= cut * max(sizes[0], self._other_plane)
        made = (bump.orbit_m[self._rows] @ orbits[:, kept] / sizes[kept]) @ kicks[kept]
        if np.abs(self._beam @ made - wanted)[held].max() > MAX_MISS * np.abs(wanted).max():
            raise RefusedError(
                f"the BPMs in use see too little of this bump at {self._title}, "
                f"with the cut at {cut:g}"
            )
        planned = np.array([bump.kicks_rad.get(name, 0.0) for name in self.names])
        if np.abs(made - planned).max() <= (least := MAX_MISS * np.abs(planned).max()):
            return bump
        used = [at for at in np.argsort(-np.abs(made)) if abs(made[at]) > least]
        return bump._replace(instead_rad={self.names[at]: float(made[at]) for at in used})

    def _solve(self, chosen: Ints, wanted: Floats, held: Mask) -> Bump:
        """The least orbit outside the chosen correctors that has the wanted position and angle."""
        phases, orbits = self._phases[chosen], self._orbits[np.ix_(self._rows, chosen)]
        outside = orbits[(self._bpm_phases < phases.min()) | (self._bpm_phases > phases.max())]
        cost = outside.T @ outside + np.sum((_KICK_COST * orbits) ** 2) / len(chosen) * np.eye(
            len(chosen)
        )
        beam = self._beam[np.ix_(held, chosen)]
        spread = np.linalg.lstsq(cost, beam.T)[0]
        kicks = spread @ np.linalg.lstsq(beam @ spread, wanted[held])[0]
        return Bump(
            self._orbits[:, chosen] @ kicks,
            {self.names[at]: float(kick) for at, kick in zip(chosen, kicks, strict=True)},
            leak_m=float(np.abs(outside @ kicks).max(initial=0.0)),
            height_m=float(max(np.abs(orbits @ kicks).max(), np.abs(wanted).max())),
        )


def _nearest(phases: Floats, count: int) -> Ints:
    """This many devices on each side of the source point."""
    order = np.argsort(phases, kind="stable")
    first_after = int(np.searchsorted(phases[order], 0.0))
    return order[max(first_after - count, 0) : first_after + count]
