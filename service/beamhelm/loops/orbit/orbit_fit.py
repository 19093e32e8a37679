"""Fits one plane's readings with the orbits that modest kicks make, to see which stand apart."""

import numpy as np

from beamhelm.core.arrays import Floats, Mask
from beamhelm.loops.feedback.config import DEFAULT_CUT
from beamhelm.solvers.inverse import STRONG, strong_basis

ALONE = 5.0
"""How many times further a BPM must stand out than all the others of its plane."""
MAX_FITTED = 3
"""More free readings than this could absorb the cusp of a real kick between two correctors."""
PEERS_PER_SUSPECT = 8
MAX_LEVERAGE = 0.7
"""Beyond this the correctors can nearly reproduce one BPM's error, so a fit cannot expose it."""
ALIKE = 0.95
"""Two BPMs whose errors leave residuals this well correlated cannot be told apart."""
LEAST_SEEN = 0.02
"""The share of an orbit that the trusted BPMs must see for the fit to follow it in full."""
CORRECTOR_ERROR = 0.02
"""A corrector's usual gain error."""

Sizes = dict[int, float]
"""By a BPM's index: how far its reading stands out."""


class OrbitFit:
    def __init__(self, response: Floats) -> None:
        """`response` holds the plane's BPMs and its own correctors."""
        every = strong_basis(response, DEFAULT_CUT)
        self.leverage: Floats = np.einsum("ij,ij->i", every, every)
        """The share of each BPM's error that the loop puts into the real orbit there."""
        modes = every.T @ response
        strengths = np.linalg.norm(modes, axis=1)
        self.reach: Floats = np.sqrt(np.mean(response**2, axis=0))
        """Each corrector's rms orbit for a unit kick."""
        self.noise_kicks: Floats = np.linalg.norm(modes / strengths[:, None] ** 2, axis=0)
        """Each corrector's rms kick in a full correction of unit noise."""
        strong = np.count_nonzero(strengths > STRONG * strengths.max(initial=0.0))
        # With as many correctors as BPMs, a fit of every mode would leave nothing to judge by.
        self._basis = np.ascontiguousarray(every[:, : min(strong, len(response) // 3)])
        self._latest = b"", self._basis

    def basis(self, trusted: Mask) -> Floats:
        """The fit's basis at every BPM. Its columns are orthonormal over the trusted BPMs."""
        key, basis = self._latest
        if key != trusted.tobytes():
            _, unseen, directions = np.linalg.svd(self._basis[~trusted], full_matrices=False)
            stretch = 1 / np.sqrt(np.maximum(1 - unseen**2, LEAST_SEEN)) - 1
            basis = self._basis + (self._basis @ directions.T * stretch) @ directions
            self._latest = trusted.tobytes(), basis
        return basis

    def residual(self, orbit: Floats, trusted: Mask) -> Floats:
        """Every reading, less what the trusted ones say it should be."""
        basis = self.basis(trusted)
        residual: Floats = orbit - basis @ (np.where(trusted, orbit, 0.0) @ basis)
        return residual

    def outliers(self, orbit: Floats, trusted: Mask, smallest: float) -> Sizes:
        """The few trusted readings that stand alone once the best fit to the rest is taken off."""
        rows = np.flatnonzero(trusted)
        found = _beyond_the_fit(orbit[rows], self.basis(trusted)[rows], smallest)
        return {int(rows[at]): size for at, size in found.items()}


def standing_alone(orbit: Floats, trusted: Mask, most: int, smallest: float) -> Sizes:
    """Up to `most` trusted readings that are far larger than all the others."""
    sizes = np.where(trusted, np.abs(orbit), 0.0)
    order = np.argsort(-sizes)
    for count in range(most, 0, -1):
        if sizes[order[count - 1]] > max(ALONE * sizes[order[count]], smallest):
            return {int(at): float(orbit[at]) for at in order[:count]}
    return {}


def largest_other(orbit: Floats, trusted: Mask, found: Sizes) -> float:
    return float(np.delete(np.where(trusted, np.abs(orbit), 0.0), list(found)).max(initial=0.0))


def _beyond_the_fit(orbit: Floats, basis: Floats, smallest: float) -> Sizes:
    leverage = np.einsum("ij,ij->i", basis, basis)
    spare = round(len(orbit) - leverage.sum())
    residual = orbit - basis @ (orbit @ basis)
    left = residual
    suspects: list[int] = []
    found: Sizes = {}
    for _ in range(min(MAX_FITTED, spare // PEERS_PER_SUSPECT)):
        explained = left**2 / np.maximum(1 - leverage, 1e-6)
        explained[suspects] = 0.0
        second, first = np.argsort(explained)[-2:].tolist()
        if leverage[first] > MAX_LEVERAGE or _are_twins(basis, leverage, first, second):
            break
        suspects.append(first)
        # What a unit error of each suspect leaves in the residual.
        marks = -basis @ basis[suspects].T
        marks[suspects, range(len(suspects))] += 1
        sizes = np.linalg.lstsq(marks, residual)[0]
        left = residual - marks @ sizes
        if np.abs(sizes).min() > max(ALONE * np.abs(left).max(), smallest):
            found = dict(zip(suspects, sizes.tolist(), strict=True))
    return found


def _are_twins(basis: Floats, leverage: Floats, one: int, other: int) -> bool:
    overlap = basis[one] @ basis[other]
    return bool(overlap**2 > ALIKE**2 * (1 - leverage[one]) * (1 - leverage[other]))
