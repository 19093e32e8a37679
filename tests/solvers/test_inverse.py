import numpy as np
import pytest

from beamhelm.solvers.inverse import Inverse, strong_basis


@pytest.mark.parametrize("masked", [[], [3, 17], [0], list(range(20))])
def test_a_step_is_numpys_least_squares_however_the_gram_matrix_was_found(rng, masked):
    """Row 0 holds nearly all of column 0, which an update of the Gram matrix would round away."""
    matrix, error = rng.normal(size=(40, 6)), rng.normal(size=40)
    matrix[0, 0] = 1e9 if masked == [0] else 1.0
    weights, free = 1.0 - np.isin(np.arange(40), masked), np.arange(6) != 4
    inverse = Inverse(np.repeat([0, 1], 3), np.ones_like, np.ones(40))
    factors = inverse.of(matrix, weights, free)
    amplitudes = factors.amplitudes(error)
    step = factors.step(-amplitudes)
    expected = np.linalg.lstsq(matrix[:, free] * weights[:, None], -error * weights)[0]
    assert (step[4], step[free]) == (0, pytest.approx(expected))
    assert factors.effect(step) == pytest.approx(-amplitudes)
    assert inverse.of(matrix, weights.copy(), free.copy()) is factors


def test_the_strong_basis_is_orthonormal_and_leaves_out_weak_modes(rng):
    left = np.linalg.qr(rng.normal(size=(9, 3)))[0]
    basis = strong_basis(left * [0.01, 5.0, 0.004])
    assert np.abs(left.T @ basis) == pytest.approx(np.array([[0, 1], [1, 0], [0, 0]]), abs=1e-9)
