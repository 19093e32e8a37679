"""What a frame holds besides the beam: a pedestal, noise and hot pixels."""

from bisect import bisect_left
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

FloatImage = NDArray[np.float32]

_PIXEL_SAMPLES, _BLOCK_SAMPLES = 64, 32
"""Samples along each side of a frame. Smoothed blocks that lie closer would repeat each other."""
_AROUND = np.argwhere([[1, 1, 1], [1, 0, 1], [1, 1, 1]]).T - 1
"""The steps to a pixel's eight neighbours, in rows and in columns."""
_MEAN_OF_REST = np.array([1, 1, 1, 1, 1, 1, 1, 0], np.float32) / 7
_LESS_MEAN = np.array([[-1, -1, -1], [-1, 8, -1], [-1, -1, -1]], np.float32) / 9


def _sample(image: FloatImage, a_side: int) -> FloatImage:
    rows, columns = image.shape
    return image[:: max(1, rows // a_side), :: max(1, columns // a_side)]


def pixel_noise(image: FloatImage) -> float:
    """The rms of one pixel, from the differences of neighbours, which a beam hardly changes."""
    steps = np.abs(
        _sample(image[:, 1:], _PIXEL_SAMPLES) - _sample(image[:, :-1], _PIXEL_SAMPLES)
    ).ravel()
    middle = steps.size // 2
    steps.partition(middle)
    # The median of |a - b| is 0.954 σ for Gaussian noise.
    return float(steps[middle]) / 0.954


def level_and_scatter(image: FloatImage, least_scatter: float) -> tuple[float, float]:
    """The background's mean and rms. A beam only adds counts, so start from the darker half."""
    values = _sample(image, _BLOCK_SAMPLES).flatten()
    values.sort()
    quartile = values.item(values.size // 4)
    # Single precision would lose a small scatter beside a high pedestal.
    values -= quartile
    # A Gaussian's 25th and 5th percentiles are 0.97 σ apart.
    level, scatter = 0.0, max(-values.item(values.size // 20), least_scatter)
    ordered, span = values.data, (0, 0)
    for _ in range(4):
        before = span
        span = bisect_left(ordered, level - 3 * scatter), bisect_left(ordered, level + 3 * scatter)
        if span == before:
            break
        mean, rms = cv2.meanStdDev(values[slice(*span)])
        level, scatter = mean.item(), max(rms.item(), least_scatter)
    return quartile + level, scatter


class HotPixels(NamedTuple):
    rows: NDArray[np.intp]
    columns: NDArray[np.intp]
    excess: FloatImage
    """The counts that were taken off each hot pixel."""

    def within(self, box: tuple[slice, slice]) -> NDArray[np.bool_]:
        rows, columns = box
        inside: NDArray[np.bool_] = (self.rows >= rows.start) & (self.rows < rows.stop)
        inside &= (self.columns >= columns.start) & (self.columns < columns.stop)
        return inside


def mend_hot_pixels(image: FloatImage, noise: float) -> HotPixels:
    """Replace bright pixels, alone or in pairs, in place.

    A pixel is hot if it stands further above its second brightest neighbour than twice the spread
    of the rest. The peak of a round spot of over 0.85 pixels rms does not, nor does a filament of
    any width; a median filter would erase both.
    """
    height, width = image.shape
    sharp = cv2.filter2D(image, -1, _LESS_MEAN, borderType=cv2.BORDER_REFLECT) > 5 * noise
    (flat,) = sharp.ravel().nonzero()
    rows, columns = np.divmod(flat, width)
    row_starts, columns_around = _neighbours(height, width)
    around = image.take(row_starts.take(rows, 0) + columns_around.take(columns, 0))
    around.sort()
    counts, darkest, second = image.take(flat), around[:, 0], around[:, -2]
    (hot,) = (counts - second > 3 * noise + 2 * (second - darkest)).nonzero()
    mended = around.take(hot, 0).dot(_MEAN_OF_REST)
    image.put(flat[hot], mended)
    return HotPixels(rows[hot], columns[hot], counts[hot] - mended)


@lru_cache(maxsize=16)
def _neighbours(height: int, width: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """A row's entry plus a column's gives the flat indices around a pixel, reflected at edges."""
    rows, columns = (
        length - 1 - np.abs(length - 1 - np.abs(np.arange(length)[:, None] + steps))
        for length, steps in zip((height, width), _AROUND, strict=True)
    )
    return rows * width, columns


def restore_grain(image: FloatImage, hot: HotPixels, box: tuple[slice, slice]) -> HotPixels | None:
    """Put back single photons or particles of the beam's tails; returns the pixels still mended.

    Hot pixels are spread evenly. None if those in the beam's box are not far denser than the rest.
    """
    inside, area = hot.within(box), image[box].size
    count = np.count_nonzero(inside)
    expected = (len(inside) - count + 1) * area / max(image.size - area, 0.05 * image.size)
    if count < 20 + 3 * expected:
        return None
    grain = hot.excess < 4 * np.median(hot.excess[inside])
    image[hot.rows[grain], hot.columns[grain]] += hot.excess[grain]
    return HotPixels(hot.rows[~grain], hot.columns[~grain], hot.excess[~grain])


def box_mean(image: FloatImage, side: int) -> FloatImage:
    return np.asarray(cv2.blur(image, (side, side), borderType=cv2.BORDER_REFLECT))
