"""A cleaned frame in a few kilobytes: all that the direct measurement and the tracker are given.

It is in the stored frame's pixels and holds no calibration. Recordings keep it in place of the
frame, and replay exactly from it.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import overlap, window_edges
from beamhelm.core.camera import BadFrame, Frame
from beamhelm.loops.latent.frames.spot import Spot, find_spot
from beamhelm.loops.latent.frames.valley import deepest_valley

BINS = 64
MOST_SLICES = 256
_HIGHEST_VALLEY_ACROSS = 0.1
"""The highest valley that divides two bunches in energy. It is lower than in z, since one bunch's
spectrum often has two horns."""
_VERSION = b"\x01"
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
        squares = self.picture.astype(np.float64) ** 2
        density: Floats = squares / (squares.sum() or 1.0)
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
    distance = np.arange(len(beam), dtype=np.float32) + np.float32(first_row)
    valley = deepest_valley(spot.profiles[1 - along] / spot.counts, _HIGHEST_VALLEY_ACROSS)
    beyond = valley.beyond.astype(np.float32) if valley else 0 * distance
    moments = np.array([spot.profiles[along], distance @ beam, distance**2 @ beam, beyond @ beam])
    slice_px = -(-beam.shape[1] // MOST_SLICES)
    starts = np.arange(0, beam.shape[1], slice_px)
    slices = np.zeros((4, MOST_SLICES), np.float32)
    slices[:, : len(starts)] = np.add.reduceat(moments, starts, axis=1) / spot.counts
    return FrameSummary(
        size_px=[frame.shape[1 - axis] for axis in axes],
        centre_px=[spot.centroid_px[axis] + 0.5 for axis in axes],
        rms_px=[spot.rms_px[axis] for axis in axes],
        peak_to_noise=spot.peak_to_noise,
        first_px=spot.corner_px[along],
        slice_px=slice_px,
        slice_count=len(starts),
        slices=slices,
        valley=[valley.height, *valley.size_errors] if valley else [1.0, 0.0, 0.0],
        picture=_picture(spot, along) if picture else np.zeros((BINS, BINS), np.uint8),
    )


def _picture(spot: Spot, along: int) -> NDArray[np.uint8]:
    to_columns, to_rows = (
        overlap(
            spot.corner_px[axis] + np.arange(spot.beam.shape[1 - axis] + 1.0),
            window_edges(spot.centroid_px[axis] + 0.5, spot.rms_px[axis], BINS),
        )
        for axis in (0, 1)
    )
    roots = np.sqrt(to_rows @ spot.lit_pixels() @ to_columns.T)
    picture: NDArray[np.uint8] = np.rint(roots * (255 / (roots.max() or 1.0))).astype(np.uint8)
    return picture.T if along else picture


def pack(shots: Sequence[StampedSummary]) -> bytes:
    records = np.zeros(len(shots), _RECORD)
    for record, (stamp_s, summary) in zip(records, shots, strict=True):
        record["stamp_s"] = stamp_s
        if isinstance(summary, BadFrame):
            record["refusal"] = str(summary).encode("ascii", "replace")
            continue
        for field in fields(summary):
            record[field.name] = getattr(summary, field.name)
    return _VERSION + zlib.compress(records.tobytes(), 1)


def unpack(packed: bytes) -> list[StampedSummary]:
    records = np.frombuffer(zlib.decompress(packed[len(_VERSION) :]), _RECORD)
    return [(float(record["stamp_s"]), _restored(record)) for record in records]


def _restored(record: np.void) -> FrameSummary | BadFrame:
    if refusal := record["refusal"].decode():
        return BadFrame(*refusal.split(": ", 1))
    numbers = {field.name: record[field.name] for field in fields(FrameSummary)}
    return FrameSummary(**{k: v if v.ndim == 2 else v.tolist() for k, v in numbers.items()})
