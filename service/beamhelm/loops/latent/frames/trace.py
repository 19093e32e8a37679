"""Cleans a one-dimensional trace: an energy spectrum or a current profile."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import median_filter, uniform_filter1d

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import overlap, window_edges
from beamhelm.core.camera import BadFrame
from beamhelm.loops.latent.frames.summary import BINS
from beamhelm.loops.latent.observations import Width

_FEWEST_BINS = 16
_WIDE_BINS = 9
_PEDESTAL_BINS = 40
"""The median of a typical background is as good as the mean of this many bins."""


@dataclass(frozen=True, slots=True)
class Trace:
    """The bins that hold the beam, in ascending order. Positions are in the axis's unit."""

    centres: Floats
    share: Floats
    counts: float
    noise: float
    """The rms of one bin, over the peak."""
    mean: float
    width: Width
    shape: Floats
    """`share` on ±4 rms."""

    @property
    def width_error(self) -> float:
        """The width's rms relative error, from the noise of each bin and of the pedestal."""
        lever = ((self.centres - self.mean) / self.width.rms) ** 2 - 1
        pedestal = lever.sum() ** 2 / _PEDESTAL_BINS
        return float(self.noise * self.share.max() * np.sqrt(lever @ lever + pedestal) / 2)


def clean_trace(counts: Floats, first: float, step: float, blur: float) -> Trace | BadFrame:
    """`first` is the centre of the first bin, and `step` is signed."""
    if len(counts) < _FEWEST_BINS or not np.isfinite(counts).all():
        return BadFrame("wrong size", f"it has {np.isfinite(counts).sum()} finite bins")
    found = _find_beam(counts)
    if isinstance(found, BadFrame):
        return found
    lit, signal, noise = found
    order, pixel = slice(None, None, 1 if step > 0 else -1), abs(step)
    centres = (first + step * np.arange(len(counts))[lit])[order]
    share = signal[order] / signal.sum()
    mean = float(share @ centres)
    blur = math.sqrt(blur**2 + pixel**2 / 12)
    width = Width(math.sqrt(max(float(share @ (centres - mean) ** 2), blur**2)), blur, pixel)
    edges = centres[0] + pixel * (np.arange(len(centres) + 1) - 0.5)
    shape = overlap(edges, window_edges(mean, width.rms, BINS)) @ share
    if shape.sum() <= 0:
        return BadFrame("no beam", "the counts do not add up to a beam")
    return Trace(centres, share, float(signal.sum()), noise, mean, width, shape / shape.sum())


def _find_beam(counts: Floats) -> tuple[slice, Floats, float] | BadFrame:
    """The beam's bins, their counts without the pedestal, and the noise over the peak."""
    rim = len(counts) // _FEWEST_BINS + 1
    signal = counts - min(np.median(counts[:rim]), np.median(counts[-rim:]))
    # Most second differences are noise alone, even where the beam fills the trace.
    noise = float(np.median(np.abs(np.diff(counts, 2)))) / (0.6745 * math.sqrt(6))
    # A median passes a beam, but not a hot bin.
    smooth = median_filter(signal, 5, mode="mirror")
    peak = float(smooth.max())
    if peak <= 6 * noise:
        return BadFrame("no beam", "no peak stands above the noise")
    if (counts == counts.max()).sum() > 3:
        return BadFrame("saturated", f"several bins read {counts.max():g}")
    if max(smooth[0], smooth[-1]) > max(4 * noise, 0.02 * peak):
        return BadFrame("clipped", "the beam reaches the end of the trace")
    # All between the outermost lit bins is kept: a faint plateau often joins two bunches.
    bright = smooth > max(3 * noise, 1e-4 * peak)
    # A faint second bunch shows only in the mean of several bins.
    faint = uniform_filter1d(smooth, _WIDE_BINS) - np.median(
        smooth[~bright] if not bright.all() else 0
    )
    first, last = np.flatnonzero(bright | (faint > max(1.7 * noise, 1e-4 * peak)))[[0, -1]]
    margin = 2 + (last - first) // 10
    lit = slice(max(first - margin, 0), last + margin + 1)
    outside = np.delete(signal, lit)
    signal = signal[lit] - (np.median(outside) if outside.size else 0.0)
    if signal.sum() <= 0:
        return BadFrame("no beam", "the counts do not add up to a beam")
    return lit, signal, noise / peak
