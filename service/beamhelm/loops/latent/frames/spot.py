"""Finds the beam in a frame, and judges whether the camera caught all of it."""

from dataclasses import dataclass

import cv2
import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.camera import BadFrame, Frame
from beamhelm.loops.latent.frames.background import (
    FloatImage,
    box_mean,
    mend_hot_pixels,
    pixel_noise,
    restore_grain,
)
from beamhelm.loops.latent.frames.islands import Islands, find_islands
from beamhelm.loops.latent.frames.raw import check_size, unsigned

LEAST_PEAK_TO_NOISE = 3.0
LEAST_AREA_PX = 6.0
"""Anything smaller is a stray particle's track or a cluster of hot pixels."""
CLIPPED_AT = 0.02
"""A profile's height at the frame's edge, over its peak. A Gaussian cut there reads 1% narrow."""


@dataclass(frozen=True, slots=True)
class Spot:
    """The beam in a frame. Pairs are (column, row), zero-based in the frame as it is stored."""

    beam: FloatImage
    """The beam's box, less the pedestal, and zero outside its islands. Its noise is not cut."""
    smooth: FloatImage
    """`beam` as means of 3 by 3 pixels."""
    profiles: list[Floats]
    """The sums of `beam`'s columns, and of its rows."""
    corner_px: tuple[int, int]
    centroid_px: tuple[float, float]
    rms_px: tuple[float, float]
    counts: float
    pedestal: float
    noise: float
    peak_to_noise: float
    hot_pixels: int
    flaw: BadFrame | None
    """Set if the beam is saturated or clipped; the moments are then only of what shows."""

    def lit_pixels(self) -> FloatImage:
        """`beam` for display and for shapes: never negative, and zero where there is only noise."""
        lit: FloatImage = self.beam * ((self.smooth > 0.75 * self.noise) & (self.beam > 0))
        return lit


def find_spot(
    frame: Frame, bit_depth: int | None = None, dark: Frame | None = None
) -> Spot | BadFrame:
    """Clean a frame of raw counts. `dark` is the same view with no beam."""
    if refusal := check_size(frame):
        return refusal
    frame = unsigned(frame)
    image = _less_dark(frame, dark)
    if isinstance(image, BadFrame):
        return image
    # Whole counts are never quieter than their rounding.
    least_noise = 1e-4 * float(np.ptp(image)) + 1e-30 if frame.dtype.kind == "f" else 12**-0.5
    noise = max(pixel_noise(image), least_noise)
    hot = mend_hot_pixels(image, noise)
    islands = find_islands(image, noise)
    if islands and (mended := restore_grain(image, hot, islands.box)):
        hot, islands = mended, find_islands(image, noise)
    if islands is None:
        why = f"nothing stands clear of the noise, {noise:.3g} counts rms"
        return BadFrame("no beam", why if np.ptp(image) else "the frame is blank")

    # The moments take every pixel of the islands as it is. Noise then averages to zero, where a
    # threshold would cut the tails and clipping at zero would add to them.
    beam = image[islands.box] - islands.pedestal
    beam *= islands.inside
    islands, beam, profiles = _trimmed(islands, beam, noise)
    smooth = box_mean(beam, 3)
    counts, peak = float(profiles[0].sum()), float(smooth.max())
    if counts <= 0 or peak < LEAST_PEAK_TO_NOISE * noise:
        return BadFrame("no beam", f"the brightest patch is {peak / noise:.1f} times the noise")
    if counts**2 / cv2.norm(beam, cv2.NORM_L2SQR) < LEAST_AREA_PX:
        return BadFrame("no beam", "the only signal is a few bright pixels")

    rows, columns = islands.box
    (x, x_rms), (y, y_rms) = _moments(profiles[0] / counts), _moments(profiles[1] / counts)
    if not (x_rms and y_rms):
        return BadFrame("no beam", "the signal is too faint to have a size")
    raw = frame[islands.box] * islands.inside
    inside = hot.within(islands.box)
    raw[hot.rows[inside] - rows.start, hot.columns[inside] - columns.start] = 0
    return Spot(
        beam=beam,
        smooth=smooth,
        profiles=profiles,
        corner_px=(columns.start, rows.start),
        centroid_px=(columns.start + x, rows.start + y),
        rms_px=(x_rms, y_rms),
        counts=counts,
        pedestal=islands.pedestal,
        noise=noise,
        peak_to_noise=peak / noise,
        hot_pixels=hot.rows.size,
        flaw=_saturation(raw, bit_depth, islands.pedestal)
        or _clipping(profiles, islands.box, frame.shape, noise),
    )


def _less_dark(frame: Frame, dark: Frame | None) -> FloatImage | BadFrame:
    if dark is not None and dark.shape != frame.shape:
        return BadFrame("wrong size", f"the frame is {frame.shape} but its dark is {dark.shape}")
    # Beyond this, sums of squares overflow. NaN fails the test too.
    if frame.dtype.kind == "f" and not np.abs(frame).max() < np.float64(1e15):
        return BadFrame("no beam", "some pixels are not finite numbers")
    image = frame.astype(np.float32, order="C")
    if dark is not None:
        image -= unsigned(dark)
    return image


def _profiles(beam: FloatImage) -> list[Floats]:
    """The sum of each column, and of each row."""
    sums = (cv2.reduce(beam, axis, cv2.REDUCE_SUM, dtype=cv2.CV_64F) for axis in (0, 1))
    return [np.asarray(one, np.float64).ravel() for one in sums]


def _trimmed(
    islands: Islands, beam: FloatImage, noise: float
) -> tuple[Islands, FloatImage, list[Floats]]:
    """Cuts down an island's margin, which can be many times a narrow beam's size and adds noise to
    it. Also returns the profiles of what is left."""
    profiles = _profiles(beam)
    columns, rows = (
        _worth_keeping(profile, noise * summed**0.5)
        for profile, summed in zip(profiles, beam.shape, strict=True)
    )
    if (kept := beam[rows, columns]).shape == beam.shape:
        return islands, beam, profiles
    top, left = (span.start for span in islands.box)
    box = slice(top + rows.start, top + rows.stop), slice(left + columns.start, left + columns.stop)
    return Islands(box, islands.inside[rows, columns], islands.pedestal), kept, _profiles(kept)


def _worth_keeping(profile: Floats, noise: float) -> slice:
    # Only a profile that stands well above the threshold has little left beyond it.
    if profile.max() <= 40 * noise:
        return slice(0, len(profile))
    (lit,) = (profile > 4 * noise).nonzero()
    first, last = lit.item(0), lit.item(-1)
    margin = 2 + (last - first) // 2
    return slice(max(first - margin, 0), min(last + 1 + margin, len(profile)))


def _moments(share: Floats) -> tuple[float, float]:
    position = np.arange(share.size, dtype=np.float64)
    centroid = float(share.dot(position))
    return centroid, max(float(share.dot(position * position)) - centroid**2, 0.0) ** 0.5


def _saturation(raw: Frame, bit_depth: int | None, pedestal: float) -> BadFrame | None:
    """Pixels at full scale, or a plateau: many cameras fill only some of their bits."""
    top = raw.max().item()
    flat = np.count_nonzero(raw == top)
    bit_depth = bit_depth or max(8, int(top).bit_length())
    if top >= 2**bit_depth - 1 and flat >= 3:
        return BadFrame("saturated", f"{flat} pixels are at the full scale of {bit_depth} bits")
    # Unsaturated, counts get rarer towards the peak; saturated, they pile up at it.
    near = top - max(0.03 * (top - pedestal), 3 if raw.dtype.kind != "f" else 0)
    if flat >= 6 and 2 * flat > np.count_nonzero(raw >= near):
        return BadFrame("saturated", f"{flat} pixels are flat at {top:g} counts")
    return None


def _clipping(
    profiles: list[Floats], box: tuple[slice, slice], shape: tuple[int, ...], noise: float
) -> BadFrame | None:
    sides = (("first column", "last column"), ("first row", "last row"))
    for axis, (profile, (first, last)) in enumerate(zip(profiles, sides, strict=True)):
        span, summed = box[1 - axis], profiles[1 - axis].size
        for side, touches, rim in (
            (first, span.start == 0, profile[:2]),
            (last, span.stop == shape[1 - axis], profile[-2:]),
        ):
            if not touches:
                continue
            height, peak = rim.mean(), profile.max()
            if height > max(CLIPPED_AT * peak, 4 * noise * (summed / 2) ** 0.5):
                where = f"{height / peak:.0%} of its peak in the {side}"
                return BadFrame("clipped", f"the beam is at {where}")
    return None
