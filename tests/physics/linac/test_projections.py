"""Moments, projections, scalars and the error measure."""

import numpy as np
import pytest
from scipy.constants import speed_of_light
from scipy.special import erf

from beamhelm.core.beam import ELECTRON_EV, PAIRS, Cloud, X, Z, total_variation, window_edges
from beamhelm.core.errors import BeamhelmError
from beamhelm.physics.linac.projections import observe

SIZES = np.array([1e-4, 1e-5, 2e-4, 1e-5, 3e-5, 1e6])


def gaussian(count):
    return np.random.default_rng(0).standard_normal((6, count)) * SIZES[:, None]


def look(coordinates, pixels=32, **more):
    cloud = Cloud(coordinates, 1e9, 1e-9, **more)
    return observe(cloud, [cloud], 1e-3, pixels)


@pytest.mark.parametrize("weighted", [False, True])
def test_projections_are_numpys_histograms(weighted):
    rng = np.random.default_rng(1)
    coordinates = (rng.normal(size=(6, 6)) @ rng.standard_t(4, (6, 5000)) + 3) * SIZES[:, None]
    weights = rng.dirichlet(np.ones(5000)) if weighted else None
    beam = look(coordinates, weights=weights)
    np.testing.assert_allclose(beam.covariance[0], np.cov(coordinates, aweights=weights, ddof=0))
    edges = window_edges(np.average(coordinates, 1, weights), beam.size[0], 32)
    for shape, (i, j) in zip(beam.shapes[0], PAIRS, strict=True):
        counts = np.histogram2d(coordinates[j], coordinates[i], edges[[j, i]], weights=weights)[0]
        np.testing.assert_allclose(shape, counts / counts.sum(), atol=1e-7)


def test_scalars_of_two_gaussian_bunches():
    coordinates = gaussian(200_000)
    coordinates[Z, 150_000:] = coordinates[Z, 150_000:] / 2 - 150e-6
    peak_a = 0.75e-9 * speed_of_light / (np.sqrt(2 * np.pi) * 30e-6)
    length = np.sqrt(0.75 * 30**2 + 0.25 * 15**2 + 0.75 * 0.25 * 150**2) * 1e-6
    emittance = 1e-9 * 1e9 / ELECTRON_EV
    expected = [1e-9, length, peak_a, 1e6, emittance, 2 * emittance, 30e-6, 15e-6, 150e-6]
    np.testing.assert_allclose(look(coordinates, leading=150_000).scalars[0], expected, rtol=0.02)


@pytest.mark.parametrize("shift", [0.0, 1.0, 20.0])
def test_error_of_a_shifted_gaussian(shift):
    truth = look(gaussian(200_000))
    centroid = truth.centroid + shift * SIZES * np.eye(6)[X]
    error = total_variation(truth, centroid, truth.size, truth.shapes)[0]
    np.testing.assert_allclose(error[:5], erf(shift / 8**0.5), atol=0.01)
    np.testing.assert_allclose(error[5:], 0, atol=1e-5)


def test_a_flat_beam_is_refused():
    with pytest.raises(BeamhelmError, match="size in z"):
        look(gaussian(100) * (np.arange(6) != Z)[:, None])
