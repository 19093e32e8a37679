"""The encoder-decoder as torch trains it. `loops.latent.models` runs the trained weights."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from beamhelm.core.arrays import Floats, Mask
from beamhelm.studies.latent.training.targets import Targets

SHAPE_FEATURES = 160
_OUTLINE_WEIGHT = 0.3
_FEW_INPUTS = 12


def batch_size(beams: int) -> int:
    return int(np.clip(beams // 50, 16, 128))


class TorchTower(nn.Module):
    """SiLU layers beside a linear short cut. It starts as the short cut alone."""

    def __init__(self, widths: list[int], outputs: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))
        self.out = nn.Linear(widths[-1], outputs, bias=False)
        self.direct = nn.Linear(widths[0], outputs)
        nn.init.zeros_(self.out.weight)
        for layer in self.layers:
            # Larger than torch's default, or the first epochs go by in SiLU's linear part.
            nn.init.normal_(layer.get_parameter("weight"), std=_fan_in(layer) ** -0.5)

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = inputs
        for layer in self.layers:
            hidden = functional.silu(layer(hidden))
        outputs: Tensor = self.out(hidden) + self.direct(inputs)
        return outputs

    def start_from(self, matrix: Floats) -> None:
        """Make the short cut `inputs @ matrix`."""
        with torch.no_grad():
            self.direct.weight.copy_(torch.tensor(matrix.T))
            self.direct.bias.zero_()


def _fan_in(layer: nn.Module) -> int:
    return layer.get_parameter("weight").shape[1]


class EncoderDecoder(nn.Module):
    """Input features to a latent, and from there to each place's numbers and (z,E) outline.

    The encoder is linear unless the latent has too few dimensions to hold the inputs. The latent's
    prior is then as simple as that of the inputs, and what no TCAV can see is a flat subspace.
    """

    weights: Tensor

    def __init__(self, targets: Targets, transverse: Mask, latent: int, curved: bool) -> None:
        super().__init__()
        features = targets.features.shape[1]
        self.encoder = TorchTower([features, 64, 64] if curved else [features], latent)
        self.encoder.out.requires_grad_(curved)
        hidden = [160] * 3 if latent <= _FEW_INPUTS else [192] * 4
        self.longitudinal = TorchTower([latent, *hidden], int((~transverse).sum()))
        self.transverse = TorchTower([latent, 96, 96], int(transverse.sum()))
        self.shape = TorchTower([latent, 128, 128, SHAPE_FEATURES], targets.outlines.shape[1])
        self.register_buffer("weights", torch.tensor(targets.weights, dtype=torch.float32))
        self.shape.start_from(np.zeros((latent, targets.outlines.shape[1])))
        self._start_linear(targets, latent)

    def loss(self, features: Tensor, numbers: Tensor, outlines: Tensor) -> Tensor:
        """`numbers` are standardised, with the longitudinal ones first."""
        latent = self.encoder(features)
        predicted = torch.cat([self.longitudinal(latent), self.transverse(latent)], dim=1)
        # Nearly absolute errors: an output that is already good keeps being improved.
        errors = functional.smooth_l1_loss(predicted, numbers, reduction="none", beta=0.02)
        outline = functional.mse_loss(self.shape(latent), outlines)
        return errors.mean(dim=0) @ self.weights + _OUTLINE_WEIGHT * outline

    def _start_linear(self, targets: Targets, latent: int) -> None:
        """Start from the best linear model with so many dimensions: reduced-rank regression."""
        features, numbers = targets.features.astype(np.float64), targets.numbers
        variances, axes = np.linalg.eigh(features.T @ features / len(features))
        whiten = axes / np.sqrt(variances + 1e-2)
        slopes = whiten.T @ (features.T @ numbers) / len(features)
        best = np.linalg.svd(slopes * np.sqrt(targets.weights), full_matrices=False)[0][:, :latent]
        spare = 1e-2 * torch.randn(len(best), latent - best.shape[1]).numpy()
        directions = np.hstack([best, spare])
        self.encoder.start_from(whiten @ directions)
        split = self.longitudinal.direct.out_features
        self.longitudinal.start_from(directions.T @ slopes[:, :split])
        self.transverse.start_from(directions.T @ slopes[:, split:])
