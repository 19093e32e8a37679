"""One machine of an ensemble: a ring with its errors, as its BPMs and correctors show it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from beamhelm.core.arrays import Floats, rms
from beamhelm.core.errors import BeamhelmError
from beamhelm.physics.ring.errors import (
    InstrumentErrors,
    MagnetErrors,
    draw_instrument_errors,
    draw_magnet_errors,
)
from beamhelm.physics.ring.lattice import Ring
from beamhelm.physics.ring.optics import MOMENTUM, Optics

# A ramp is checked for stability whenever the orbit has moved this far (rms).
_RAMP_STEP_M = 250e-6
_MAX_RAMP_STEPS = 40
_MAX_HALVINGS = 3
_MAX_DRAWS = 200
_FLOOR_TOLERANCE_M = 0.2e-6
_MAX_FLOOR_STEPS = 60
# Neighbouring correctors can cancel each other almost exactly; damping keeps their steps finite.
_FLOOR_DAMPING = 0.01


class Floor(NamedTuple):
    """The smallest orbit that the correctors can reach, as the BPMs read it."""

    kicks: Floats
    orbit: Floats


class StoredBeam(NamedTuple):
    """A plant's state. Keep it and put it back to run the same machine again."""

    kicks: Floats
    points: Floats
    optics: Optics
    """The optics at the last check of stability."""
    checked_kicks: Floats


class RingPlant:
    """Kicks in (rad), the orbit out (m): with the BPMs' offsets and gains, and without noise."""

    def __init__(self, ring: Ring, magnets: MagnetErrors, instruments: InstrumentErrors) -> None:
        self.ring = ring
        self.magnets = magnets
        self.instruments = instruments
        zero = np.zeros(ring.response.shape[1])
        self.beam = StoredBeam(zero, ring.optics.points, ring.optics, zero)

    @property
    def orbit(self) -> Floats:
        true = self.ring.optics.bpms.positions(self.beam.points)
        return self.instruments.bpm_gain * true + self.instruments.bpm_offset_m

    @property
    def sextupole_orbit(self) -> Floats:
        """The true betatron orbit in each sextupole, which no BPM reads.

        The dispersive orbit is left out: its feed-down cancels the quadrupoles' chromatic kicks.
        """
        points = self.beam.points
        dispersive = self.ring.optics.dispersion * points[0, MOMENTUM]
        return self.ring.tracker.sextupole_orbit(points - dispersive)

    def respond(self, settings: Floats) -> Floats | None:
        """Ramp the correctors. None if no stable closed orbit exists somewhere on the way.

        After a loss, the next ramp starts from the last kicks that stored a beam.
        """
        before = self.beam
        distance = self._distance_m(settings - before.kicks)
        if not math.isfinite(distance):
            return None
        steps = min(max(math.ceil(distance / _RAMP_STEP_M), 1), _MAX_RAMP_STEPS)
        for kicks in np.linspace(before.kicks, settings, steps + 1)[1:]:
            if not self._reach(kicks, _MAX_HALVINGS):
                self.beam = before
                return None
        return self.orbit

    def _reach(self, kicks: Floats, halvings: int) -> bool:
        if self.closed_orbit(kicks) is not None:
            recent = self._distance_m(kicks - self.beam.checked_kicks) < _RAMP_STEP_M / 2
            return recent or self.check_stability()
        # The search can fail by starting too far from the orbit, so try again in two halves.
        return (
            halvings > 0
            and self.check_stability()
            and self._reach((self.beam.kicks + kicks) / 2, halvings - 1)
            and self._reach(kicks, halvings - 1)
        )

    def closed_orbit(self, kicks: Floats) -> Floats | None:
        """Jump to these kicks. Like pyAT and ELEGANT, this does not ask if the orbit is stable."""
        beam, gain = self.beam, self.instruments.corrector_gain
        start = beam.points[0] + beam.optics.start_response @ (gain * (kicks - beam.kicks))
        points = self.ring.tracker.closed_orbit(self.magnets, gain * kicks, start, beam.optics)
        if points is None:
            return None
        self.beam = StoredBeam(kicks.copy(), points, beam.optics, beam.checked_kicks)
        return self.orbit

    def move_magnets(self, magnets: MagnetErrors) -> Floats | None:
        """The orbit with these errors instead. None, and nothing changes, if it is not stable."""
        before, beam, self.magnets = self.magnets, self.beam, magnets
        if self.closed_orbit(beam.kicks) is not None and self.check_stability():
            return self.orbit
        self.magnets, self.beam = before, beam
        return None

    def check_stability(self) -> bool:
        kicks, points = self.beam.kicks, self.beam.points
        true_kicks = self.instruments.corrector_gain * kicks
        optics = self.ring.tracker.optics(self.magnets, true_kicks, points[0])
        if optics is None or not optics.stable:
            return False
        self.beam = StoredBeam(kicks, points, optics, kicks)
        return True

    def floor(self) -> Floor:
        """The smallest reachable orbit, by Gauss-Newton steps on the true machine's response."""
        before = self.beam
        try:
            for _ in range(_MAX_FLOOR_STEPS):
                if not self._descend():
                    break
            return Floor(self.beam.kicks, self.orbit)
        finally:
            self.beam = before

    def _descend(self) -> bool:
        """One step towards the floor, halved until it helps. False once there is none to take."""
        self.check_stability()
        beam, orbit, gains = self.beam, self.orbit, self.instruments
        response = gains.bpm_gain[:, None] * beam.optics.response * gains.corrector_gain
        damping = (_FLOOR_DAMPING * np.abs(response).max()) ** 2 * np.eye(len(beam.kicks))
        step = -np.linalg.solve(response.T @ response + damping, response.T @ orbit)
        while rms(response @ step) > _FLOOR_TOLERANCE_M:
            moved = self.closed_orbit(beam.kicks + step)
            if moved is not None and rms(moved) < rms(orbit):
                return True
            self.beam, step = beam, step / 2
        return False

    def _distance_m(self, step: Floats) -> float:
        return rms(self.ring.response @ step)


def draw_plant(
    ring: Ring, seed: int | Sequence[int] | np.random.Generator, scale: float = 1.0
) -> RingPlant:
    """A machine that stores beam with its correctors off. `scale` multiplies the magnet errors."""
    rng = np.random.default_rng(seed)
    for _ in range(_MAX_DRAWS):
        magnets = draw_magnet_errors(rng, ring.tracker.magnets.dipoles, scale)
        plant = RingPlant(ring, magnets, draw_instrument_errors(rng, *ring.response.shape))
        if plant.move_magnets(magnets) is not None:
            return plant
    raise BeamhelmError(f"{ring.name}: no machine stores beam with errors scaled by {scale:g}")
