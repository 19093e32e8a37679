"""The convolutional layers of `paper-cnn`. Training and running loops use these same modules."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

SPOT_PIXELS, SPOT_FEATURES = 32, 6
CODES = 32
"""The numbers from which each projection is drawn."""
DENSE_GAIN = 0.02
"""The dense weights are small. Stored over this, they take steps of a size to match."""
_WIDTH, _LAST_WIDTH = 32, 16
_FAINT = 0.02**2
"""This fraction of a sketch's peak density keeps the logarithm of an empty pixel finite."""


def sketch_pixels(pixels: int) -> int:
    """The side of the coarse image that the decoder's convolutions start from."""
    return 32 if pixels > 48 else 16


class SpotEncoder(nn.Sequential):
    """From incoming spots [beam, 1, y, x] to a few features of their pattern."""

    def __init__(self) -> None:
        super().__init__(
            nn.Conv2d(1, 16, 4, 2, 1),
            nn.SiLU(),
            nn.Conv2d(16, 16, 4, 2, 1),
            nn.SiLU(),
            nn.Conv2d(16, 32, 3, 2, 1),
            nn.SiLU(),
            nn.Flatten(),
            nn.Linear(32 * (SPOT_PIXELS // 8) ** 2, 64),
            nn.SiLU(),
            nn.Linear(64, SPOT_FEATURES),
        )
        _initialise(self)


class ImageDecoder(nn.Module):
    """From a projection's codes to the logarithm of its density.

    Each projection has a dense layer that gives a coarse sketch, and a few constant feature maps.
    All share the convolutions, which upsample by pixel shuffling: no layer runs at full size.
    """

    roots: Tensor
    log_means: Tensor

    def __init__(self, projections: int, pixels: int) -> None:
        super().__init__()
        side = sketch_pixels(pixels)
        self._pixels, self._zoom = pixels, math.ceil(pixels / side)
        # One parameter for each projection, so that a step updates only those that it drew.
        self.dense = nn.ParameterList(torch.zeros(CODES, side**2) for _ in range(projections))
        self.maps = nn.ParameterList(
            torch.zeros(8, side // 2, side // 2) for _ in range(projections)
        )
        self.register_buffer("roots", torch.zeros(projections, side, side))
        """The mean sketch: the square root of the density, over its peak."""
        self.register_buffer("log_means", torch.zeros(projections, pixels, pixels))
        self.first = nn.Conv2d(16, _WIDTH, 3, padding=1)
        self.middle = nn.Conv2d(_WIDTH, _WIDTH, 3, padding=1)
        self.up = nn.Conv2d(_WIDTH, 4 * _LAST_WIDTH, 3, padding=1)
        self.last = nn.Conv2d(_LAST_WIDTH, self._zoom**2, 3, padding=1)
        _initialise(self)
        # It starts by giving every beam the mean image.
        nn.init.zeros_(self.last.weight)

    def forward(self, projections: Sequence[int], codes: Tensor) -> Tensor:
        """`codes` is [projection, beam, code], and the result [projection, beam, pixel]."""
        maps = self._feature_maps(projections, codes).contiguous(memory_format=torch.channels_last)
        maps = functional.silu(self.first(maps))
        maps = maps + functional.silu(self.middle(maps))
        maps = functional.pixel_shuffle(functional.silu(self.up(maps)), 2)
        logits = functional.pixel_shuffle(self.last(maps), self._zoom).float()
        if logits.shape[-1] != self._pixels:
            logits = functional.interpolate(logits, self._pixels, mode="bilinear")
        log_means = self.log_means[list(projections)].flatten(1)[:, None]
        return functional.log_softmax(logits.reshape(*codes.shape[:2], -1) + log_means, dim=-1)

    def _feature_maps(self, projections: Sequence[int], codes: Tensor) -> Tensor:
        """Each sketch, its logarithm over the mean one's, and the constant maps."""
        root = self.roots[list(projections), None]
        dense = torch.stack([self.dense[one] for one in projections])
        sketch = root + DENSE_GAIN * (codes @ dense).float().reshape(
            *codes.shape[:2], *root.shape[-2:]
        )
        ratio = torch.log((sketch.relu() ** 2 + _FAINT) / (root**2 + _FAINT))
        drawn = functional.pixel_unshuffle(torch.stack([2 * sketch, ratio / 2], dim=2), 2)
        maps = torch.stack([self.maps[one] for one in projections])[:, None]
        return torch.cat([drawn, maps.expand_as(drawn)], dim=2).flatten(0, 1)


def _initialise(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
            nn.init.zeros_(layer.get_parameter("bias"))
