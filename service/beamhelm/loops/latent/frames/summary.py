"""A cleaned frame in a few kilobytes: all that the direct measurement and the tracker are given.

It is in the stored frame's pixels and holds no calibration. Recordings keep it in place of the
frame, and replay exactly from it.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import window_edges
from beamhelm.core.camera import BadFrame, Frame
from beamhelm.core.errors import BeamhelmError
from beamhelm.loops.latent.frames.spot import Spot, find_spot
from beamhelm.loops.latent.frames.valley import deepest_valley

BINS = 64
MOST_SLICES = 256
_HIGHEST_VALLEY_ACROSS = 0.1
"""The highest valley that divides two bunches in energy. It is lower than in z, since one bunch's
spectrum often has two horns."""
_VERSION = 1
_HEADER = struct.Struct("<BI")
"""The version, and the number of shots."""
_RECORD = np.dtype(
    [
        ("stamp_s", "<f8"),
        ("refusal", "S240"),
        ("size_px", "<i4", 2),
        ("centre_px", "<f8", 2),
        ("rms_px", "<f8", 2),
        ("peak_to_noise", "<f8"),
        ("first_px", "<i4"),
        ("slice_px", "<i4"),
        ("slice_count", "<i4"),
        ("slices", "<f4", (4, MOST_SLICES)),
        ("valley", "<f8", 3),
        ("picture", "u1", (BINS, BINS)),
    ]
)
_FIELDS = (_RECORD.names or ())[2:]
"""Those that a `FrameSummary` has."""


@dataclass(frozen=True, slots=True)
class FrameSummary:
    """Pairs are (along the streak, across it). Pixel `i` covers `i` to `i + 1`."""

    size_px: Sequence[int]
    centre_px: Sequence[float]
    rms_px: Sequence[float]
    peak_to_noise: float
    first_px: int
    slice_px: int
    slice_count: int
    """Where the slices begin along the streak, how wide each is, and how many there are."""
    slices: NDArray[np.float32]
    """Each slice's share of the counts, times 1, d and d², where d is across from the centre;
    and its share past the valley."""
    valley: Sequence[float]
    """The `Valley` across the streak: its height, which is 1 if it has none, and its errors."""
    picture: NDArray[np.uint8]
    """[across, along] on ±4 rms. It holds the density's square root, which keeps faint tails."""

    @property
    def density(self) -> Floats:
        """The picture as a density. It sums to one, unless the picture was left out."""
        density = self.picture.astype(np.float64)
        density *= density * (1 / (np.vdot(density, density) or 1.0))
        return density


StampedSummary = tuple[float, FrameSummary | BadFrame]


def summarise(
    frame: Frame, along: int, bit_depth: int, dark: Frame | None = None, picture: bool = True
) -> FrameSummary | BadFrame:
    """`along` is the streak's axis: 0 for x, 1 for y."""
    spot = find_spot(frame, bit_depth, dark)
    if isinstance(spot, BadFrame):
        return spot
    if spot.flaw:
        return spot.flaw
    axes = along, 1 - along
    beam = spot.beam.T if along else spot.beam
    first_row = spot.corner_px[1 - along] - spot.centroid_px[1 - along]
    valley = deepest_valley(spot.profiles[1 - along] / spot.counts, _HIGHEST_VALLEY_ACROSS)
    distance = np.arange(len(beam)) + first_row
    weights = np.empty((4, len(beam)), np.float32)
    weights[0], weights[1], weights[2] = 1, distance, distance * distance
    weights[3] = valley.beyond if valley else 0
    slice_px = -(-beam.shape[1] // MOST_SLICES)
    moments = weights @ beam
    if slice_px > 1:
        moments = np.add.reduceat(moments, np.arange(0, beam.shape[1], slice_px), axis=1)
    slices = np.zeros((4, MOST_SLICES), np.float32)
    slices[:, : moments.shape[1]] = moments / spot.counts
    return FrameSummary(
        size_px=[frame.shape[1 - axis] for axis in axes],
        centre_px=[spot.centroid_px[axis] + 0.5 for axis in axes],
        rms_px=[spot.rms_px[axis] for axis in axes],
        peak_to_noise=spot.peak_to_noise,
        first_px=spot.corner_px[along],
        slice_px=slice_px,
        slice_count=moments.shape[1],
        slices=slices,
        valley=[valley.height, *valley.size_errors] if valley else [1.0, 0.0, 0.0],
        picture=_picture(spot, along) if picture else np.zeros((BINS, BINS), np.uint8),
    )


def _picture(spot: Spot, along: int) -> NDArray[np.uint8]:
    # Interpolating the running sums rebins exactly, in one pass over the pixels.
    counts = np.asarray(cv2.integral(spot.lit_pixels(), sdepth=cv2.CV_64F), np.float64)
    for axis in (1, 0):
        centre_px = spot.centroid_px[axis] + 0.5 - spot.corner_px[axis]
        counts = _between(counts, window_edges(centre_px, spot.rms_px[axis], BINS)).T
    roots = np.sqrt(np.maximum(counts.T if along else counts, 0), dtype=np.float32)
    picture: NDArray[np.uint8] = np.rint(roots * (255 / (roots.max() or 1.0))).astype(np.uint8)
    return picture


def _between(sums: Floats, edges_px: Floats) -> Floats:
    """What lies between these edges, given running sums down the rows."""
    whole = np.floor(edges_px)
    rows = whole.astype(np.intp)
    below, step = sums.take(rows, 0, mode="clip"), sums.take(rows + 1, 0, mode="clip")
    step -= below
    step *= (edges_px - whole)[:, None]
    below += step
    return below[1:] - below[:-1]


def pack(shots: Sequence[StampedSummary]) -> bytes:
    records = np.zeros(len(shots), _RECORD)
    for index, (stamp_s, summary) in enumerate(shots):
        if isinstance(summary, BadFrame):
            records["stamp_s"][index] = stamp_s
            records["refusal"][index] = str(summary).encode("ascii", "replace")
        else:
            records[index] = (stamp_s, b"", *(getattr(summary, name) for name in _FIELDS))
    # Leaving out the zeros saves nearly as much as zlib, in a tenth of the time.
    words = records.view("<u4")
    kept = words != 0
    return b"".join([_HEADER.pack(_VERSION, len(shots)), np.packbits(kept).data, words[kept].data])


def unpack(packed: bytes) -> list[StampedSummary]:
    version, count = _HEADER.unpack_from(packed)
    if version != _VERSION:
        raise BeamhelmError(
            f"a recorded frame has version {version}; this release reads {_VERSION}"
        )
    records = np.zeros(count, _RECORD)
    words = records.view("<u4")
    bits = np.frombuffer(packed, np.uint8, -(-len(words) // 8), _HEADER.size)
    kept = np.unpackbits(bits, count=len(words)).view(bool)
    words[kept] = np.frombuffer(packed, "<u4", offset=_HEADER.size + len(bits))
    return [(float(record["stamp_s"]), _restored(record)) for record in records]


def _restored(record: np.void) -> FrameSummary | BadFrame:
    if refusal := record["refusal"].decode():
        return BadFrame(*refusal.split(": ", 1))
    numbers = {name: record[name] for name in _FIELDS}
    return FrameSummary(**{k: v if v.ndim == 2 else v.tolist() for k, v in numbers.items()})
