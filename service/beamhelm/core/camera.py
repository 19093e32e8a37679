"""How a TCAV camera's pixels map to (z,E), and why a frame may be refused.

A frame is indexed [row, column]. Pairs are (x, y), that is (column, row), as areaDetector orders
them. The sensor's pixel `i` covers `i` to `i + 1`, before any region of interest, binning or flip.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from beamhelm.core.arrays import Floats

Frame = NDArray[Any]
"""Raw counts, [row, column], in whatever type they came."""

MAX_FRAME_PIXELS = 2**26


@dataclass(frozen=True, slots=True)
class Calibration:
    """One frame's geometry. The TCAV streaks z along one axis; a dipole bends along the other."""

    pixel_m: float
    """The size on the screen of one unbinned pixel."""
    streak: float
    """Metres on the screen per metre of z. The opposite zero crossing has the opposite sign."""
    dispersion_m: float
    """Metres on the screen per unit of relative energy, signed."""
    energy_ev: float
    """The reference energy."""
    reference_px: float
    """Where the reference energy lands on the sensor, along the dispersed axis."""
    streak_axis: Literal["x", "y"] = "x"
    origin_px: tuple[int, int] = (0, 0)
    """The region of interest's first sensor pixel: MinX and MinY."""
    binning: tuple[int, int] = (1, 1)
    flip: tuple[bool, bool] = (False, False)
    """The region is stored back to front: ReverseX and ReverseY."""
    bit_depth: int = 16
    """Counts saturate at `2**bit_depth - 1`."""
    blur_px: tuple[float, float] = (0.0, 0.0)
    """The instrument's rms resolution in unbinned pixels: optics and the unstreaked spot."""

    def edges(self, shape: tuple[int, int]) -> tuple[Floats, Floats]:
        """The pixel edges of a stored frame of (rows, columns): z (m), then energy (eV).

        They run in stored order, so either may descend. The origin of z is the region's centre,
        and means nothing: RF phase jitter moves the whole streak.
        """
        streaked = "xy".index(self.streak_axis)
        along, across = (self.sensor_px(axis, shape) for axis in (streaked, 1 - streaked))
        z_m = (along - along.mean()) * self.pixel_m / self.streak
        delta = (across - self.reference_px) * self.pixel_m / self.dispersion_m
        return z_m, self.energy_ev * (1 + delta)

    @property
    def blur(self) -> tuple[float, float]:
        """The rms resolution in z (m) and energy (eV), the width of a stored pixel included."""
        x_m, y_m = self.pixel_m * np.sqrt(np.square(self.blur_px) + np.square(self.binning) / 12)
        along_m, across_m = (x_m, y_m) if self.streak_axis == "x" else (y_m, x_m)
        return along_m / abs(self.streak), across_m / abs(self.dispersion_m) * self.energy_ev

    def sensor_px(self, axis: int, shape: tuple[int, ...]) -> Floats:
        """A stored frame's pixel edges along x (0) or y (1), on the sensor."""
        edges = self.origin_px[axis] + self.binning[axis] * np.arange(shape[1 - axis] + 1.0)
        return edges[::-1] if self.flip[axis] else edges


Fault = Literal["wrong size", "no beam", "saturated", "clipped", "TCAV off", "no calibration"]


@dataclass(frozen=True, slots=True)
class BadFrame:
    """Why a frame gives no measurement."""

    fault: Fault
    detail: str

    def __str__(self) -> str:
        return f"{self.fault}: {self.detail}"
