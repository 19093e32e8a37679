"""Walks each file format for whatever could be camera frames. Faults raise ValueError."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from beamhelm.core.camera import Frame
from beamhelm.core.files import read_file
from beamhelm.store import text_image
from beamhelm.store.exported_frames import ExportedCamera, exported_cameras, is_export

MIN_SIDE_PX = 16
MAX_DEPTH = 64
MAX_UNPACKED_BYTES = 2**31


@dataclass(frozen=True)
class Stack:
    name: str
    count: int
    shape: tuple[int, int]
    """Rows and columns."""
    read: Callable[[int], Frame]
    export: ExportedCamera | None = None
    usual_axis: str = ""
    """Where the format keeps its shots, `first` or `last`, if this array can be read both ways."""


def in_npy(path: Path, held: ExitStack) -> Iterator[Stack]:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise ValueError(f"it is cut short, or is no plain array of numbers ({error})") from error
    yield from _in_array("", array)


def in_npz(path: Path, held: ExitStack) -> Iterator[Stack]:
    archive = held.enter_context(np.load(held.enter_context(path.open("rb"))))
    if sum(member.file_size for member in archive.zip.infolist()) > MAX_UNPACKED_BYTES:
        raise ValueError(f"it unpacks to over {MAX_UNPACKED_BYTES} bytes; save it as .npy or HDF5")
    for name, array in archive.items():
        yield from _in_array(name, np.asarray(array))


def in_picture(path: Path, held: ExitStack) -> Iterator[Stack]:
    from PIL import Image

    try:
        picture = held.enter_context(Image.open(path, formats=("TIFF", "PNG")))
    except Image.DecompressionBombError as error:
        raise ValueError(error) from error

    def read(page: int) -> Frame:
        picture.seek(page)
        # A TIFF's palette only colours its counts for display. A PNG's may be in any order.
        indexed = picture.mode == "P" and picture.format == "PNG"
        pixels = np.asarray(picture.convert("RGBA") if indexed else picture)
        return pixels if pixels.ndim == 2 else _grey(pixels)

    yield Stack("", getattr(picture, "n_frames", 1), (picture.height, picture.width), read)


def in_text(path: Path, held: ExitStack) -> Iterator[Stack]:
    try:
        text = read_file(path, text_image.MAX_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError("not a NumPy, HDF5, MATLAB, TIFF, PNG or UTF-8 text file") from error
    yield from _in_array("", text_image.parse_text_image(text, MIN_SIDE_PX))


def in_matlab_5(path: Path, held: ExitStack) -> Iterator[Stack]:
    from scipy.io.matlab import MatReadError, loadmat

    try:
        variables = loadmat(held.enter_context(path.open("rb")))
    except MatReadError as error:
        raise ValueError(error) from error
    for name, value in variables.items():
        yield from _in_matlab_value(name, value, 0)


def _in_matlab_value(name: str, value: object, depth: int) -> Iterator[Stack]:
    _check_depth(depth)
    if not isinstance(value, np.ndarray):
        return
    if not value.dtype.hasobject:
        yield from _in_array(name, value, shots_last=True)
        return
    for number, member in enumerate(value.ravel(order="F"), 1):
        label = name if value.size == 1 else f"{name}{{{number}}}"
        if value.dtype.names is None:
            yield from _in_matlab_value(label, member, depth + 1)
        for field in value.dtype.names or ():
            yield from _in_matlab_value(f"{label}/{field}", member[field], depth + 1)


def in_hdf5(path: Path, held: ExitStack) -> Iterator[Stack]:
    file = held.enter_context(h5py.File(path))
    if is_export(file):
        for camera in exported_cameras(file):
            rows, columns = np.atleast_2d(camera.frame(0)).shape
            yield Stack(camera.name, len(camera.shots), (rows, columns), camera.frame, camera)
        return
    for name, dataset in _datasets("", file, set(), 0):
        for stack in _in_array(name, dataset):
            _load_filters(dataset)
            yield stack


def _load_filters(dataset: Any) -> None:
    """areaDetector may compress with Blosc or LZ4, which HDF5 itself lacks."""
    settings = dataset.id.get_create_plist()
    filters = (settings.get_filter(index)[0] for index in range(settings.get_nfilters()))
    if not all(map(h5py.h5z.filter_avail, filters)):
        import hdf5plugin  # noqa: F401  (importing it registers them)


def in_matlab_73(path: Path, held: ExitStack) -> Iterator[Stack]:
    """HDF5 again, but with every array's axes in reverse order."""
    for name, dataset in _datasets("", held.enter_context(h5py.File(path)), set(), 0):
        if dataset.attrs.get("MATLAB_class") not in (b"char", b"logical"):
            yield from _in_array(name, dataset, transposed=True)


def _datasets(name: str, node: Any, seen: set[object], depth: int) -> Iterator[tuple[str, Any]]:
    """Each dataset once: NeXus links one detector's data into several groups."""
    _check_depth(depth)
    if node is None or node.id in seen:
        return
    seen.add(node.id)
    if isinstance(node, h5py.Group):
        for key in node:
            # MATLAB keeps the members of cells here; they are reached, and named, by reference.
            if key not in ("#refs#", "#subsystem#"):
                yield from _datasets(f"{name}/{key}".lstrip("/"), node.get(key), seen, depth + 1)
    elif not isinstance(node, h5py.Dataset) or not node.size:
        return
    elif h5py.check_ref_dtype(node.dtype) is None:
        yield name, node
    else:
        for number, reference in enumerate(np.ravel(node[()]), 1):
            label = name if node.size == 1 else f"{name}{{{number}}}"
            yield from _datasets(
                label, node.file[reference] if reference else None, seen, depth + 1
            )


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep")


def _in_array(
    name: str, array: Any, *, shots_last: bool = False, transposed: bool = False
) -> Iterator[Stack]:
    """An array that can be sliced without loading it, if two of its axes make an image."""
    axes = [axis for axis, length in enumerate(array.shape) if length != 1]
    if array.dtype.kind not in "uif" or len(axes) < 2 or 0 in array.shape:
        return
    colour = array.dtype == np.uint8 and len(axes) > 2 and array.shape[axes[-1]] in (3, 4)
    if colour and not shots_last:
        axes.pop()
    # The format's own order comes first. A file written from another language may have the shots
    # at the other end, which shows where there are too few of them to be an image's side.
    ends = [axes[:2], axes[-2:]] if shots_last else [axes[-2:], axes[:2]]
    sides = [min(array.shape[axis] for axis in end) for end in ends]
    pair = ends[1] if sides[0] < min(2 * MIN_SIDE_PX, sides[1]) else ends[0]
    rows, columns = (array.shape[axis] for axis in pair)
    if min(rows, columns) < MIN_SIDE_PX:
        return
    others = [axis for axis in axes if axis not in pair]
    counts = [array.shape[axis] for axis in others]

    def read(shot: int) -> Frame:
        index: list[int | slice] = [0 if length == 1 else slice(None) for length in array.shape]
        place = np.unravel_index(shot, counts or 1, "F" if shots_last else "C")
        for axis, position in zip(others, place, strict=False):
            index[axis] = int(position)
        frame = np.asarray(array[tuple(index)])
        frame = frame if frame.ndim == 2 else _grey(frame)
        return frame.T if transposed else frame

    shape = (columns, rows) if transposed else (rows, columns)
    either_way = len(axes) == 3 and counts[0] >= MIN_SIDE_PX
    usual_axis = "last" if shots_last or transposed else "first"
    yield Stack(name, math.prod(counts), shape, read, usual_axis=usual_axis if either_way else "")


def _grey(pixels: Frame) -> Frame:
    """One channel of a grey image that was saved with colour or transparency."""
    if pixels.shape[2] > 2 and (pixels[..., 1:3] != pixels[..., :1]).any():
        raise ValueError("the image is in colour, so its counts are unknown; save it as grey")
    return pixels[..., 0]
