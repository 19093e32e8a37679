"""What measurements have said of the latent vector, and how that fades."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from beamhelm.core.arrays import Floats


@dataclass(frozen=True, slots=True)
class Information:
    """A Gaussian likelihood: its cost is `latent @ precision @ latent - 2 pull @ latent`."""

    precision: Floats
    pull: Floats

    @classmethod
    def none(cls, size: int) -> Self:
        return cls(np.zeros((size, size)), np.zeros(size))

    @classmethod
    def from_fit(cls, latent: Floats, residual: Floats, jacobian: Floats) -> Self:
        return cls(jacobian.T @ jacobian, jacobian.T @ (jacobian @ latent - residual))

    def __add__(self, other: Self) -> Self:
        return type(self)(self.precision + other.precision, self.pull + other.pull)

    def cost(self, latent: Floats) -> float:
        return float(latent @ self.precision @ latent - 2 * self.pull @ latent)

    def faded(self, correlation: float) -> Self:
        """What it says of a later pulse, whose latent has this correlation with the earlier."""
        spread = np.eye(len(self.pull)) + (1 - correlation**2) * self.precision
        kept = np.linalg.solve(spread, np.column_stack([self.precision, self.pull]))
        return type(self)(correlation**2 * kept[:, :-1], correlation * kept[:, -1])
