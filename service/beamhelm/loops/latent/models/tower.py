"""Runs a trained stack of dense layers, with its Jacobian, without loading torch."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import count, takewhile
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from beamhelm.core.arrays import Arrays, Floats, Ints


@dataclass(frozen=True, eq=False)
class Layers:
    """SiLU layers. Towers that differ only in their outputs share them."""

    each: tuple[tuple[Floats, Floats], ...]
    """Weights [in, out] and biases."""
    precision: DTypeLike = np.float64

    def in_single_precision(self) -> "Layers":
        """For images. A fit keeps double precision, so that it replays on any processor."""
        single: Any = [(w.astype(np.float32), b.astype(np.float32)) for w, b in self.each]
        return Layers(tuple(single), np.float32)

    def __call__(self, inputs: Floats) -> Floats:
        return (self.at(inputs) if inputs.ndim == 1 else _Pass(self, inputs)).hidden

    def at(self, point: Floats) -> "_Pass":
        return _recent_pass(self, point.astype(np.float64).tobytes())


class _Pass:
    """The last layer's values for some inputs, and for a single point their slopes."""

    def __init__(self, layers: Layers, inputs: Floats) -> None:
        self._steps: list[tuple[Floats, Floats, Floats]] = []
        inputs = inputs.astype(layers.precision, copy=False)
        for weight, bias in layers.each:
            summed = inputs @ weight + bias
            # The sigmoid, by tanh, which cannot overflow.
            gate = 0.5 + 0.5 * np.tanh(0.5 * summed)
            inputs = summed * gate
            if inputs.ndim == 1:
                self._steps.append((weight, gate, inputs))
        self.hidden = inputs

    @cached_property
    def slopes(self) -> Floats:
        """[input, hidden]"""
        carried = None
        for weight, gate, value in self._steps:
            carried = (weight if carried is None else carried @ weight) * (
                gate + value * (1 - gate)
            )
        return np.eye(len(self.hidden)) if carried is None else carried


@lru_cache(maxsize=16)
def _recent_pass(layers: Layers, point: bytes) -> _Pass:
    """A fit, its intervals and the start of the next pulse's fit all ask for the same point."""
    return _Pass(layers, np.frombuffer(point))


@dataclass(frozen=True)
class Tower:
    """Hidden layers beside a linear short cut: `hidden(x) @ out + x @ direct + bias`."""

    hidden: Layers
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
        return cls(Layers(layers), get("out.weight"), get("direct.weight"), get("direct.bias"))

    def fed_by(self, matrix: Floats, offset: Floats) -> Self:
        """The tower whose input `x` stands for `x @ matrix + offset`."""
        layers = self.hidden.each
        first = [(matrix @ weight, bias + offset @ weight) for weight, bias in layers[:1]]
        return replace(
            self,
            hidden=Layers((*first, *layers[1:])),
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

    def __call__(self, inputs: Floats) -> Floats:
        return self.outputs(inputs, self.hidden(inputs))

    def outputs(self, inputs: Floats, hidden: Floats) -> Floats:
        return hidden @ self.out + inputs @ self.direct + self.bias

    def linearise(self, point: Floats) -> tuple[Floats, Floats]:
        """The outputs at one point, and their derivatives [input, output]."""
        passed = self.hidden.at(point)
        return self.outputs(point, passed.hidden), passed.slopes @ self.out + self.direct
