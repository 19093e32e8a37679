"""Camera frames in files: NumPy, HDF5, MATLAB, TIFF, PNG, text, and our own exports."""

import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from beamhelm.core.camera import MAX_FRAME_PIXELS, Frame
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.files import check_file
from beamhelm.core.text import first_few
from beamhelm.store import containers
from beamhelm.store.containers import Stack
from beamhelm.store.shot_axis import check_shot_axis

_LISTED = 20
# The last index of a cell or struct array, or the number of a member named like `shot_0012`.
_SHOT_NUMBER = re.compile(
    r"(.*(?:\{|(?:^|/)(?:(?:shot|frame|pulse)[ _-]?)?))(\d{1,18})((?:[}/].*)?)", re.IGNORECASE
)
# What the libraries raise on a file that is cut short or corrupt.
_DAMAGE = (OSError, ValueError, EOFError, LookupError, TypeError, RuntimeError, SyntaxError)


@dataclass(frozen=True)
class Shots:
    """One image or one stack of them. A frame is read when it is asked for, as [row, column]."""

    path: Path
    stack: Stack

    def __len__(self) -> int:
        return self.stack.count

    def __iter__(self) -> Iterator[Frame]:
        return (self[shot] for shot in range(len(self)))

    def __getitem__(self, shot: int) -> Frame:
        if not 0 <= shot < len(self):
            raise BeamhelmError(f"{self.path}: no shot {shot}; they run from 0 to {len(self) - 1}")
        with _reading(self.path):
            frame = self.stack.read(shot)
            return np.array(frame, frame.dtype.newbyteorder("="), order="C")


@contextmanager
def open_frames(path: Path, name: str | None = None, camera: str | None = None) -> Iterator[Shots]:
    """The file's only image or stack, or the one that is named. In an export, `camera` names it."""
    with ExitStack() as held:
        with _reading(path):
            found = list(_reader(path)(path, held))
            exported = any(stack.export for stack in found)
            stack = _choose(found, name or camera) if exported else _choose(_gather(found), name)
            if stack.shape[0] * stack.shape[1] > MAX_FRAME_PIXELS:
                raise ValueError(f"a frame may have at most {MAX_FRAME_PIXELS} pixels")
            check_shot_axis(stack)
        yield Shots(path, stack)


def read_dark(path: Path, name: str | None = None) -> Frame:
    """The mean of a file's shots."""
    with open_frames(path, name) as shots:
        total = np.zeros(shots.stack.shape)
        with _reading(path):
            for frame in shots:
                total += frame
        return (total / len(shots)).astype(np.float32)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, zipfile.BadZipFile, zlib.error) as error:
        raise BeamhelmError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def _reader(path: Path) -> Callable[[Path, ExitStack], Iterator[Stack]]:
    """Go by the contents: `.mat` is two formats, and HDF5 has a dozen suffixes."""
    check_file(path)
    with path.open("rb") as file:
        start = file.read(8)
    matlab = start.startswith(b"MATLAB")
    if start.startswith(b"\x93NUMPY"):
        return containers.in_npy
    if start.startswith(b"PK\x03"):
        return containers.in_npz
    if start.startswith((b"\x89PNG", b"II*", b"II+", b"MM\0")):
        return containers.in_picture
    if h5py.is_hdf5(path):
        return containers.in_matlab_73 if matlab else containers.in_hdf5
    if matlab:
        return containers.in_matlab_5
    return containers.in_text


def _gather(found: list[Stack]) -> list[Stack]:
    """Join single images of one size, whose names differ only in a shot number, into a stack."""
    series: dict[tuple[str, tuple[int, int]], list[tuple[int, Stack]]] = {}
    for stack in found:
        match = _SHOT_NUMBER.fullmatch(stack.name) if stack.count == 1 else None
        name, number = (f"{match[1]}*{match[3]}", int(match[2])) if match else (stack.name, 0)
        series.setdefault((name, stack.shape), []).append((number, stack))
    return [
        _joined(name, [stack for _, stack in sorted(members, key=lambda member: member[0])])
        for (name, _), members in series.items()
    ]


def _joined(name: str, members: list[Stack]) -> Stack:
    if len(members) == 1:
        return members[0]
    return Stack(name, len(members), members[0].shape, lambda shot: members[shot].read(0))


def _choose(stacks: list[Stack], name: str | None) -> Stack:
    if not stacks:
        raise ValueError(
            f"no image in it: no array of numbers is {containers.MIN_SIDE_PX} or more on two sides"
        )
    named = stacks if name is None else [s for s in stacks if s.name == name.lstrip("/")]
    if len(named) == 1:
        return named[0]
    problem = f"no image is named {name!r}" if name and not named else "it holds several images"
    lines = [
        f"{s.name}: {s.shape[1]} columns by {s.shape[0]} rows, {s.count} "
        + ("shot" if s.count == 1 else "shots")
        for s in stacks
    ]
    raise ValueError(
        "\n  ".join([f"{problem}; choose one with --name:", *first_few(lines, _LISTED)])
    )
