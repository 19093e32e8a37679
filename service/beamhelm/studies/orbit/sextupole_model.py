"""What `neural` does, from the nominal optics and with no training: the baseline for it."""

from dataclasses import dataclass, replace

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.loops.feedback.config import DEFAULT_CUT
from beamhelm.loops.orbit.learned.feed_down import Familiarity
from beamhelm.loops.orbit.learned.policies import Lineariser
from beamhelm.physics.ring.errors import BPM_OFFSET_M
from beamhelm.physics.ring.lattice import Ring
from beamhelm.physics.ring.optics import Places
from beamhelm.solvers.inverse import strong_basis

KICK_RAD = 3e-6
"""The rms of the unknown kick that is assumed at each sextupole."""
PASSES = 3


@dataclass(frozen=True)
class SextupoleModel:
    """Places the beam in the sextupoles by Wiener interpolation, allowing for their own kicks.

    Sextupoles are listed twice: for x, then for y.
    """

    interpolation: Floats
    """From the BPMs to the betatron orbit in the sextupoles."""
    unseen: Floats
    """From the sextupoles' kicks to the part of their own orbit that the interpolation misses."""
    to_bpms: Floats
    strengths: Floats
    basis: Floats

    def __call__(self, orbit: Floats) -> Floats:
        rough, kicks = self.interpolation @ orbit, np.zeros(len(self.unseen))
        for _ in range(PASSES):
            x, y = np.split(rough + self.unseen @ kicks, 2)
            kicks = np.concatenate([-self.strengths * (x**2 - y**2), self.strengths * 2 * x * y])
        feed_down: Floats = self.basis @ (self.to_bpms @ kicks) @ self.basis
        return feed_down


def untrained_lineariser(ring: Ring) -> Lineariser:
    tracker, optics = ring.tracker, ring.optics
    faces = tracker.sextupole_faces
    inside = [replace(optics, bpms=Places.in_planes(face, face)) for face in faces]
    errors_to_bpms = np.mean([optics.response_to(face) for face in faces], axis=0)
    to_bpms = np.mean([optics.betatron_response_to(face) for face in faces], axis=0)
    between = np.mean([one.betatron_response_to(face) for one in inside for face in faces], axis=0)
    # A kick that is spread along a magnet moves the beam in it by L/6; the faces' mean gives L/4.
    between -= np.diag(np.tile(tracker.sextupole_lengths_m, 2)) / 12
    seen = KICK_RAD**2 * errors_to_bpms.T
    covariance = errors_to_bpms @ seen + BPM_OFFSET_M**2 * np.eye(len(to_bpms))
    precision = np.linalg.inv(covariance).astype(float)
    interpolation = between @ seen @ precision
    model = SextupoleModel(
        interpolation,
        between - interpolation @ to_bpms,
        to_bpms,
        tracker.sextupole_strengths,
        strong_basis(ring.response, DEFAULT_CUT).T,
    )
    return Lineariser(
        model, Familiarity(precision, np.inf, np.inf, np.inf), np.arange(len(to_bpms))
    )
