"""Decides which pixels belong to the beam."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from beamhelm.loops.latent.frames.background import FloatImage, box_mean, level_and_scatter

# The search runs on blocks of pixels, so that its cost and its reach into a large beam's tails do
# not depend on the camera's resolution.
SEARCH_SIDE = 64
BOXES = 3, 7
"""Sides of the two smoothing boxes, in blocks: for the bunches, and for their faint tails."""
_PIXEL_BOXES = 5, 13
"""The same in pixels, for a small frame. Blocks would add too much noise to its narrow beams."""
PEAK_SIGMAS, EDGE_SIGMAS = 8.0, 3.0
LEAST_SHARE = 0.03
"""An island with less than this share of the brightest one's counts is not a bunch."""


@dataclass(frozen=True, slots=True)
class Islands:
    box: tuple[slice, slice]
    """The rows and columns of the frame that hold them."""
    inside: NDArray[np.uint8]
    """Within the box: 1 on the beam and a margin around it, else 0."""
    pedestal: float


def block_side(shape: tuple[int, ...]) -> int:
    """In pixels: an even number, or 1 for a small frame."""
    return 2 * (min(shape) // (2 * SEARCH_SIDE)) if min(shape) >= 4 * SEARCH_SIDE else 1


def find_islands(image: FloatImage, noise: float) -> Islands | None:
    """The connected regions that stand above the noise and hold a fair share of the counts."""
    rows, columns = image.shape
    block = block_side(image.shape)
    size = (columns // block, rows // block)
    blocks = image[: rows - rows % block, : columns - columns % block]
    # In two steps, since OpenCV halves an image far faster than it shrinks one by any other factor.
    for factor in (2, 1) if block > 1 else ():
        shrunk = (size[0] * factor, size[1] * factor)
        blocks = np.asarray(cv2.resize(blocks, shrunk, interpolation=cv2.INTER_AREA))
    chosen = _choose(blocks, noise / block, *(BOXES if block > 1 else _PIXEL_BOXES))
    if chosen is None:
        return None
    inside, level = chosen
    # A beam that leaves almost no background is clipped, and will be refused for it.
    has_background = cv2.countNonZero(inside) < 0.98 * inside.size
    pedestal = cv2.mean(blocks, 1 - inside)[0] if has_background else level
    left, top, width, height = cv2.boundingRect(inside)
    inside = inside[top : top + height, left : left + width].repeat(block, 1).repeat(block, 0)
    # The last few rows and columns fill no block; they go with their neighbours.
    below = rows % block if top + height == size[1] else 0
    beside = columns % block if left + width == size[0] else 0
    if below or beside:
        inside = np.pad(inside, ((0, below), (0, beside)), mode="edge")
    top, left = top * block, left * block
    box = (slice(top, top + inside.shape[0]), slice(left, left + inside.shape[1]))
    return Islands(box, inside, pedestal)


def _choose(
    blocks: FloatImage, noise: float, fine_side: int, wide_side: int
) -> tuple[NDArray[np.uint8], float] | None:
    fine, wide = box_mean(blocks, fine_side), box_mean(blocks, wide_side)
    level, scatter = level_and_scatter(fine, noise / fine_side)
    # Measured, not scaled from the fine box: stray light and banding do not average away.
    _, wide_scatter = level_and_scatter(wide, scatter * fine_side / wide_side)
    above = (fine > level + EDGE_SIGMAS * scatter) | (wide > level + EDGE_SIGMAS * wide_scatter)
    count, labels = cv2.connectedComponents(above.view(np.uint8))
    (lit,) = above.ravel().nonzero()
    island, heights = labels.take(lit).astype(np.intp), fine.take(lit) - level
    counts = np.bincount(island, heights, count)
    counts *= np.bincount(island, heights > PEAK_SIGMAS * scatter, count) > 0
    if (most := counts.max()) <= 0:
        return None
    above.put(lit, (counts >= LEAST_SHARE * most).take(island))
    # Without a margin the tails below the threshold are lost, and every size reads low.
    margin = np.ones((fine_side, fine_side), np.uint8)
    return np.asarray(cv2.dilate(above.view(np.uint8), margin)), level
