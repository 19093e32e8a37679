"""Finds BPMs whose readings no real orbit explains.

A kick anywhere moves the orbit all round the ring. So a change that our own step does not account
for, and that a few BPMs show alone, is theirs and not the beam's.
"""

from collections.abc import Callable, Sequence

import numpy as np

from beamhelm.core.arrays import Floats, Ints, Mask

SMALLEST_JUMP_M = 50e-6
ALONE = 5.0
"""How many times further a BPM must move than all the others of its plane."""
PEERS_PER_SUSPECT = 8
MAX_AT_ONCE = 3
MAX_LEVERAGE = 0.7
"""Beyond this the correctors can nearly reproduce one BPM's error, so a fit cannot expose it."""
MATRIX_ERROR = 0.5
"""The share of our own step's effect that may come out otherwise than the matrix says."""
CUSP = 0.6
"""A real kick between two correctors can pass for an error of up to this share of its orbit."""
ALIKE = 0.95
"""Two BPMs whose errors leave residuals this well correlated cannot be told apart."""
RETURNED = 0.25
"""A BPM is taken back when less than this share of its error is left."""

Jumps = dict[int, float]


class Outliers:
    def __init__(self, planes: Sequence[Ints], count: int) -> None:
        self._planes = planes
        self.offsets = np.zeros(count)
        """How wrong each rejected BPM is thought to be; zero for the others."""

    def see_change(
        self, surprise: Floats, effect: Floats, usable: Mask, basis: Callable[[], Floats]
    ) -> None:
        """`effect` is what our step should have done, and `surprise` what happened besides."""
        if np.abs(surprise).max() < SMALLEST_JUMP_M:
            return
        for plane in self._planes:
            rows = plane[usable[plane]]
            change = surprise[rows]
            jumps = _standing_alone(change)
            blur = MATRIX_ERROR * np.abs(effect[rows]).max(initial=0.0)
            if not jumps and blur > SMALLEST_JUMP_M / ALONE:
                jumps = _beyond_the_fit(change, basis()[rows])
                others = _largest_other(change, jumps)
                jumps = {
                    at: size for at, size in jumps.items() if abs(size) > ALONE * (others - blur)
                }
            for at, size in jumps.items():
                offset = self.offsets[rows[at]] + size
                self.offsets[rows[at]] = 0.0 if abs(offset) < RETURNED * abs(size) else offset

    def see_newcomers(self, error: Floats, new: Mask, usable: Mask, basis: Floats) -> None:
        """BPMs with no earlier reading are judged on the orbit itself."""
        for plane in self._planes:
            rows = plane[usable[plane] & (self.offsets[plane] == 0)]
            jumps = _beyond_the_fit(error[rows], basis[rows])
            cusp = CUSP * _largest_other(error[rows], jumps)
            for at, size in jumps.items():
                if new[rows[at]] and abs(size) > cusp:
                    self.offsets[rows[at]] = size

    def take_back(self, error: Floats, usable: Mask) -> None:
        """Readmit a BPM that has crept back, once the whole plane is near its target."""
        for plane in self._planes:
            rows = plane[usable[plane]]
            out = rows[self.offsets[rows] != 0]
            peers = np.abs(error[rows[self.offsets[rows] == 0]]).max(initial=0.0)
            near = np.maximum(np.abs(error[out]), peers) < RETURNED * np.abs(self.offsets[out])
            self.offsets[out[near]] = 0.0


def _largest_other(orbit: Floats, jumps: Jumps) -> float:
    return float(np.abs(np.delete(orbit, list(jumps))).max(initial=0.0))


def _standing_alone(change: Floats) -> Jumps:
    order = np.argsort(-np.abs(change))
    sizes = np.abs(change[order])
    for count in range(min(MAX_AT_ONCE, len(change) // PEERS_PER_SUSPECT), 0, -1):
        if sizes[count - 1] > max(ALONE * sizes[count], SMALLEST_JUMP_M):
            return {int(at): float(change[at]) for at in order[:count]}
    return {}


def _beyond_the_fit(orbit: Floats, basis: Floats) -> Jumps:
    """The few readings that stand alone once the correctors' best fit to the rest is taken off."""
    leverage = np.einsum("ij,ij->i", basis, basis)
    spare = int(len(orbit) - leverage.sum())
    residual = orbit - basis @ (orbit @ basis)
    left = residual
    suspects: list[int] = []
    found: Jumps = {}
    for _ in range(min(MAX_AT_ONCE, spare // PEERS_PER_SUSPECT)):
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
        if np.abs(sizes).min() > max(ALONE * np.abs(left).max(), SMALLEST_JUMP_M):
            found = dict(zip(suspects, sizes.tolist(), strict=True))
    return found


def _are_twins(basis: Floats, leverage: Floats, one: int, other: int) -> bool:
    overlap = basis[one] @ basis[other]
    return bool(overlap**2 > ALIKE**2 * (1 - leverage[one]) * (1 - leverage[other]))
