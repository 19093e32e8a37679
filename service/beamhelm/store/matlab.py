"""The variables of a MATLAB file of any version: structs as dicts, cells as lists or arrays."""

from pathlib import Path
from typing import Any

import numpy as np

from beamhelm.core.errors import BeamhelmError

MAX_NESTING = 8
MAX_VALUES = 30_000
MAX_NUMBERS = 20_000_000
"""HDF5 compresses and shares its contents, so a small file could unfold without end."""


def read_matlab(path: Path, preferred: str) -> dict[str, Any]:
    """Every variable, or just the `preferred` one if the file has it."""
    from scipy.io import matlab

    try:
        if matlab.matfile_version(path)[0] == 2:
            return _Version73().read(path, preferred)
        variables: dict[str, Any] = matlab.loadmat(path, simplify_cells=True)
    # SciPy and h5py report damage with anything from zlib.error to IndexError.
    except Exception as error:
        raise BeamhelmError(f"{path}: cannot be read as a MATLAB file: {error}") from error
    return {preferred: variables[preferred]} if preferred in variables else variables


class _Version73:
    """An HDF5 file, in which every array has its axes in reverse order."""

    def __init__(self) -> None:
        self._values = self._numbers = 0

    def read(self, path: Path, preferred: str) -> dict[str, Any]:
        import h5py

        with h5py.File(path) as file:
            names = [preferred] if preferred in file else [n for n in file if n[0] != "#"]
            return {name: self._value(file[name], 0) for name in names}

    def _value(self, node: Any, depth: int) -> Any:
        self._values += 1
        self._numbers += getattr(node, "size", 0) or 0
        if self._values > MAX_VALUES or self._numbers > MAX_NUMBERS:
            raise ValueError("it holds too much; save only the matrix and its names")
        if depth > MAX_NESTING or node.attrs.get("MATLAB_empty"):
            return ""
        if not hasattr(node, "dtype"):
            return self._struct(node, depth)
        data = np.asarray(node[()]).T
        if data.dtype.hasobject:
            cells = np.empty(data.size, object)
            for at, reference in enumerate(data.ravel(order="F")):
                cells[at] = self._value(node.file[reference], depth + 1)
            return cells
        if node.attrs.get("MATLAB_class") == b"char":
            lines = [row.astype("<u2").tobytes().decode("utf-16-le") for row in np.atleast_2d(data)]
            return lines[0] if len(lines) == 1 else np.array(lines)
        return data.squeeze()

    def _struct(self, group: Any, depth: int) -> Any:
        """In an array of structs, each field lists its value in every element, and has no class."""
        fields = {name: self._value(node, depth + 1) for name, node in group.items()}
        if any("MATLAB_class" in node.attrs for node in group.values()):
            return fields
        return [dict(zip(fields, one, strict=True)) for one in zip(*fields.values(), strict=True)]
