"""Sizes a beamline's simulated cameras and spectrometers to the beams that they must show."""

from typing import NamedTuple

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import WINDOW_SIGMAS, Beamline, E, Z, window_edges
from beamhelm.core.camera import Calibration
from beamhelm.physics.camera import Screen
from beamhelm.physics.spectrometer import Spectrometer

ROWS, COLUMNS, PIXEL_M = 256, 384, 10e-6
CORNER_PX = (320, 384)


class Span(NamedTuple):
    """The longest rms length at a place, and the bounds of the energies there."""

    length_m: float
    low_ev: float
    high_ev: float

    @property
    def screen(self) -> Screen:
        energy_ev = (self.low_ev + self.high_ev) / 2
        calibration = Calibration(
            pixel_m=PIXEL_M,
            streak=COLUMNS * PIXEL_M / (2 * WINDOW_SIGMAS * self.length_m),
            dispersion_m=-ROWS * PIXEL_M * energy_ev / (self.high_ev - self.low_ev),
            energy_ev=energy_ev,
            reference_px=CORNER_PX[1] + ROWS / 2,
            origin_px=CORNER_PX,
            blur_px=(0.8, 0.8),
        )
        return Screen(calibration, (ROWS, COLUMNS), jitter_m=0.1 * self.length_m)

    @property
    def spectrometer(self) -> Spectrometer:
        return Spectrometer(self.low_ev, self.high_ev)


FACET2_SPANS = {
    "BC11": Span(530e-6, 313e6, 354e6),
    "BC14": Span(215e-6, 4.09e9, 4.88e9),
    "LI15": Span(180e-6, 4.36e9, 5.17e9),
    "BC20": Span(120e-6, 9.35e9, 10.58e9),
    "IP": Span(120e-6, 9.35e9, 10.58e9),
}
"""What `spans` gives for the built-in FACET-II, rounded."""


def spans(beamline: Beamline, centroid: Floats, size: Floats) -> dict[str, Span]:
    """Each place's span over many beams. The arrays are [beam, place, coordinate]."""
    energies = window_edges(centroid[..., E], size[..., E], 1)
    bounds = [size[..., Z].max(axis=0), energies.min(axis=(0, 2)), energies.max(axis=(0, 2))]
    rows = np.transpose(bounds).tolist()
    return {name: Span(*row) for name, row in zip(beamline.place_names, rows, strict=True)}
