"""State that a recording keeps, so that a replay can start in the middle of a run."""

import base64
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ClassVar, Self

import numpy as np

State = dict[str, Any]
"""Whatever `json.dumps` takes."""
LARGE_BYTES = 500_000
_apart: ContextVar[dict[str, memoryview] | None] = ContextVar("apart", default=None)


@contextmanager
def large_arrays_apart() -> Iterator[dict[str, memoryview]]:
    """Meanwhile `encode` gives only a large array's `array_sha256`, and puts its bytes here.

    As JSON text, a large ring's matrix would take longer than a tick.
    """
    token = _apart.set(arrays := dict[str, memoryview]())
    try:
        yield arrays
    finally:
        _apart.reset(token)


def encode(value: Any) -> State:
    """A JSON value or a NumPy array. Arrays are kept as bytes: exact, NaN included, and quick."""
    if not isinstance(value, np.ndarray):
        return {"plain": value}
    form = {"dtype": value.dtype.str, "shape": value.shape}
    if value.nbytes > LARGE_BYTES and (arrays := _apart.get()) is not None:
        data = np.ascontiguousarray(value).data
        arrays[sha256 := hashlib.sha256(data).hexdigest()] = data
        return {"array_sha256": sha256} | form
    return {"bytes": base64.b64encode(value.tobytes()).decode()} | form


def decode(kept: Any) -> Any:
    """Undoes `encode`. Recordings of version 1 also hold bare values, and arrays as lists."""
    if not isinstance(kept, dict):
        return np.array(kept) if isinstance(kept, list) else kept
    if "bytes" in kept:
        data = bytearray(base64.b64decode(kept["bytes"]))
        return np.frombuffer(data, kept["dtype"]).reshape(kept["shape"])
    return np.array(kept["array"]) if "array" in kept else kept["plain"]


def _form(value: Any) -> object:
    return (value.ndim, value.shape[1:]) if isinstance(value, np.ndarray) else type(value)


class Checkpointed:
    """Saves and loads the attributes that `checkpointed` names: JSON values or NumPy arrays."""

    checkpointed: ClassVar[tuple[str, ...]] = ()

    def save(self) -> State:
        return {name: encode(getattr(self, name)) for name in self.checkpointed}

    def load(self, state: State) -> None:
        """An attribute that an older recording lacks keeps its present value."""
        for name in state.keys() & self.checkpointed:
            setattr(self, name, decode(state[name]))

    def load_alike(self, state: State) -> None:
        """For a file that may be damaged: raises `ValueError` unless each attribute keeps its type,
        and each array the shape of its rows. An attribute that is None may become anything."""
        before = {name: getattr(self, name) for name in self.checkpointed}
        Checkpointed.load(self, state)
        for name, old in before.items():
            if old is not None and _form(getattr(self, name)) != _form(old):
                raise ValueError(f"its {name.lstrip('_')} is damaged, or from another model")

    @classmethod
    def recall(cls, state: State) -> Self:
        """For a class that checkpoints every attribute it has."""
        recalled = cls.__new__(cls)
        recalled.load(state)
        return recalled
