"""Saves and loads what a check or a procedure remembers from tick to tick."""

from typing import ClassVar, Self

import numpy as np

from beamhelm.core.protocols import State


class Checkpointed:
    """Keeps the attributes that `checkpointed` names: JSON values or NumPy arrays."""

    checkpointed: ClassVar[tuple[str, ...]]

    def save(self) -> State:
        values = {name: getattr(self, name) for name in self.checkpointed}
        return {
            name: {"array": value.tolist()} if isinstance(value, np.ndarray) else {"plain": value}
            for name, value in values.items()
        }

    def load(self, state: State) -> None:
        for name in self.checkpointed:
            kept = state[name]
            setattr(self, name, np.array(kept["array"]) if "array" in kept else kept["plain"])

    @classmethod
    def recall(cls, state: State) -> Self:
        """For a class that remembers every attribute it has."""
        recalled = cls.__new__(cls)
        recalled.load(state)
        return recalled
