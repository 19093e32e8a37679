"""What a frame holds besides the beam: a pedestal, noise and hot pixels."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.float32]

_SAMPLES_A_SIDE = 64
_AROUND_ROWS, _AROUND_COLUMNS = np.argwhere([[1, 1, 1], [1, 0, 1], [1, 1, 1]]).T - 1


def _sample(image: Image) -> Image:
    rows, columns = (max(1, side // _SAMPLES_A_SIDE) for side in image.shape)
    return image[::rows, ::columns]


def pixel_noise(image: Image) -> float:
    """The rms of one pixel, from the differences of neighbours, which a beam hardly changes."""
    steps = np.abs(_sample(image[:, 1:]) - _sample(image[:, :-1])).ravel()
    middle = steps.size // 2
    # The median of |a - b| is 0.954 σ for Gaussian noise.
    return float(np.partition(steps, middle)[middle]) / 0.954


def level_and_scatter(image: Image, least_scatter: float) -> tuple[float, float]:
    """The background's mean and rms. A beam only adds counts, so start from the darker half."""
    values = np.sort(_sample(image), axis=None).astype(np.float64)
    level = values[values.size // 4]
    # A Gaussian's 25th and 5th percentiles are 0.97 σ apart.
    scatter = max(level - values[values.size // 20], least_scatter)
    for _ in range(4):
        first, last = np.searchsorted(values, [level - 3 * scatter, level + 3 * scatter])
        mean, rms = cv2.meanStdDev(values[first:last])
        level, scatter = mean.item(), max(rms.item(), least_scatter)
    return float(level), float(scatter)


class HotPixels(NamedTuple):
    rows: NDArray[np.intp]
    columns: NDArray[np.intp]
    excess: Image
    """The counts that were taken off each hot pixel."""

    def within(self, box: tuple[slice, slice]) -> NDArray[np.bool_]:
        rows, columns = box
        inside = (self.rows >= rows.start) & (self.rows < rows.stop)
        inside &= (self.columns >= columns.start) & (self.columns < columns.stop)
        return np.asarray(inside)


def mend_hot_pixels(image: Image, noise: float) -> HotPixels:
    """Replace bright pixels, alone or in pairs, in place.

    A pixel is hot if it stands further above its second brightest neighbour than twice the spread
    of the rest. The peak of a round spot of over 0.85 pixels rms does not, nor does a filament of
    any width; a median filter would erase both.
    """
    limit = box_mean(image, 3)
    limit += np.float32(5 * noise)
    rows, columns = np.divmod(np.flatnonzero(image > limit), image.shape[1])
    around = image[
        _reflect(rows[:, None] + _AROUND_ROWS, image.shape[0]),
        _reflect(columns[:, None] + _AROUND_COLUMNS, image.shape[1]),
    ]
    rest = np.sort(around, axis=1)[:, :-1]
    hot = image[rows, columns] - rest[:, -1] > 3 * noise + 2 * (rest[:, -1] - rest[:, 0])
    rows, columns = rows[hot], columns[hot]
    excess = image[rows, columns] - rest[hot].mean(axis=1)
    image[rows, columns] -= excess
    return HotPixels(rows, columns, excess)


def restore_grain(image: Image, hot: HotPixels, box: tuple[slice, slice]) -> HotPixels | None:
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


def _reflect(index: NDArray[np.intp], length: int) -> NDArray[np.intp]:
    reflected: NDArray[np.intp] = length - 1 - np.abs(length - 1 - np.abs(index))
    return reflected


def box_mean(image: Image, side: int) -> Image:
    return np.asarray(cv2.blur(image, (side, side), borderType=cv2.BORDER_REFLECT))
