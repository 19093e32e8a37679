"""Weighted, regularised least squares on a response matrix, with and without limits."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import daqp
import numpy as np

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.units import is_frequency
from beamhelm.core.wiring import Wiring


class Regularisation(Protocol):
    """Both are fractions of the largest singular value."""

    @property
    def cut(self) -> float: ...

    @property
    def tikhonov(self) -> float: ...


@dataclass(frozen=True)
class Undamped:
    cut: float
    tikhonov: float = 0.0


STRONG_MODES = Undamped(cut=1e-3)
"""The orbits that modest kicks make: what bumps are built from, and BPMs are judged against."""


def rf_mask(wiring: Wiring) -> Mask:
    return np.array([is_frequency(one.unit) for one in wiring.actuators])


class Factors:
    """One matrix, set of weights and set of free actuators, factorised for many steps.

    A step minimises |weights (error + matrix step)|² over the modes above the cut.
    """

    def __init__(
        self, matrix: Floats, weights: Floats, free: Mask, solver: Regularisation, rf: Mask | None
    ) -> None:
        self.matrix, self.weights, self.free = matrix, weights.copy(), free.copy()
        weighted = (matrix * weights[:, None])[:, free]
        gram = weighted.T @ weighted
        self.scales = _column_scales(gram, None if rf is None else rf[free])
        gram *= np.outer(self.scales, self.scales)
        # These eigenvalues are the squared singular values, and far cheaper than an SVD.
        squares, self._modes = np.linalg.eigh(gram)
        largest = squares.max(initial=0.0) or 1.0
        squares = squares / largest
        self.scales /= np.sqrt(largest)
        self.gram = gram / largest
        self._kept = squares >= solver.cut**2
        self._squares = squares
        # Modes under the cut get no pull, and a cost that keeps them still unless a limit binds.
        self._curvatures = np.where(self._kept, squares + solver.tikhonov**2, 1.0)
        self._columns = weighted * self.scales
        kept = self._modes[:, self._kept]
        self._inverse = (kept / self._curvatures[self._kept]) @ kept.T

    def fits(self, matrix: Floats, weights: Floats, free: Mask) -> bool:
        return (
            matrix is self.matrix
            and weights.tobytes() == self.weights.tobytes()
            and free.tobytes() == self.free.tobytes()
        )

    def pull(self, error: Floats) -> Floats:
        """The cost's downhill slope at no step, for the scaled free actuators."""
        return -(error * self.weights) @ self._columns

    def step(self, error: Floats) -> Floats:
        """The full correction, regardless of limits. `error` is zero where its weight is."""
        return self._in_si(self._inverse @ self.pull(error))

    def bounded_step(self, error: Floats, least: Floats, most: Floats) -> Floats:
        """The best step from `least` to `most`; NaN if the solver fails."""
        best = self._inverse @ self.pull(error)
        step = self._in_si(best)
        if not ((step < least) | (step > most)).any():
            return step
        # daqp's tolerances are absolute, so give it numbers near one.
        size = np.abs(best).max()
        unit = self.scales * size
        self._program.update(
            f=self._hessian @ (best / -size),
            bupper=most[self.free] / unit,
            blower=least[self.free] / unit,
        )
        solution, _, status, info = self._program.solve()
        if status < 1:
            del self._program
            return np.full_like(step, np.nan)
        # Whatever rests on a limit goes exactly there, not to within rounding.
        solution = np.where(info["lam"], np.copysign(np.inf, info["lam"]), solution)
        return np.minimum(np.maximum(self._in_si(solution * size), least), most)

    @cached_property
    def basis(self) -> Floats:
        """Orthonormal columns that span the weighted orbits which the actuators can make."""
        basis: Floats = self._columns @ self._modes[:, self._kept]
        basis /= np.sqrt(self._squares[self._kept])
        return basis

    @cached_property
    def _hessian(self) -> Floats:
        return np.asarray((self._modes * self._curvatures) @ self._modes.T)

    @cached_property
    def _program(self) -> daqp.Model:
        count = len(self.scales)
        program = daqp.Model()
        program.setup(
            self._hessian, np.zeros(count), np.empty((0, count)), np.ones(count), -np.ones(count)
        )
        program.settings = {"primal_tol": 1e-10, "eps_prox": 0}
        return program

    def _in_si(self, scaled: Floats) -> Floats:
        step = np.zeros(len(self.free))
        step[self.free] = scaled * self.scales
        return step


class Inverse:
    """Keeps the last few factorisations of a matrix object, so a flickering BPM costs nothing."""

    def __init__(self, solver: Regularisation, rf: Mask | None = None) -> None:
        self._solver, self._rf = solver, rf
        self._kept: list[Factors] = []

    def of(self, matrix: Floats, weights: Floats, free: Mask) -> Factors:
        for factors in self._kept:
            if factors.fits(matrix, weights, free):
                return factors
        older = [factors for factors in self._kept[:2] if factors.matrix is matrix]
        self._kept = [Factors(matrix, weights, free, self._solver, self._rf), *older]
        return self._kept[0]


def _column_scales(gram: Floats, rf: Mask | None) -> Floats:
    """Hertz do not compare with radians, so the RF is made about as strong as the top mode.

    It then takes most of any orbit that either could correct, and spares the beam's energy.
    """
    scales = np.ones(len(gram))
    if rf is not None and rf.any() and not rf.all():
        squares = np.diag(gram)
        acting = rf & (squares > 0)
        # Two betatron modes in each plane hold nearly all of a ring's response.
        scales[acting] = np.sqrt(squares[~rf].sum() / 4 / squares[acting])
    return scales
