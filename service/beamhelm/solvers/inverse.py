"""A weighted response matrix as singular modes, from which least-squares steps are made."""

from collections.abc import Callable

import numpy as np

from beamhelm.core.arrays import Floats, Ints, Mask

NULL = 1e-6
"""Below this fraction of the largest singular value, a mode is only rounding error."""
STRONG = 1e-3
"""Modes above this fraction of the largest singular value can be moved by modest steps."""

Scales = Callable[[Floats], Floats]
"""Takes each weighted column's sum of squares (zero if its actuator is not free), and gives the
unit in which that actuator is compared with the others."""


class Factors:
    """One matrix, set of weights and set of free actuators, factorised for many steps.

    An *amplitude* is the weighted error along one mode. Modes are ordered by group, and within
    a group from the strongest down.
    """

    def __init__(
        self, inverse: "Inverse", matrix: Floats, weights: Floats, free: Mask, gram: Floats
    ) -> None:
        """`gram` is the weighted matrix's transpose times itself, for every actuator."""
        self.matrix, self.weights, self.free, self.gram = matrix, weights.copy(), free.copy(), gram
        self.key = weights.tobytes() + free.tobytes()
        self._inverse, self._squared_weights = inverse, weights**2
        self.total_weight = float(weights @ weights)
        """Turns a sum of squared amplitudes into the mean square of the readings."""
        scales = inverse.scales(np.diag(gram) * free)[free]
        # These eigenvalues are the squared singular values, and far cheaper than an SVD.
        squares, vectors = np.linalg.eigh(gram[np.ix_(free, free)] * np.outer(scales, scales))
        largest = squares.max(initial=0.0) or 1.0
        groups = _mode_groups(vectors, inverse.groups[free])
        order = np.lexsort((-squares, groups))
        self.groups: Ints = groups[order]
        self.values: Floats = np.sqrt(np.maximum(squares[order] / largest, 0.0))
        """The singular values, as fractions of the largest."""
        self.scales: Floats = scales / np.sqrt(largest)
        # LAPACK's signs differ between processors, and saved amplitudes must mean the same on all.
        signs = np.copysign(1.0, np.sin(np.arange(1, len(scales) + 1) ** 2) @ vectors)
        self.vectors: Floats = (vectors * signs)[:, order]
        """The modes as orthonormal columns, over the free actuators in units of `scales`."""
        self.acting: Mask = self.values >= NULL
        self._steps, self._effects = np.zeros((2, len(free), len(scales)))
        self._steps[free] = self.vectors * self.scales[:, None]
        self._steps *= self.acting / np.maximum(self.values, NULL)
        self._effects[free] = self.vectors / self.scales[:, None] * (self.values * self.acting)

    def amplitudes(self, error: Floats) -> Floats:
        """`error` is zero where its weight is."""
        amplitudes: Floats = (error * self._squared_weights).dot(self.matrix).dot(self._steps)
        return amplitudes

    def effect(self, step: Floats) -> Floats:
        """The change of each amplitude that a step makes."""
        effect: Floats = step.dot(self._effects)
        return effect

    def step(self, effect: Floats) -> Floats:
        """The step that changes the amplitudes by `effect`, regardless of limits."""
        step: Floats = self._steps.dot(effect)
        return step

    def only(self, free: Mask) -> "Factors":
        """The same problem with fewer actuators."""
        return Factors(self._inverse, self.matrix, self.weights, free, self.gram)


class Inverse:
    """Keeps the last few factorisations of a matrix object, so a flickering sensor costs nothing.

    `groups` numbers each actuator's group, such as its plane. `weights` are the usual ones.
    """

    def __init__(self, groups: Ints, scales: Scales, weights: Floats) -> None:
        self.groups, self.scales, self._usual_weights = groups, scales, weights
        self._usual: tuple[Floats, Floats] | None = None
        """A matrix, and its Gram matrix under the usual weights."""
        self._kept: list[Factors] = []

    def of(self, matrix: Floats, weights: Floats, free: Mask) -> Factors:
        key = weights.tobytes() + free.tobytes()
        for at, factors in enumerate(self._kept):
            if factors.matrix is matrix and factors.key == key:
                self._kept.insert(0, self._kept.pop(at))
                return factors
        older = [factors for factors in self._kept[:2] if factors.matrix is matrix]
        self._kept = [Factors(self, matrix, weights, free, self._gram(matrix, weights)), *older]
        return self._kept[0]

    def _gram(self, matrix: Floats, weights: Floats) -> Floats:
        """The Gram matrix. A few changed weights only update the usual one, which is quick enough
        for a tick."""
        changed = weights != self._usual_weights
        if changed.mean() > 0.25:
            return _gram(matrix, weights)
        if self._usual is None or self._usual[0] is not matrix:
            self._usual = matrix, _gram(matrix, self._usual_weights)
        usual, rows = self._usual[1], matrix[changed]
        gram: Floats = usual + (rows.T * (weights**2 - self._usual_weights**2)[changed]) @ rows
        # Subtracting nearly all of a column would leave only rounding error.
        return _gram(matrix, weights) if (np.diag(gram) < 0.1 * np.diag(usual)).any() else gram


def strong_basis(matrix: Floats, cut: float = STRONG) -> Floats:
    """Orthonormal columns that span the changes which modest steps make, the strongest first."""
    squares, vectors = np.linalg.eigh(matrix.T @ matrix)
    kept = np.flatnonzero(squares > cut**2 * squares.max(initial=0.0))[::-1]
    basis: Floats = matrix @ (vectors[:, kept] / np.sqrt(squares[kept]))
    return basis


def _gram(matrix: Floats, weights: Floats) -> Floats:
    weighted = matrix * weights[:, None]
    return weighted.T @ weighted


def _mode_groups(vectors: Floats, groups: Ints) -> Ints:
    """Each mode belongs to the group that makes most of it. A group of one actuator, which may
    make most of no mode, gets the mode that it has most part in."""
    members = np.arange(groups.max(initial=0) + 1)[:, None] == groups
    shares = members @ vectors**2
    found: Ints = shares.argmax(axis=0)
    for group in np.flatnonzero(members.sum(axis=1) == 1):
        found[shares[group].argmax()] = group
    return found
