"""Lumped elements, which stand in for stretches of magnets in a reduced lattice."""

from abc import abstractmethod

import cheetah
import numpy as np
import torch
from cheetah import ParticleBeam

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import momentum_ev

BetaAlpha = tuple[float, float]
"""Beta (m) and alpha."""


class ThinElement(cheetah.Element):  # type: ignore[misc]
    """An element of no length, which moves particles in Cheetah's coordinates.

    These are x, px, y, py, tau (m, positive towards the tail), the relative energy, and 1.
    """

    @abstractmethod
    def move(self, particles: torch.Tensor, beam: ParticleBeam) -> None:
        """Change `particles`, [coordinate, particle], which begin as a copy of `beam`'s."""

    def reference_after(self, energy: torch.Tensor) -> torch.Tensor:
        return energy

    def track(self, incoming: ParticleBeam) -> ParticleBeam:
        # One contiguous row for each coordinate makes every later step several times faster.
        particles = incoming.particles.T.clone(memory_format=torch.contiguous_format)
        self.move(particles, incoming)
        return ParticleBeam(
            particles.T,
            self.reference_after(incoming.energy),
            incoming.particle_charges,
            incoming.survival_probabilities,
            incoming.s,
            incoming.species,
        )

    def first_order_transfer_map(
        self, energy: torch.Tensor, species: cheetah.Species
    ) -> torch.Tensor:
        return torch.eye(7)

    @property
    def is_skippable(self) -> bool:
        return False

    def plot(self, *args: object, **kwargs: object) -> None:
        """Cheetah requires this; a thin element draws nothing."""


class Linear(ThinElement):
    """A fixed run of linear elements, as one matrix."""

    def __init__(self, matrix: torch.Tensor) -> None:
        super().__init__()
        self.matrix = matrix

    def move(self, particles: torch.Tensor, beam: ParticleBeam) -> None:
        torch.matmul(self.matrix.to(particles.dtype), beam.particles.T, out=particles)


class DesignEnergy(ThinElement):
    """The magnets from here on are set for `energy` (eV), whatever the RF has given the beam.

    Cheetah's reference follows a cavity's voltage and phase, which would hide an energy error
    from the compressors.
    """

    def __init__(self, energy: torch.Tensor, name: str | None = None) -> None:
        super().__init__(name=name)
        self.energy = energy

    def reference_after(self, energy: torch.Tensor) -> torch.Tensor:
        return self.energy.to(energy.dtype)

    def move(self, particles: torch.Tensor, beam: ParticleBeam) -> None:
        before, after = float(beam.energy), float(self.energy)
        particles[1:6:2] *= momentum_ev(before) / momentum_ev(after)
        particles[5] += (before - after) / momentum_ev(after)


class FollowBeam(ThinElement):
    """The magnets and the RF from here on follow the beam's mean energy and arrival time.

    This is what energy and phase feedbacks do, and what ELEGANT's `CHANGE_P0` does.
    """

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name=name)

    def track(self, incoming: ParticleBeam) -> ParticleBeam:
        alive = incoming.survival_probabilities
        tau, delta = incoming.particles.T[4:6] @ alive / alive.sum().clamp(min=1)
        outgoing = DesignEnergy(incoming.energy + delta * incoming.p0c, "follow").track(incoming)
        outgoing.particles[:, 4] -= tau
        return outgoing

    def move(self, particles: torch.Tensor, beam: ParticleBeam) -> None:
        """`track` does the work."""


class Compression(ThinElement):
    """tau += `r56` δ + `t566` δ² + `u5666` δ³, and a step in the horizontal dispersion.

    `dispersion` (m) and `dispersion_slope` (rad) give the step in x and x′ for each δ. Either may
    be a list, which goes on with the terms in δ², δ³ and so on.
    """

    def __init__(
        self,
        r56: torch.Tensor | None = None,
        t566: torch.Tensor | None = None,
        dispersion: torch.Tensor | None = None,
        u5666: torch.Tensor | None = None,
        dispersion_slope: torch.Tensor | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.r56, self.t566, self.u5666, self.dispersion, self.dispersion_slope = (
            torch.tensor(0.0) if value is None else value
            for value in (r56, t566, u5666, dispersion, dispersion_slope)
        )

    def move(self, particles: torch.Tensor, beam: ParticleBeam) -> None:
        x, px, _, _, tau, delta, _ = particles
        tau += _series([float(self.r56), float(self.t566), float(self.u5666)], delta)
        step, slope = (one.reshape(-1).tolist() for one in (self.dispersion, self.dispersion_slope))
        if any(step + slope):
            # These terms keep the linear map symplectic.
            tau += slope[0] * x - step[0] * px
            x += _series(step, delta)
            px += _series(slope, delta)


def _series(coefficients: list[float], delta: torch.Tensor) -> torch.Tensor:
    """The power series in δ that begins with its first power."""
    total = coefficients[-1] * delta
    for coefficient in coefficients[-2::-1]:
        total.add_(coefficient).mul_(delta)
    return total


class Match(ThinElement):
    """Quadrupoles that take the design beam to `beta` (m) and `alpha`, where it has no dispersion.

    The phase advances by `tune + chromaticity * δ` turns. Each parameter is a pair: x, then y.
    """

    def __init__(
        self,
        beta: torch.Tensor,
        alpha: torch.Tensor,
        tune: torch.Tensor,
        chromaticity: torch.Tensor | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.tune = tune
        self.chromaticity = torch.zeros(2) if chromaticity is None else chromaticity
        if any(pair.shape != (2,) for pair in (beta, alpha, tune, self.chromaticity)):
            raise ValueError("each parameter must be a pair, for x and y")
        if (beta <= 0).any():
            raise ValueError("beta must be positive")
        self.exit: list[BetaAlpha] = list(zip(beta.tolist(), alpha.tolist(), strict=True))
        self.entrance = self.exit

    def move(self, particles: torch.Tensor, beam: ParticleBeam) -> None:
        for plane in range(2):
            rows = particles[2 * plane : 2 * plane + 2]
            u, v = (
                torch.tensor(np.linalg.inv(_floquet(self.entrance[plane])), dtype=rows.dtype) @ rows
            )
            phase = 2 * torch.pi * (self.tune[plane] + self.chromaticity[plane] * particles[5])
            cos, sin = phase.cos(), phase.sin()
            turned = torch.stack([cos * u + sin * v, cos * v - sin * u])
            torch.matmul(
                torch.tensor(_floquet(self.exit[plane]), dtype=rows.dtype), turned, out=rows
            )


def transport(twiss: BetaAlpha, matrix: Floats) -> BetaAlpha:
    """Twiss parameters after one plane's 2×2 matrix, which may damp."""
    moved = matrix @ _floquet(twiss)
    sigma = moved @ moved.T / abs(np.linalg.det(moved))
    return float(sigma[0, 0]), float(-sigma[0, 1])


def _floquet(twiss: BetaAlpha) -> Floats:
    """From normalised coordinates to position and angle."""
    beta, alpha = twiss
    matrix: Floats = np.array([[beta, 0.0], [-alpha, 1.0]]) / np.sqrt(beta)
    return matrix
