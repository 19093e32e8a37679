"""Runs the orbit paper's trained networks on one orbit without torch, several times faster.

Batch normalisation and the output's scaling are folded into the weights once, at loading.
"""

import numpy as np

from beamhelm.core.arrays import Arrays, Floats
from beamhelm.loops.orbit.learned.feed_down import Weights

_BATCH_NORM_EPS = 1e-5


class _Block:
    """Convolution, normalisation, ReLU and pooling, on arrays indexed [place, channel]."""

    def __init__(self, state: Arrays, branch: str, layer: int, length: int) -> None:
        kernel, norm = state[f"{branch}.{layer}.weight"], f"{branch}.{layer + 1}"
        gain = state[f"{norm}.weight"] / np.sqrt(state[f"{norm}.running_var"] + _BATCH_NORM_EPS)
        centred = state[f"{branch}.{layer}.bias"] - state[f"{norm}.running_mean"]
        self.channels, before, width = kernel.shape
        self.length = (length + 1) // 2
        self._weights = np.ascontiguousarray(kernel.T.reshape(-1, self.channels) * gain)
        # Adding the bias last is the same, and lets one maximum serve as the ReLU.
        self._bias = np.tile(gain * centred + state[f"{norm}.bias"], (self.length, 1))
        self._cutoff = -self._bias
        self._padded = np.zeros((length + width - 1, before), np.float32)
        self.input = self._padded[width // 2 : width // 2 + length]
        # Even places come first and odd ones second, so that pooling compares two halves.
        even = 2 * np.arange(self.length)
        self._windows = np.append(even, np.minimum(even + 1, length - 1))[:, None] + np.arange(
            width
        )
        self._patches = np.empty((*self._windows.shape, before), np.float32)
        self._rows = self._patches.reshape(2 * self.length, -1)
        self._sums = np.empty((2 * self.length, self.channels), np.float32)
        self._even, self._odd = np.split(self._sums, 2)

    def run(self, output: Weights) -> None:
        self._padded.take(self._windows, 0, self._patches, "clip")
        self._rows.dot(self._weights, self._sums)
        np.maximum(self._even, self._odd, out=output)
        np.maximum(output, self._cutoff, out=output)
        output += self._bias


def _layers(state: Arrays, branch: str, dimensions: int) -> list[int]:
    """The numbers of a branch's convolutions (3 dimensions) or dense layers (2)."""
    return sorted(
        int(key.split(".")[1])
        for key, weight in state.items()
        if key.startswith(f"{branch}.") and key.endswith(".weight") and weight.ndim == dimensions
    )


class FoldedConvolutions:
    """From one type of device to a branch's features. It reuses its buffers."""

    def __init__(self, state: Arrays, branch: str, devices: str, count: int) -> None:
        self._low, self._span = float(state[f"{devices}.low"]), float(state[f"{devices}.span"])
        blocks, shape = list[_Block](), (count // 2, 2)
        for layer in _layers(state, branch, 3):
            blocks.append(_Block(state, branch, layer, shape[0]))
            shape = (blocks[-1].length, blocks[-1].channels)
        features = np.empty(shape, np.float32)
        first, *outputs = *(block.input for block in blocks), features
        self._planes, self._features = first.T, features.reshape(-1)
        self._blocks = list(zip(blocks, outputs, strict=True))
        # torch flattens channel by channel, and we flatten place by place.
        self.order = np.arange(features.size).reshape(shape[::-1]).T.ravel()
        """Where torch has each feature."""

    def __call__(self, values: Floats) -> Weights:
        self._planes[:] = ((values - self._low) / self._span).reshape(2, -1)
        for block, output in self._blocks:
            block.run(output)
        return self._features


class FoldedController:
    """From the uncorrected orbit (m) to absolute kicks (rad)."""

    def __init__(self, state: Arrays, bpms: int) -> None:
        self._features = FoldedConvolutions(state, "layers", "bpms", bpms)
        self._dense: list[tuple[Weights, Weights]] = [
            (state[f"layers.{layer}.weight"], state[f"layers.{layer}.bias"])
            for layer in _layers(state, "layers", 2)
        ]
        weight, bias = self._dense[0]
        self._dense[0] = np.ascontiguousarray(weight[:, self._features.order]), bias
        weight, bias = self._dense.pop()
        span = state["kicks.span"]
        self._last = (weight * span, (bias * span + state["kicks.low"]).astype(float))

    def __call__(self, uncorrected: Floats) -> Floats:
        values = self._features(uncorrected)
        for weight, bias in self._dense:
            values = np.maximum(weight.dot(values) + bias, 0)
        kicks: Floats = self._last[0].dot(values) + self._last[1]
        return kicks
