"""Runs a trained stack of dense layers, with its Jacobian, without loading torch."""

from dataclasses import dataclass, replace
from itertools import count, takewhile
from typing import Self

import numpy as np

from beamhelm.core.arrays import Arrays, Floats, Ints


@dataclass(frozen=True)
class Tower:
    """SiLU layers beside a linear short cut: `hidden(x) @ out + x @ direct + bias`."""

    layers: tuple[tuple[Floats, Floats], ...]
    """Weights [in, out] and biases."""
    out: Floats
    direct: Floats
    bias: Floats

    @classmethod
    def from_arrays(cls, arrays: Arrays, name: str) -> Self:
        """From the state of a trained `TorchTower`."""

        def get(key: str) -> Floats:
            return np.array(arrays[f"{name}.{key}"].T, np.float64, order="C")

        depths = takewhile(lambda depth: f"{name}.layers.{depth}.bias" in arrays, count())
        layers = tuple((get(f"layers.{d}.weight"), get(f"layers.{d}.bias")) for d in depths)
        return cls(layers, get("out.weight"), get("direct.weight"), get("direct.bias"))

    def fed_by(self, matrix: Floats, offset: Floats) -> Self:
        """The tower whose input `x` stands for `x @ matrix + offset`."""
        first = [(matrix @ weight, bias + offset @ weight) for weight, bias in self.layers[:1]]
        return replace(
            self,
            layers=(*first, *self.layers[1:]),
            direct=matrix @ self.direct,
            bias=self.bias + offset @ self.direct,
        )

    def scaled(self, scale: Floats, offset: Floats) -> Self:
        """The tower whose output is this one's times `scale`, plus `offset`."""
        bias = self.bias * scale + offset
        return replace(self, out=self.out * scale, direct=self.direct * scale, bias=bias)

    def only(self, outputs: Ints) -> Self:
        out, direct = self.out.take(outputs, axis=1), self.direct.take(outputs, axis=1)
        return replace(self, out=out, direct=direct, bias=self.bias[outputs])

    def hidden(self, inputs: Floats) -> Floats:
        for weight, bias in self.layers:
            summed = inputs @ weight + bias
            inputs = summed * _sigmoid(summed)
        return inputs

    def __call__(self, inputs: Floats) -> Floats:
        return self.outputs(inputs, self.hidden(inputs))

    def outputs(self, inputs: Floats, hidden: Floats) -> Floats:
        return hidden @ self.out + inputs @ self.direct + self.bias

    def linearise(self, point: Floats) -> Floats:
        """The outputs at one point in row 0, and their derivative by each input in the rest."""
        start = carried = np.vstack([point, np.eye(len(point))])
        for weight, bias in self.layers:
            carried = carried @ weight
            summed = carried[0] + bias
            gate = _sigmoid(summed)
            carried *= gate * (1 + summed * (1 - gate))
            carried[0] = summed * gate
        result: Floats = carried @ self.out + start @ self.direct
        result[0] += self.bias
        return result


def _sigmoid(values: Floats) -> Floats:
    # tanh cannot overflow.
    gate: Floats = 0.5 + 0.5 * np.tanh(0.5 * values)
    return gate
