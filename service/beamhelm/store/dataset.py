"""Data sets: a folder of HDF5 shards that grows in order and can be read while it grows.

A shard is named for the sample indices that it was made from, and appears by an atomic rename.
So a set is whole whenever its writer dies, and the last name says where to resume.
"""

import hashlib
import io
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np
from numpy.typing import ArrayLike, NDArray

from beamhelm.core.arrays import Arrays, Ints
from beamhelm.core.errors import BeamhelmError
from beamhelm.store.atomic import is_vacant, staged_folder, write_atomically
from beamhelm.store.manifest import Manifest

Rows = Arrays
"""Every array's first axis is the sample."""
Piece = dict[str, NDArray[Any]]

CHUNK_BYTES = 16_384
_SHARD = re.compile(r"(\d{9})-(\d{9})\.h5")


class _DatasetManifest(Manifest):
    noun = "data set"
    filename = "dataset.json"
    newest = 1
    settings: dict[str, Any]


def _compression() -> Any:
    """The shards' HDF5 filter. It is in an extra, so it is loaded only once a set is used."""
    import hdf5plugin

    return hdf5plugin.Zstd(1)


def pack(rows: Rows) -> bytes:
    """One compressed shard. A large row is a chunk of its own, so that it can be read alone."""
    if len({len(array) for array in rows.values()}) > 1:
        raise ValueError("the arrays of a shard differ in length")
    image = io.BytesIO()
    with h5py.File(image, "w") as file:
        for name, array in rows.items():
            if array.size == 0:
                file[name] = array
                continue
            per_chunk = min(len(array), max(1, CHUNK_BYTES * len(array) // array.nbytes))
            chunks = (per_chunk, *array.shape[1:])
            file.create_dataset(
                name,
                data=array,
                chunks=chunks,
                shuffle=array.itemsize > 1,
                fletcher32=True,
                **_compression(),
            )
    return image.getvalue()


class Dataset:
    """The shards that were complete when it was opened, and those appended through it."""

    def __init__(self, path: Path, manifest: _DatasetManifest) -> None:
        self.path = path
        self.settings: Mapping[str, Any] = manifest.settings
        self.next_index = 0
        """The first sample index that no shard was made from."""
        self._manifest = manifest
        self._shards: list[Path] = []
        self._starts = [0]
        for shard in sorted(path.iterdir()):
            if match := _SHARD.fullmatch(shard.name):
                if int(match[1]) != self.next_index:
                    raise BeamhelmError(f"{path}: no shard begins at sample {self.next_index}")
                self._add(shard, _length(shard), int(match[2]))

    @classmethod
    def open(cls, path: Path, kind: str) -> Self:
        return cls(path, _DatasetManifest.read(path, kind))

    @classmethod
    def create(
        cls, path: Path, kind: str, settings: Mapping[str, Any], constants: Arrays | None = None
    ) -> Self:
        """A new set, or the one already at `path` if it was begun with the same settings."""
        _compression()  # Without the extra, fail before anything is written.
        manifest = _DatasetManifest.new(kind=kind, settings=settings)
        if is_vacant(path):
            with staged_folder(path) as folder, h5py.File(folder / "constants.h5", "w") as file:
                file.update(constants or {})
                manifest.write(folder)
        dataset = cls.open(path, kind)
        for key in {**dataset.settings, **manifest.settings}:
            before, now = dataset.settings.get(key), manifest.settings.get(key)
            if before != now:
                raise BeamhelmError(
                    f"{path} was begun with {key} = {before!s:.60}, not {now!s:.60}; "
                    "resume it with the same settings, or name a new folder"
                )
        return dataset

    def __len__(self) -> int:
        return self._starts[-1]

    @cached_property
    def constants(self) -> Arrays:
        with _reading(self.path / "constants.h5") as file:
            return {name: np.asarray(file[name][()]) for name in file}

    @property
    def fingerprint(self) -> str:
        """Changes with the settings and the length."""
        content = f"{self._manifest.model_dump_json()} {len(self)}"
        return hashlib.sha256(content.encode()).hexdigest()[:16]

    def append(self, packed: bytes, indices: int | None = None) -> None:
        """Add a shard from `pack`. `indices` counts the samples tried, if some gave no row."""
        length = _length(io.BytesIO(packed))
        stop = self.next_index + (length if indices is None else indices)
        if stop > self.next_index:
            shard = self.path / f"{self.next_index:09d}-{stop:09d}.h5"
            write_atomically(shard, packed)
            self._add(shard, length, stop)

    def read(
        self, names: Iterable[str] | None = None, start: int = 0, stop: int | None = None
    ) -> Piece:
        return self.take(np.arange(*slice(start, stop).indices(len(self))), names)

    def take(self, indices: ArrayLike, names: Iterable[str] | None = None) -> Piece:
        """These rows, in the order given."""
        wanted: Ints = np.asarray(indices, np.int64)
        if not self._shards:
            raise BeamhelmError(f"{self.path}: this data set is still empty")
        if np.any((wanted < 0) | (wanted >= len(self))):
            raise IndexError(f"{self.path} has {len(self)} rows")
        owners = np.searchsorted(self._starts, wanted, side="right") - 1
        piece: Piece = {}
        for owner in np.unique(owners) if len(wanted) else [0]:
            places = np.flatnonzero(owners == owner)
            rows, order = np.unique(wanted[places] - self._starts[owner], return_inverse=True)
            with _reading(self._shards[owner]) as file:
                for name in piece or names or file:
                    block = _rows_of(file[name], rows)
                    if name not in piece:
                        piece[name] = np.empty((len(wanted), *block.shape[1:]), block.dtype)
                    piece[name][places] = block[order]
        return piece

    def _add(self, shard: Path, length: int, next_index: int) -> None:
        self.next_index = next_index
        if length:
            self._shards.append(shard)
            self._starts.append(self._starts[-1] + length)


def _rows_of(array: h5py.Dataset, rows: Ints) -> NDArray[Any]:
    """`rows` ascend. HDF5 reads a slice much faster than a list."""
    is_run = len(rows) and rows[-1] - rows[0] + 1 == len(rows)
    return np.asarray(array[rows[0] : rows[-1] + 1] if is_run else array[rows])


def _length(shard: Path | io.BytesIO) -> int:
    with _reading(shard) as file:
        return next((len(array) for array in file.values()), 0)


@contextmanager
def _reading(path: Path | io.BytesIO) -> Iterator[h5py.File]:
    _compression()  # Loading the filter registers it with HDF5.
    try:
        # A shard never changes, and network file systems often refuse locks.
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except (OSError, KeyError) as error:
        raise BeamhelmError(f"{path} is damaged: {error}") from error
