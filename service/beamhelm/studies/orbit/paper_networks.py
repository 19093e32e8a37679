"""The orbit paper's networks. It gives no layer sizes, so these are ours.

All take and give SI. Orbits are (batch, BPMs) and kicks (batch, correctors), x before y.
"""

import math
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from beamhelm.core.arrays import Floats

BPM_CHANNELS = (16, 32, 64)
KICK_CHANNELS = (16, 32)
KERNEL = 5
FUSION_WIDTH = 128
MLP_WIDTHS = (512, 256)


class MinMax(nn.Module):
    """Maps one type of device to [0, 1]."""

    low: Tensor
    span: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("low", torch.zeros(()))
        self.register_buffer("span", torch.ones(()))

    def cover(self, values: Floats) -> None:
        self.low.fill_(float(values.min()))
        self.span.fill_(float(values.max() - values.min()) or 1.0)

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.low) / self.span

    def undo(self, scaled: Tensor) -> Tensor:
        return scaled * self.span + self.low


def _convolutions(signals: int, channels: Sequence[int]) -> tuple[nn.Sequential, int]:
    """The paper's blocks along the ring, with the planes as channels; and their output's size."""
    layers: list[nn.Module] = [nn.Unflatten(1, (2, signals // 2))]
    for before, after in zip((2, *channels), channels, strict=False):
        layers += [
            nn.Conv1d(before, after, KERNEL, padding=KERNEL // 2),
            nn.BatchNorm1d(after),
            nn.ReLU(),
            nn.MaxPool1d(2, ceil_mode=True),
        ]
    length = math.ceil(signals // 2 / 2 ** len(channels))
    return nn.Sequential(*layers, nn.Flatten()), channels[-1] * length


class Controller(nn.Module):
    """From the uncorrected orbit to the absolute kicks that correct it."""

    def __init__(self, layers: nn.Sequential) -> None:
        super().__init__()
        self.bpms, self.kicks = MinMax(), MinMax()
        self.layers = layers

    @classmethod
    def convolutional(cls, bpms: int, correctors: int) -> Self:
        blocks, width = _convolutions(bpms, BPM_CHANNELS)
        return cls(blocks.append(nn.Linear(width, correctors)))

    @classmethod
    def perceptron(cls, bpms: int, correctors: int) -> Self:
        layers = nn.Sequential()
        for before, after in zip((bpms, *MLP_WIDTHS), MLP_WIDTHS, strict=False):
            layers.extend([nn.Linear(before, after), nn.ReLU()])
        return cls(layers.append(nn.Linear(MLP_WIDTHS[-1], correctors)))

    def forward(self, uncorrected: Tensor) -> Tensor:
        return self.kicks.undo(self.layers(self.bpms(uncorrected)))


class SystemModel(nn.Module):
    """From the uncorrected orbit and the kicks to the orbit that they give.

    The paper's two branches learn only what the nominal matrix leaves out. On their own they would
    answer no kicks but those that SVD happened to choose, and no loop could be closed on them.
    """

    response: Tensor
    residual_m: Tensor

    def __init__(self, response: Floats) -> None:
        super().__init__()
        bpms, correctors = response.shape
        self.bpms, self.kicks = MinMax(), MinMax()
        self.register_buffer("response", torch.tensor(response, dtype=torch.float32), False)
        self.register_buffer("residual_m", torch.ones(()))
        self.bpm_branch, bpm_width = _convolutions(bpms, BPM_CHANNELS)
        self.kick_branch, kick_width = _convolutions(correctors, KICK_CHANNELS)
        self.fusion = nn.Sequential(
            nn.Linear(bpm_width + kick_width, FUSION_WIDTH),
            nn.LayerNorm(FUSION_WIDTH),
            nn.ReLU(),
            nn.Linear(FUSION_WIDTH, bpms),
        )

    def forward(self, uncorrected: Tensor, kicks: Tensor) -> Tensor:
        branches = [self.bpm_branch(self.bpms(uncorrected)), self.kick_branch(self.kicks(kicks))]
        residual: Tensor = self.fusion(torch.cat(branches, dim=1))
        return uncorrected + kicks @ self.response.T + self.residual_m * residual


class ClosedLoop(nn.Module):
    """A controller that acts on a frozen system model, for fine-tuning."""

    def __init__(self, controller: Controller, system: SystemModel) -> None:
        super().__init__()
        self.controller = controller
        self.system = system.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.system.eval()  # Its batch statistics are frozen too.
        return self

    def forward(self, uncorrected: Tensor) -> Tensor:
        orbit: Tensor = self.system(uncorrected, self.controller(uncorrected))
        return orbit
