"""Renders (z,E) as a TCAV's camera delivers it: raw counts, with the defects of real frames."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from beamhelm.core.arrays import Floats, Ints
from beamhelm.core.beam import ZE, Beam, E, Shapes, Z, overlap, window_edges
from beamhelm.core.camera import Calibration

Counts = NDArray[np.uint16]


@dataclass(frozen=True)
class Screen:
    """A simulated camera. Its exposure is levelled, as an operator would with filters."""

    calibration: Calibration
    shape: tuple[int, int]
    """The stored frame's rows and columns."""
    jitter_m: float = 0.0
    """The rms shift in z from shot to shot, which the TCAV's phase jitter gives."""
    shift_m: float = 0.0
    """How far towards the tail the TCAV's phase, off its zero crossing, moves the beam."""
    peak: float = 0.6
    pedestal: float = 0.025
    noise: float = 0.003
    """The beam's brightest pixel, the dark level and the rms read noise, over the full scale."""
    full_well: float = 30_000.0
    """Electrons at full scale, which set the shot noise."""
    hot_share: float = 2e-4
    """The share of the pixels that are hot. The same ones are hot in every frame."""

    def shoot(
        self, beam: Beam, place: int, rng: np.random.Generator, *, streaked: bool = True
    ) -> Counts:
        """A frame of the beam's (z,E) image at a place. `streaked` is False with the TCAV off."""
        shape = beam.shapes[place, ZE]
        edges = window_edges(beam.centroid[place], beam.size[place], len(shape))
        return self.shoot_density(shape, edges[Z], edges[E], rng, streaked=streaked)

    def shoot_density(
        self,
        density: Shapes,
        z_edges_m: Floats,
        energy_edges_ev: Floats,
        rng: np.random.Generator,
        *,
        streaked: bool = True,
    ) -> Counts:
        """A frame of `density`, [E, z], whose edges ascend. Its z window lands on the centre."""
        z_pixels, energy_pixels = self._edges(rng)
        # With the TCAV off, z no longer moves a particle across the screen.
        z_edges_m = (z_edges_m - z_edges_m.mean()) * (1.0 if streaked else 1e-6)
        light = _onto(energy_edges_ev, energy_pixels) @ density @ _onto(z_edges_m, z_pixels).T
        return self._expose(light, rng)

    def shoot_particles(
        self, z_m: NDArray[Any], energy_ev: NDArray[Any], rng: np.random.Generator
    ) -> Counts:
        """A frame of equal particles, with their tails and without an image's own pixels."""
        z_pixels, energy_pixels = self._edges(rng)
        rows, columns = len(energy_pixels) - 1, len(z_pixels) - 1
        row, column = _pixel(energy_ev, energy_pixels), _pixel(z_m - z_m.mean(), z_pixels)
        seen = (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
        light = np.bincount((row * columns + column)[seen], minlength=rows * columns)
        return self._expose(light.reshape(rows, columns).astype(np.float32), rng)

    def dark(self, rng: np.random.Generator) -> Counts:
        """A frame with no beam."""
        return self._read_out(np.zeros(self.shape, np.float32), rng)

    def _edges(self, rng: np.random.Generator) -> tuple[Floats, Floats]:
        z_m, energy_ev = self.calibration.edges(self.shape)
        return z_m + rng.normal(self.shift_m, self.jitter_m), energy_ev

    def _expose(self, light: NDArray[Any], rng: np.random.Generator) -> Counts:
        """`light` is [E, z], in the stored order of each axis."""
        calibration = self.calibration
        light = np.ascontiguousarray(light if calibration.streak_axis == "x" else light.T)
        # OpenCV takes a zero for "the same as the other axis".
        x_px, y_px = np.maximum(np.divide(calibration.blur_px, calibration.binning), 1e-3)
        light = cv2.GaussianBlur(light, (0, 0), sigmaX=x_px, sigmaY=y_px)
        if brightest := float(light.max()):
            light = light * (self.peak / brightest)
        return self._read_out(light, rng)

    def _read_out(self, light: NDArray[Any], rng: np.random.Generator) -> Counts:
        level = rng.standard_normal(self.shape, np.float32)
        level *= np.sqrt(light / self.full_well + self.noise**2)
        level += light + self.pedestal
        where, heat = self._hot_pixels
        level.flat[where] += heat
        full_scale = 2**self.calibration.bit_depth - 1
        counts: Counts = np.rint(np.clip(level, 0, 1, out=level) * full_scale).astype(np.uint16)
        return counts

    @cached_property
    def _hot_pixels(self) -> tuple[Ints, Floats]:
        rng = np.random.default_rng(self.shape)
        pixels = self.shape[0] * self.shape[1]
        where = rng.choice(pixels, round(self.hot_share * pixels), replace=False)
        return where, rng.uniform(0.1, 1.0, len(where))


def _onto(source_edges: Floats, pixel_edges: Floats) -> Shapes:
    if pixel_edges[0] < pixel_edges[-1]:
        return overlap(source_edges, pixel_edges)
    return np.ascontiguousarray(overlap(source_edges, pixel_edges[::-1])[::-1])


def _pixel(values: NDArray[Any], edges: Floats) -> Ints:
    pixel: Ints = np.floor((values - edges[0]) / (edges[1] - edges[0])).astype(np.int64)
    return pixel


def spot_screen(
    pixel_m: float, axis_px: tuple[float, float], shape: tuple[int, int], **sensor: Any
) -> Screen:
    """A camera for `shoot_spot`. `sensor` holds further keys of its `Calibration`."""
    # With unit scales, x takes the place of z, and 1 + y that of the energy.
    calibration = Calibration(pixel_m, 1.0, 1.0, 1.0, axis_px[1], **sensor)
    middle_px = calibration.sensor_px(0, shape).mean()
    return Screen(calibration, shape, shift_m=pixel_m * (middle_px - axis_px[0]))


def shoot_spot(
    screen: Screen, image: Shapes, half_width_m: float, rng: np.random.Generator
) -> Counts:
    """A frame of an incoming beam's image, [y, x]."""
    edges_m = half_width_m * np.linspace(-1, 1, len(image) + 1)
    return screen.shoot_density(image, edges_m, 1 + edges_m, rng)
