"""Undoes what the transport does to a frame: flattening, and a signed type."""

import numpy as np

from beamhelm.core.camera import MAX_FRAME_PIXELS, BadFrame, Frame

MIN_SIDE_PX = 8


def as_frame(data: Frame, columns: float, rows: float) -> Frame | BadFrame:
    """An array PV as [row, column], given its size PVs, which are NaN if they did not answer.

    An NTNDArray carries its own shape, and needs no sizes.
    """
    if data.ndim == 1:
        if not (columns >= 1 and rows >= 1 and columns % 1 == 0 == rows % 1):
            return BadFrame("wrong size", f"the size PVs read {columns:g} by {rows:g}")
        count = int(columns) * int(rows)
        # A read of a waveform's full length is padded with zeros. Anything else past the end means
        # that the sizes belong to another frame, and reshaping would shear the image.
        if data.size < count or np.count_nonzero(data[count:]):
            return BadFrame(
                "wrong size", f"{data.size} pixels arrived for a frame of {columns:g} by {rows:g}"
            )
        data = data[:count].reshape(int(rows), int(columns))
    return check_size(data) or data


def check_size(frame: Frame) -> BadFrame | None:
    if frame.ndim == 2 and min(frame.shape) >= MIN_SIDE_PX and frame.size <= MAX_FRAME_PIXELS:
        return None
    return BadFrame(
        "wrong size",
        f"an array of shape {frame.shape} is not one grey image, of at least {MIN_SIDE_PX} pixels "
        f"a side and at most {MAX_FRAME_PIXELS} in all",
    )


def unsigned(frame: Frame) -> Frame:
    """Restore the upper half of the counts, which EPICS's signed types turn negative.

    A beam that passes 32767 goes on from -32768, so wrapped counts lie far below zero. A frame
    with its background already subtracted is negative too, but mostly just below zero: that one
    is left alone. The type may since have been widened, as MATLAB does.
    """
    if frame.dtype.kind not in "if" or not (negative := np.count_nonzero(frame < 0)):
        return frame
    half = 128 if frame.itemsize == 1 else 32768
    if np.count_nonzero(frame < -half // 8) < 0.02 * negative:
        return frame
    if frame.dtype.kind == "i" and frame.itemsize <= 2:
        return frame.view(f"u{frame.itemsize}")
    if frame.min() < -half or frame.max() >= half:
        return frame
    if frame.dtype.kind == "f":
        return np.where(frame < 0, frame + 2 * half, frame)
    return frame.astype(np.uint16)
