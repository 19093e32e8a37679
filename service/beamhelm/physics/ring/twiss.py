"""The lattice functions at the middle of every element, as the table that an orbit loop reads."""

import warnings

import at
import numpy as np

from beamhelm.loops.orbit.twiss import Twiss
from beamhelm.physics.ring.devices import element_labels
from beamhelm.physics.ring.tracker import halves


def twiss(lattice: at.Lattice) -> Twiss:
    """An element that cannot be cut in two, such as a wiggler, is given at its entrance."""
    pieces, middles = list[at.Element](), list[int]()
    for element in lattice:
        parts = halves(element)
        middles.append(len(pieces) + len(parts) - 1)
        pieces += parts
    cut = at.Lattice(pieces, energy=lattice.energy, periodicity=1)
    with warnings.catch_warnings(action="ignore", category=at.AtWarning):
        # pyAT unwraps the phase from one point to the next, so it is given all of them.
        rows = cut.get_optics(at.All, method=at.linopt4)[2][[*middles, -1]]
        compaction = float(lattice.get_mcf())
    drifts = [one.Length * isinstance(one, at.Drift | at.Corrector) for one in lattice]
    return Twiss(
        elements=element_labels(lattice),
        magnets=np.array([_has_field(element) for element in lattice]),
        drifts_m=np.array(drifts),
        s_m=rows.s_pos[:-1],
        beta_m=rows.beta[:-1],
        alpha=rows.alpha[:-1],
        phase=rows.mu[:-1],
        dispersion=rows.dispersion[:-1, :2],
        circumference_m=float(rows.s_pos[-1]),
        turn_phase=rows.mu[-1],
        compaction=compaction,
    )


def _has_field(element: at.Element) -> bool:
    return isinstance(element, at.ThinMultipole | at.Corrector | at.Wiggler)
