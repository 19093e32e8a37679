"""State that a recording keeps, so that a replay can start in the middle of a run."""

import base64
from typing import Any, ClassVar, Self

import numpy as np

State = dict[str, Any]
"""Whatever `json.dumps` takes."""


def encode(value: Any) -> State:
    """A JSON value or a NumPy array. Arrays are kept as bytes: exact, NaN included, and quick."""
    if not isinstance(value, np.ndarray):
        return {"plain": value}
    text = base64.b64encode(value.tobytes()).decode()
    return {"bytes": text, "dtype": value.dtype.str, "shape": value.shape}


def decode(kept: Any) -> Any:
    """Undoes `encode`. Recordings of version 1 also hold bare values, and arrays as lists."""
    if not isinstance(kept, dict):
        return np.array(kept) if isinstance(kept, list) else kept
    if "bytes" in kept:
        data = bytearray(base64.b64decode(kept["bytes"]))
        return np.frombuffer(data, kept["dtype"]).reshape(kept["shape"])
    return np.array(kept["array"]) if "array" in kept else kept["plain"]


class Checkpointed:
    """Saves and loads the attributes that `checkpointed` names: JSON values or NumPy arrays."""

    checkpointed: ClassVar[tuple[str, ...]] = ()

    def save(self) -> State:
        return {name: encode(getattr(self, name)) for name in self.checkpointed}

    def load(self, state: State) -> None:
        """An attribute that an older recording lacks keeps its present value."""
        for name in state.keys() & self.checkpointed:
            setattr(self, name, decode(state[name]))

    @classmethod
    def recall(cls, state: State) -> Self:
        """For a class that checkpoints every attribute it has."""
        recalled = cls.__new__(cls)
        recalled.load(state)
        return recalled
