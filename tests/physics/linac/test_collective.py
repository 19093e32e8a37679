"""Wakes, CSR and space charge against closed forms."""

import cheetah
import numpy as np
import pytest
import torch
from scipy.constants import epsilon_0
from scipy.special import erfc, gamma, ndtri, pbdv
from scipy.stats import qmc

from beamhelm.core.beam import ELECTRON_EV
from beamhelm.physics.linac.collective import Csr, Wake
from beamhelm.physics.linac.space_charge import CentredSpaceCharge

CHARGE, LENGTH, COUNT = 1e-9, 100e-6, 100_000


def beam_of(particles, energy_ev):
    count = len(particles)
    rows = np.hstack([particles, np.ones((count, 1))])
    charges = torch.full((count,), CHARGE / count, dtype=torch.float64)
    energy = torch.tensor(energy_ev, dtype=torch.float64)
    return cheetah.ParticleBeam(torch.tensor(rows), energy, charges, dtype=torch.float64)


def gain_along_a_gaussian(element):
    """Each particle's distance behind the centre in rms lengths, and its gain in eV."""
    particles = np.zeros((COUNT, 6))
    behind = ndtri((np.arange(COUNT) + 0.5) / COUNT)
    particles[:, 4] = 3e-3 + behind * LENGTH
    beam = beam_of(particles, 1e9)
    gain = (element.track(beam).p * beam.p0c).numpy()
    core = np.abs(behind) < 3
    return behind[core], gain[core], gain.mean()


def test_wake_of_a_gaussian_bunch():
    amplitudes, decays = np.array([1e14, 5e13]), np.array([200.0, 9000.0])
    wake = Wake(torch.tensor(3.0), torch.tensor(amplitudes), torch.tensor(decays))
    behind, gain, _ = gain_along_a_gaussian(wake)
    k = decays[:, None] * LENGTH
    potential = amplitudes @ (np.exp(k**2 / 2 - k * behind) * erfc((k - behind) / 2**0.5) / 2)
    expected = -3.0 * CHARGE * potential
    assert np.abs(gain - expected).max() < 0.01 * np.abs(expected).max()


def test_csr_of_a_gaussian_bunch():
    arc, radius = 0.5, 10.0
    behind, gain, mean = gain_along_a_gaussian(Csr(torch.tensor(arc), torch.tensor(arc / radius)))
    scale = CHARGE * arc / (4 * np.pi * epsilon_0 * radius ** (2 / 3) * LENGTH ** (4 / 3))
    # The integral over a Gaussian is a parabolic cylinder function.
    form = np.exp(-(behind**2) / 4) * pbdv(1 / 3, behind)[0] * gamma(2 / 3) / (2 * np.pi) ** 0.5
    expected = -2 / 3 ** (1 / 3) * scale * form
    assert np.abs(gain - expected).max() < 0.025 * np.abs(expected).max()
    # The radiated power, from the spectrum rather than from the wake (Schiff, 1946).
    assert mean == pytest.approx(-scale * gamma(5 / 6) / (6 ** (1 / 3) * np.pi**0.5), rel=0.005)
    assert gain[behind < -1.5].min() > 0, "the head gains what the tail radiates"


def test_space_charge_of_a_ball_off_the_axis():
    energy_ev, radius, path = 1.261e6, 1e-3, 1e-4
    lorentz = energy_ev / ELECTRON_EV
    speed = (1 - lorentz**-2) ** 0.5
    points = 2 * qmc.Sobol(3, seed=1).random_base2(15) - 1
    points = radius * points[np.linalg.norm(points, axis=1) < 1]
    particles = np.zeros((len(points), 6))
    particles[:, [0, 2, 4]] = points / [1, 1, lorentz * speed] + [2e-3, 0, 1e-3]
    beam = beam_of(particles, energy_ev)
    kick = CentredSpaceCharge(torch.tensor(path), (24, 24, 24)).double()
    angle = kick.track(beam).px.numpy()
    # At rest the field grows linearly; the magnetic force then cancels all but 1/γ of it.
    field_per_m = CHARGE / (4 * np.pi * epsilon_0 * radius**3)
    expected = field_per_m / lorentz * path / (speed * float(beam.p0c))
    core = np.linalg.norm(points, axis=1) < 0.7 * radius
    assert np.polyfit(points[core, 0], angle[core], 1)[0] == pytest.approx(expected, rel=0.03)
    assert abs(angle.mean()) < 1e-3 * angle.std(), "a bunch cannot steer itself"
