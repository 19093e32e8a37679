"""Finds the BPMs of one plane whose readings no real orbit explains.

A kick anywhere moves the orbit all round the ring. So a change that our own steps do not account
for, and that a few BPMs show alone, is their fault, whether it is sudden or slow.
"""

from typing import NamedTuple

import numpy as np

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.checkpointed import Checkpointed
from beamhelm.loops.orbit.orbit_fit import (
    ALONE,
    CORRECTOR_ERROR,
    MAX_FITTED,
    MAX_LEVERAGE,
    PEERS_PER_SUSPECT,
    OrbitFit,
    Sizes,
    largest_other,
    standing_alone,
)

SMALLEST_JUMP_M = 50e-6
SMALLEST_DRIFT_M, SMALLEST_FOLLOWED_DRIFT_M = 40e-6, 30e-6
"""The second is for a plane whose correctors put nearly all of a BPM's error into the orbit."""
RETURNED_M = 20e-6
"""A BPM is taken back when its error is below this, plus the error's uncertainty."""
RETURNED = 0.25
"""The share of its error that may be left for a BPM to count as having come back."""
MAX_REJECTED = 0.2
"""The largest share of a plane's BPMs that may be rejected. Beyond it, something else is wrong."""
MAX_AT_ONCE = 8
MATRIX_ERROR = 0.5
"""The share of our own step's effect that may differ from what the matrix predicts."""
GAIN_ERROR = 0.2
"""The share of a real move by which a healthy BPM may misread it."""
NEGLIGIBLE_M = 3e-6
"""The rms orbit that the correctors' gain errors may add to the drift."""
STEADY_M, STEADY_READINGS, HARMLESS_M = 10e-6, 300, 35e-6
"""An error is steady if it stays within the first for this many readings. It is harmless if using
the BPM would move the orbit by less than the last."""
CUSP = 0.6
"""A real kick between two correctors can pass for an error of up to this share of its orbit."""


class PlaneReading(NamedTuple):
    """One plane's share of a reading. Arrays are zero where they have no value."""

    orbit: Floats
    target: Floats
    effect: Floats
    """What our last step should have done."""
    innovation: Floats
    """The change since the last reading, minus `effect`."""
    moved: Floats
    """The sum of the innovations since the plane was last examined."""
    usable: Mask
    compared: Mask
    """The BPMs that are usable both now and in the last reading."""
    kicks: Floats
    """The setpoints of the plane's correctors."""


class Outliers(Checkpointed):
    checkpointed = (
        *("offsets", "suspected", "unexplained", "slack", "drift", "reference"),
        *("reference_kicks", "steady_offsets", "steady_readings"),
    )

    def __init__(self, response: Floats) -> None:
        self.fit, count = OrbitFit(response), len(response)
        followed = np.median(self.fit.leverage) > MAX_LEVERAGE
        self._smallest_drift_m = SMALLEST_FOLLOWED_DRIFT_M if followed else SMALLEST_DRIFT_M
        self.offsets = np.zeros(count)
        """How wrong each rejected BPM is thought to be; zero for the others."""
        self.suspected = np.zeros(count)
        """How far each BPM has moved alone, where the others cannot show that it is wrong."""
        self.unexplained = np.zeros(count)
        """What the fit has missed at the trusted BPMs while any was rejected. It measures how
        uncertain the offsets are."""
        self.slack = np.zeros(count)
        """That uncertainty, when each BPM was last taken back."""
        self.drift = np.zeros(count)
        """The sum of the innovations since the `reference` orbit was read."""
        self.reference = np.full(count, np.nan)
        self.reference_kicks = np.zeros(response.shape[1])
        self.steady_offsets, self.steady_readings = np.zeros(count), np.zeros(count)
        """What each offset has stayed near, and for how many readings."""

    def examine(self, seen: PlaneReading) -> Floats:
        """Rejects and takes back BPMs. Returns the orbit's inferred move at those that cannot be
        used."""
        if not seen.usable.any():
            return np.zeros(len(self.offsets))
        jumps = self._jumps(seen)
        out = self.offsets != 0
        out[list(jumps)] = True
        trusted = seen.usable & ~out
        unseen = np.zeros(len(out))
        if not trusted.all():
            residual = self.fit.residual(seen.moved, trusted)
            unseen = np.where(seen.usable, 0.0, seen.moved - residual)
            self.offsets += np.where(out & seen.usable, residual, 0.0)
            self.unexplained += np.where(trusted, residual, 0.0)
        self.drift += np.where(seen.usable, seen.moved, unseen)
        if jumps:
            self._excuse_returns(jumps, trusted)
        if out.any():
            self._take_back(seen, trusted)
        if not self.offsets.any():
            self.unexplained[:] = 0.0
        if (seen.usable & ~seen.compared).any():
            self._judge_newcomers(seen)
        self._judge_drift(seen)
        return unseen

    def forget(self, bpms: Mask) -> None:
        """Drops the evidence against these BPMs."""
        self.drift[bpms] -= (self.offsets + self.suspected)[bpms]
        self.offsets[bpms] = self.suspected[bpms] = 0.0

    def _jumps(self, seen: PlaneReading) -> Sizes:
        change, trusted = seen.innovation, seen.compared & (self.offsets == 0)
        if np.abs(change[trusted]).max(initial=0.0) < SMALLEST_JUMP_M:
            return {}
        blurs = MATRIX_ERROR * np.abs(seen.effect)
        jumps = standing_alone(change, trusted, _most_rejected(trusted), SMALLEST_JUMP_M)
        if not jumps and (blur := blurs[trusted].max()) > SMALLEST_JUMP_M / ALONE:
            jumps = self.fit.outliers(change, trusted, SMALLEST_JUMP_M)
            others = largest_other(change, trusted, jumps)
            return {at: size for at, size in jumps.items() if abs(size) > ALONE * (others - blur)}
        return {at: size for at, size in jumps.items() if abs(size) > blurs[at]}

    def _excuse_returns(self, jumps: Sizes, trusted: Mask) -> None:
        """A jump that undoes an earlier one, which went unnoticed, is no fault."""
        departures = self.fit.residual(self.drift, trusted)
        for at, size in jumps.items():
            if abs(departures[at]) < RETURNED * abs(size):
                self.offsets[at] = 0.0

    def _take_back(self, seen: PlaneReading, trusted: Mask) -> None:
        out, uncertainty = seen.usable & (self.offsets != 0), np.abs(self.unexplained).max()
        back = out & (np.abs(self.offsets) < RETURNED_M + uncertainty)
        self.slack[back] = uncertainty
        # A BPM whose old reading stands out, while its new one fits, has been mended.
        residual = self.fit.residual(seen.orbit - seen.target, trusted)
        usual = np.maximum(np.abs(residual[trusted]).max(initial=0.0), 2 * np.abs(residual))
        mended = out & (np.abs(residual - self.offsets) > usual + RETURNED_M)
        self.drift[mended] -= self.offsets[mended]
        self.offsets[back | mended] = 0.0
        self._give_benefit_of_doubt(out, residual)

    def _give_benefit_of_doubt(self, out: Mask, residual: Floats) -> None:
        """Takes back a BPM that has settled nearer to what the others say than it was before.

        It may have been wrong from the start, by too little to show. Its drift stays on record, so
        it is rejected again, with its whole error, if that grows.
        """
        steady = out & (np.abs(self.offsets - self.steady_offsets) < STEADY_M)
        self.steady_offsets = np.where(steady, self.steady_offsets, self.offsets)
        self.steady_readings = (self.steady_readings + 1) * steady
        sizes, nearer = np.abs(self.offsets), np.abs(residual) < np.abs(residual - self.offsets)
        back = nearer & (self.steady_readings >= STEADY_READINGS)
        back &= sizes * self.fit.leverage < HARMLESS_M
        self.slack[back] += sizes[back] / 2
        self.offsets[back] = self.steady_readings[back] = 0.0

    def _judge_newcomers(self, seen: PlaneReading) -> None:
        """BPMs with no earlier reading are judged on the orbit itself."""
        error, trusted = seen.orbit - seen.target, seen.usable & (self.offsets == 0)
        found = self.fit.outliers(error, trusted, SMALLEST_JUMP_M)
        if _may_be_a_cusp(error, trusted, found):
            return
        found = {at: size for at, size in found.items() if not seen.compared[at]}
        self._reject(found, error, trusted)
        self.drift[list(found)] += list(found.values())

    def _judge_drift(self, seen: PlaneReading) -> None:
        trusted = seen.usable & (self.offsets == 0)
        if self._matrix_errors_count(seen, trusted):
            self.slack[:] = 0.0
            self.drift = np.where(self.offsets != 0, self.offsets, self.suspected)
            self.reference = np.where(seen.usable, seen.orbit, seen.target)
            self.reference_kicks = seen.kicks
        self.suspected = np.zeros(len(trusted))
        drift, count = self.drift, int(np.count_nonzero(trusted))
        smallest_m = self._smallest_drift_m
        if np.abs(drift[trusted]).max(initial=0.0) < smallest_m:
            return
        found = standing_alone(drift, trusted, count // 3, smallest_m)
        found = found or self.fit.outliers(drift, trusted, smallest_m)
        cusp = _may_be_a_cusp(drift, trusted, found)
        if cusp and len(found) > 1:
            return
        misread = GAIN_ERROR * np.abs(seen.target - self.reference)
        smallest = np.maximum(smallest_m + 2 * self.slack, misread)
        found = {at: size for at, size in found.items() if abs(size) > smallest[at]}
        if not cusp and len(found) <= _most_rejected(trusted):
            self._reject(found, drift, trusted)
            return
        for at, size in found.items():
            self.suspected[at] = size * (abs(size) * self.fit.leverage[at] > smallest_m)

    def _matrix_errors_count(self, seen: PlaneReading, trusted: Mask) -> bool:
        """Whether the matrix's errors would pile up as drift, and so hide a BPM's.

        They do while the whole orbit moves. They also do while the loop corrects weak modes, whose
        large kicks hardly move the orbit. The bump at one wrong BPM takes too few to count.
        """
        if not np.median(np.abs(seen.orbit - self.reference)[seen.usable]) < SMALLEST_JUMP_M:
            return True
        kicks = np.abs(seen.kicks - self.reference_kicks)
        large = CORRECTOR_ERROR * kicks * self.fit.reach * len(kicks) ** 0.5 > NEGLIGIBLE_M
        if not _most(large):
            return False
        # Kicks that only follow the BPMs' noise come and go, and pile nothing up.
        noise_m = np.median(np.abs(self.fit.residual(seen.innovation, trusted))[seen.usable])
        return _most(large & (kicks > 3 * noise_m * self.fit.noise_kicks))

    def _reject(self, found: Sizes, orbit: Floats, trusted: Mask) -> None:
        if not found:
            return
        self.offsets[list(found)] = list(found.values())
        others = trusted & (self.offsets == 0)
        self.unexplained += np.where(others, self.fit.residual(orbit, others), 0.0)


def _may_be_a_cusp(orbit: Floats, trusted: Mask, found: Sizes) -> bool:
    """The more readings that are fitted freely, the larger the real cusp that they can absorb."""
    limit = CUSP * min(len(found), MAX_FITTED) * largest_other(orbit, trusted, found)
    return any(abs(size) < limit for size in found.values())


def _most_rejected(trusted: Mask) -> int:
    """The most BPMs that may be rejected at once; none in a plane with too few to compare."""
    count = int(np.count_nonzero(trusted))
    return min(MAX_AT_ONCE, int(MAX_REJECTED * count)) if count >= PEERS_PER_SUSPECT else 0


def _most(which: Mask) -> bool:
    return bool(2 * np.count_nonzero(which) > len(which))
