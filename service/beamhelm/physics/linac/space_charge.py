"""Cheetah's space charge, with its grid centred on the beam."""

import cheetah
import torch
from cheetah import ParticleBeam

_POSITIONS = [0, 2, 4]


class CentredSpaceCharge(cheetah.SpaceChargeKick):  # type: ignore[misc]
    """A kick that conserves the beam's momentum, wherever its centroid is.

    Cheetah 0.8.4 centres its grid on the axis rather than on the beam. It also deposits charge at
    cell centres but reads the field at cell corners, so that a bunch steers itself.
    """

    @classmethod
    def like(cls, kick: cheetah.SpaceChargeKick) -> "CentredSpaceCharge":
        return cls(**{feature: getattr(kick, feature) for feature in kick.defining_features})

    def _compute_forces(
        self, beam: ParticleBeam, coordinates: torch.Tensor, *grid: torch.Tensor
    ) -> torch.Tensor:
        alive = beam.survival_probabilities[..., None]
        centred = coordinates.clone()
        centred[..., _POSITIONS] -= (coordinates[..., _POSITIONS] * alive).sum(-2) / alive.sum()
        forces: torch.Tensor = super()._compute_forces(beam, centred, *grid)
        return forces

    def _array_rho(
        self, beam: ParticleBeam, coordinates: torch.Tensor, cell: torch.Tensor, half: torch.Tensor
    ) -> torch.Tensor:
        shifted = coordinates.clone()
        shifted[..., _POSITIONS] += cell / 2
        density: torch.Tensor = super()._array_rho(beam, shifted, cell, half)
        return density
