"""LAPACK, called directly. On a fit's small matrices the usual wrappers cost more than the work."""

from functools import cache

import numpy as np
from scipy.linalg import blas, lapack

from beamhelm.core.arrays import Floats


@cache
def identity(size: int) -> Floats:
    unit = np.eye(size)
    unit.flags.writeable = False
    return unit


def solve(matrix: Floats, columns: Floats) -> Floats:
    *_, solution, status = lapack.dgesv(matrix, columns)
    return _checked(solution, status)


def inverse(matrix: Floats) -> Floats:
    return solve(matrix, identity(len(matrix)))


def cholesky(symmetric: Floats) -> Floats:
    """The lower factor. It takes the matrix's place in memory."""
    return _checked(*lapack.dpotrf(symmetric.T, lower=True, overwrite_a=True))


def divide(root: Floats, rows: Floats, *, transposed: bool = False) -> Floats:
    """Each row `x` of [..., n] as `inverse(root) @ x`, for a factor that `cholesky` gave."""
    if not rows.size:
        return rows
    quotient: Floats = blas.dtrsm(
        1.0, root, rows.reshape(-1, len(root)), side=1, lower=True, trans_a=not transposed
    )
    return quotient.reshape(rows.shape)


def _checked(result: Floats, status: int) -> Floats:
    if status:
        raise np.linalg.LinAlgError("the matrix is singular, or not positive definite")
    return result
