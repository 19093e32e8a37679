"""Renders an energy spectrum as the monitor in a bunch compressor delivers it."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import Beam, E, Shapes, overlap, window_edges


@dataclass(frozen=True)
class Spectrometer:
    """A simulated monitor, with equal bins between two energies."""

    low_ev: float
    high_ev: float
    bins: int = 256
    blur_bins: float = 1.0
    peak: float = 4000.0
    pedestal: float = 100.0
    noise: float = 20.0
    """The highest bin, the dark level and the rms noise, in counts."""

    @property
    def step_ev(self) -> float:
        return (self.high_ev - self.low_ev) / self.bins

    @property
    def first_ev(self) -> float:
        """The centre of the first bin."""
        return self.low_ev + self.step_ev / 2

    @property
    def blur_ev(self) -> float:
        return self.blur_bins * self.step_ev

    def shoot(self, beam: Beam, place: int, rng: np.random.Generator) -> Floats:
        spectrum = beam.spectrum(place)
        edges = window_edges(beam.centroid[place, E], beam.size[place, E], len(spectrum))
        return self.shoot_density(spectrum, edges, rng)

    def shoot_density(self, spectrum: Shapes, edges_ev: Floats, rng: np.random.Generator) -> Floats:
        """Counts in each bin. `edges_ev` ascend; a spectrum of zeros stands for no beam."""
        bins = np.linspace(self.low_ev, self.high_ev, self.bins + 1)
        light = gaussian_filter1d(overlap(edges_ev, bins) @ spectrum, self.blur_bins)
        counts: Floats = self.peak * light / (light.max() or 1.0)
        return counts + rng.normal(self.pedestal, self.noise, self.bins)
