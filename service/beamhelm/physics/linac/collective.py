"""The longitudinal forces of a bunch on itself that Cheetah lacks: short-range wakes and CSR."""

from abc import abstractmethod

import numpy as np
import torch
from cheetah import ParticleBeam
from scipy.constants import epsilon_0
from scipy.ndimage import gaussian_filter1d

from beamhelm.core.arrays import Floats
from beamhelm.physics.linac.optics import ThinElement

BINS = 512
SPAN_SIGMAS = 5.0


class LineKick(ThinElement):
    """An energy change that depends only on the charge's distribution along the bunch.

    `strength` multiplies it.
    """

    def __init__(self, strength: torch.Tensor | None, name: str | None) -> None:
        super().__init__(name=name)
        self.strength = torch.tensor(1.0) if strength is None else strength

    @abstractmethod
    def loss_ev(self, charge_c: Floats, bin_m: float) -> Floats:
        """The energy lost in each bin, given the charge in each. The head comes first."""

    def move(self, particles: torch.Tensor, beam: ParticleBeam) -> None:
        tau = particles[4].numpy()
        bin_m = 2 * SPAN_SIGMAS * float(tau.std()) / BINS
        if not 0 < bin_m < np.inf:
            return
        bins = np.clip((tau - tau.mean()) / bin_m + BINS / 2, 0, BINS - 1).astype(np.int32)
        charges = (beam.particle_charges.abs() * beam.survival_probabilities).numpy()
        line = np.asarray(np.bincount(bins, charges, BINS), np.float64)
        loss = self.loss_ev(line, bin_m) * float(self.strength / beam.p0c)
        particles[5] -= torch.from_numpy(loss.astype(tau.dtype).take(bins))


class Wake(LineKick):
    """The longitudinal wake of `active_length` metres of accelerating structure.

    The wake function is a sum of exponentials, `amplitudes` (V/C/m) times exp(-`decays` (1/m) s).
    """

    def __init__(
        self,
        active_length: torch.Tensor,
        amplitudes: torch.Tensor,
        decays: torch.Tensor,
        strength: torch.Tensor | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(strength, name)
        if amplitudes.ndim != 1 or amplitudes.shape != decays.shape or (decays <= 0).any():
            raise ValueError("amplitudes and decays must be lists of one length, decays positive")
        self.active_length, self.amplitudes, self.decays = active_length, amplitudes, decays

    def loss_ev(self, charge_c: Floats, bin_m: float) -> Floats:
        amplitudes, decays = self.amplitudes.double().numpy(), self.decays.double().numpy()
        integral = -np.expm1(-np.outer(_bin_edges(bin_m), decays)) @ (amplitudes / decays)
        wake = np.diff(integral) / bin_m
        return float(self.active_length) * np.convolve(charge_c, wake)[:BINS]


class Csr(LineKick):
    """Steady-state coherent synchrotron radiation in a bend of `arc_length` (m) and `angle` (rad).

    This is the one-dimensional model of Saldin, Schneidmiller and Yurkov, in free space:
    dE/ds = -2 / (4πε₀ (3R²)^⅓) ∫ λ′(z′) (z − z′)^-⅓ dz′, over the charge behind.

    A bend that is too short for the steady state, and the drift after a bend, take energy mostly
    in proportion to the line density. `transient` adds that loss, in units of λ / 4πε₀.
    """

    SMOOTHING_BINS = 1.5
    """The derivative of the line density would otherwise amplify shot noise."""

    def __init__(
        self,
        arc_length: torch.Tensor,
        angle: torch.Tensor,
        transient: torch.Tensor | None = None,
        strength: torch.Tensor | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(strength, name)
        self.arc_length, self.angle = arc_length, angle
        self.transient = torch.tensor(0.0) if transient is None else transient

    def loss_ev(self, charge_c: Floats, bin_m: float) -> Floats:
        slope = gaussian_filter1d(charge_c[::-1], self.SMOOTHING_BINS, order=1) / bin_m**2
        kernel = 1.5 * np.diff(_bin_edges(bin_m) ** (2 / 3))
        bend = np.cbrt(float(self.arc_length) * float(self.angle) ** 2 / 3)
        steady = 2 * bend * np.convolve(slope, kernel)[BINS - 1 :: -1]
        density = gaussian_filter1d(charge_c, self.SMOOTHING_BINS) / bin_m
        loss: Floats = (steady + float(self.transient) * density) / (4 * np.pi * epsilon_0)
        return loss


def _bin_edges(bin_m: float) -> Floats:
    """Distances from a bin's centre to the edges of those on one side: it feels half of itself."""
    return np.asarray(np.maximum(np.arange(BINS + 1) - 0.5, 0) * bin_m, np.float64)
