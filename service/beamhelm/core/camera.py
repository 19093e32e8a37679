"""How a TCAV camera's pixels map to (z,E), and why a frame may be refused.

A frame is indexed [row, column]. Pairs are (x, y), that is (column, row), as areaDetector orders
them. The sensor's pixel `i` covers `i` to `i + 1`, before any region of interest, binning or flip.
"""

import math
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
        along, across = shape[1 - streaked], shape[streaked]
        z_step_m, first_ev, step_ev = self.scales(across)
        z_m = (np.arange(along + 1) - along / 2) * z_step_m
        return z_m, first_ev + np.arange(across + 1) * step_ev

    def scales(self, across_px: int) -> tuple[float, float, float]:
        """For a frame of this size across the streak: a stored pixel's step in z (m), the energy
        of the first edge (eV), and a pixel's step in energy (eV)."""
        streaked = "xy".index(self.streak_axis)
        _, along_step = self._on_sensor(streaked, 0)
        first_px, across_step = self._on_sensor(1 - streaked, across_px)
        pixel_ev = self.energy_ev * self.pixel_m / self.dispersion_m
        first_ev = self.energy_ev + (first_px - self.reference_px) * pixel_ev
        return along_step * self.pixel_m / self.streak, first_ev, across_step * pixel_ev

    @property
    def blur(self) -> tuple[float, float]:
        """The rms resolution in z (m) and energy (eV), the width of a stored pixel included."""
        x_m, y_m = (
            self.pixel_m * math.sqrt(blur_px**2 + binning**2 / 12)
            for blur_px, binning in zip(self.blur_px, self.binning, strict=True)
        )
        along_m, across_m = (x_m, y_m) if self.streak_axis == "x" else (y_m, x_m)
        return along_m / abs(self.streak), across_m / abs(self.dispersion_m) * self.energy_ev

    def sensor_px(self, axis: int, shape: tuple[int, ...]) -> Floats:
        """A stored frame's pixel edges along x (0) or y (1), on the sensor."""
        first_px, step_px = self._on_sensor(axis, shape[1 - axis])
        return first_px + step_px * np.arange(shape[1 - axis] + 1.0)

    def _on_sensor(self, axis: int, size_px: int) -> tuple[int, int]:
        """The first stored edge along an axis, and the step to the next."""
        origin_px, step_px = self.origin_px[axis], self.binning[axis]
        return (
            (origin_px + step_px * size_px, -step_px) if self.flip[axis] else (origin_px, step_px)
        )


FrameFault = Literal["wrong size", "no beam", "saturated", "clipped", "TCAV off", "no calibration"]


@dataclass(frozen=True, slots=True)
class BadFrame:
    """Why a frame gives no measurement."""

    fault: FrameFault
    detail: str

    def __str__(self) -> str:
        return f"{self.fault}: {self.detail}"
