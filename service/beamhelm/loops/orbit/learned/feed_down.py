"""The network behind `neural`: from a reading to the part of it that the sextupoles cause.

The response matrix misses only that part, so a linear solver that is given the rest lands on the
floor. A sextupole kicks by (x + iy)², which is therefore the activation. The first layer places the
beam roughly in each sextupole, and the second places it again, knowing the kicks between the BPMs.
Nothing here depends on the correctors, so they may start anywhere.
"""

import math
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from beamhelm.core.arrays import Arrays, Floats, Mask, rms

Weights = NDArray[Any]


class FeedDownModel(Protocol):
    """From an orbit to the correctable part of it that the sextupoles cause."""

    @property
    def basis(self) -> Weights:
        """The orbits that the correctors can make, as orthonormal rows."""

    def __call__(self, orbit: Floats) -> Weights: ...


def sextupole_kicks(beam: Weights) -> Weights:
    """x² − y² and 2xy from x and y. Both alternate along the last axis."""
    squares: Weights = np.square(beam.view(np.result_type(beam, np.complex64)))
    return squares.view(beam.dtype)


@dataclass(frozen=True, slots=True)
class FeedDown:
    """Weights multiply from the right, and lengths are in metres throughout."""

    modes: Weights
    """From the BPMs to the orbit's principal components."""
    rough: Weights
    """From those components to the beam's position in the sextupoles."""
    gather: Weights
    """From the sextupoles' kicks to their principal components."""
    locate: Weights
    """From the BPMs, followed by those components, to the beam's position in the sextupoles."""
    readout: Weights
    """Sextupole kicks to the orbit that they cause, in `basis`."""
    basis: Weights
    """The orbits that the correctors can make, as orthonormal rows."""

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(*(arrays[field.name] for field in fields(cls)))

    def to_arrays(self) -> Arrays:
        return {field.name: getattr(self, field.name).astype(np.float32) for field in fields(self)}

    def __call__(self, orbit: Floats) -> Weights:
        return self.kicks(orbit).dot(self.readout).dot(self.basis)  # type: ignore[no-any-return]

    def kicks(self, orbit: Floats) -> Weights:
        return sextupole_kicks(self.features(orbit).dot(self.locate))

    def features(self, orbit: Floats) -> Weights:
        reading = orbit.astype(self.modes.dtype, copy=False)
        patterns = sextupole_kicks(reading.dot(self.modes).dot(self.rough)).dot(self.gather)
        return np.concatenate((reading, patterns), axis=-1)


@dataclass(frozen=True)
class Familiarity:
    """The training orbits as a Gaussian.

    It fills in masked BPMs, measures BPM offsets, and recognises strange orbits.
    """

    precision: Floats
    max_surprise: float
    max_rms_m: float
    max_offsets_m: float = 60e-6
    """The rms of further BPM offsets that the network tolerates. Version 1 was trained on none."""

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        limits = {name: float(value) for name, value in arrays.items() if name != "precision"}
        return cls(arrays["precision"].astype(float), **limits)

    def to_arrays(self) -> Arrays:
        return {field.name: np.asarray(getattr(self, field.name)) for field in fields(self)}

    def complete(self, orbit: Floats, known: Mask) -> Floats:
        """The likeliest orbit through the known BPMs. The networks see it, never the solver."""
        if known.all():
            return orbit
        whole, rows = np.where(known, orbit, 0.0), self.precision[~known]
        whole[~known] = -np.linalg.solve(rows[:, ~known], rows @ whole)
        return whole

    def offsets_m(self, orbit: Floats) -> float:
        """The rms of BPM offsets beyond the training's; zero unless they stand out.

        They show in the patterns that real orbits hardly have.
        """
        variances, patterns = self._patterns
        rare = len(orbit) // 3 + 1
        usual = variances[:rare].mean()
        extra = rms(patterns[:rare] @ orbit) ** 2 - usual
        return math.sqrt(extra) if extra > 2 * usual else 0.0

    @cached_property
    def _patterns(self) -> tuple[Floats, Floats]:
        """The training orbits' variances, ascending, and their principal axes as rows."""
        precisions, patterns = np.linalg.eigh(self.precision)
        return 1 / precisions[::-1], np.ascontiguousarray(patterns.T[::-1])

    def surprise(self, orbits: Floats) -> Floats:
        """The squared Mahalanobis distance for each BPM: about 1 for a training orbit."""
        return np.asarray(np.mean(orbits @ self.precision * orbits, axis=-1))

    def objection(self, orbit: Floats) -> str:
        """Why the networks should not be trusted on this orbit, if they should not."""
        if np.mean(orbit**2) > self.max_rms_m**2:
            return "the orbit is larger than any that the network was trained on"
        if (offsets_m := self.offsets_m(orbit)) > self.max_offsets_m:
            return "the BPMs' offsets are unlike those that the network was trained on"
        if offsets_m:
            # A Wiener filter, so that the offsets themselves do not count as strange.
            variances, patterns = self._patterns
            orbit = (patterns @ orbit * variances / (variances + offsets_m**2)) @ patterns
        if self.surprise(orbit) > self.max_surprise:
            return "the orbit is unlike those that the network was trained on"
        return ""


@dataclass(frozen=True)
class NetworkPair:
    """A network that reads every detail of the orbit, and one for BPMs with large offsets."""

    precise: FeedDown
    tolerant: FeedDown
    familiarity: Familiarity

    @property
    def basis(self) -> Weights:
        return self.precise.basis

    def __call__(self, orbit: Floats) -> Weights:
        return (self.tolerant if self.familiarity.offsets_m(orbit) else self.precise)(orbit)
