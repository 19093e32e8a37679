"""What one diagnostic says of one pulse, once it is clean and calibrated."""

import math
from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import overlap, window_edges
from beamhelm.core.camera import BadFrame, Calibration, Frame
from beamhelm.core.protocols import State
from beamhelm.loops.latent.config import Camera, Spectrum
from beamhelm.loops.latent.frames.measure import measure

BINS = 64
_FEWEST_SPECTRUM_BINS = 16


class Width(NamedTuple):
    """Along z (m) or energy (eV)."""

    rms: float
    """As seen, blur included."""
    blur: float
    """The instrument's rms resolution, its pixels included."""
    pixel: float

    @property
    def unblurred(self) -> float:
        """The beam's own rms, or what is assumed of one that the instrument cannot resolve."""
        return math.sqrt(max(self.rms**2 - self.blur**2, (0.3 * self.rms) ** 2))

    @property
    def shape_blur(self) -> float:
        """Rebinning spreads each pixel over its width once more."""
        return math.sqrt(self.blur**2 + self.pixel**2 / 12)


@dataclass(frozen=True, slots=True)
class View:
    """A measured density: (z,E), a spectrum (no z), or a current profile (no energy)."""

    name: str
    place: int
    shape: Floats
    """[E, z] on ±4 rms, summing to one. A spectrum has one column, and a profile one row."""
    energy_ev: float
    """The centroid; zero for a profile."""
    energy: Width | None
    z: Width | None
    noise: float
    """The rms of a pixel, over the peak."""
    size_error: float
    energy_error: float
    """The rms relative errors of the calibration."""
    weight: float
    tilt_error: float = 0.0
    """The rms relative error that an unknown x-z tilt adds to the z scale."""

    @property
    def widths(self) -> tuple[Width, Width]:
        """Along z and energy. Where one was not measured, the other stands in for it."""
        z, energy = self.z or self.energy, self.energy or self.z
        assert z
        assert energy
        return z, energy


@dataclass(frozen=True, slots=True)
class Number:
    """A measured column of the decoder, as a logarithm if that is how it is held."""

    name: str
    place: int
    column: int
    value: float
    noise: float
    weight: float


Observation = View | Number


def view_frame(
    name: str,
    place: int,
    camera: Camera,
    frame: Frame,
    calibration: Calibration,
    dark: Frame | None = None,
) -> View | BadFrame:
    seen = measure(frame, calibration, BINS, dark)
    if isinstance(seen, BadFrame):
        return seen
    z_pixel, energy_pixel = (abs(float(np.diff(edges)[0])) for edges in calibration.edges((1, 1)))
    energy = Width(seen.energy_rms_ev, seen.blur_energy_ev, energy_pixel)
    z = Width(seen.z_rms_m, seen.blur_z_m, z_pixel)
    errors = 1 / seen.peak_to_noise, *_errors(camera, seen.energy_ev, calibration.energy_ev)
    return View(name, place, seen.shape, seen.energy_ev, energy, z, *errors, camera.weight)


def view_spectrum(
    name: str, place: int, spectrum: Spectrum, counts: Floats, first_ev: float, step_ev: float
) -> View | BadFrame:
    if not (math.isfinite(first_ev + step_ev) and first_ev > 0 and step_ev):
        return BadFrame("no calibration", f"first_ev is {first_ev:g} and step_ev is {step_ev:g}")
    if len(counts) < _FEWEST_SPECTRUM_BINS or not np.isfinite(counts).all():
        return BadFrame("wrong size", f"it has {np.isfinite(counts).sum()} finite bins")
    if first_ev + step_ev * len(counts) <= 0 or abs(step_ev) < 1e-9 * first_ev:
        return BadFrame("no calibration", f"steps of {step_ev:g} eV from {first_ev:g} eV")
    edges = first_ev + step_ev * (np.arange(len(counts) + 1) - 0.5)
    if step_ev < 0:
        counts, edges = counts[::-1], edges[::-1]
    cleaned = _clean_spectrum(counts)
    if isinstance(cleaned, BadFrame):
        return cleaned
    share, noise = cleaned
    centres, pixel = (edges[1:] + edges[:-1]) / 2, abs(step_ev)
    mean_ev = float(share @ centres)
    blur = math.sqrt(spectrum.blur_ev**2 + pixel**2 / 12)
    energy = Width(math.sqrt(max(float(share @ (centres - mean_ev) ** 2), blur**2)), blur, pixel)
    shape = overlap(edges, window_edges(mean_ev, energy.rms, BINS)) @ share[:, None]
    errors = noise, *_errors(spectrum, mean_ev, float(centres.mean()))
    return View(name, place, shape / shape.sum(), mean_ev, energy, None, *errors, spectrum.weight)


def _errors(config: Camera | Spectrum, mean_ev: float, middle_ev: float) -> tuple[float, float]:
    """An error in the scale also moves a beam that is off the middle."""
    lever = 1 - middle_ev / mean_ev
    return config.size_error, math.hypot(config.energy_error, config.size_error * lever)


def _clean_spectrum(counts: Floats) -> tuple[Floats, float] | BadFrame:
    """Each bin's share of the charge, without the pedestal; and the noise over the peak."""
    rim = len(counts) // _FEWEST_SPECTRUM_BINS + 1
    signal = counts - min(np.median(counts[:rim]), np.median(counts[-rim:]))
    # Most second differences are noise alone, even where the beam fills the spectrometer.
    noise = float(np.median(np.abs(np.diff(counts, 2)))) / (0.6745 * math.sqrt(6))
    # A median passes a beam, but not a hot bin.
    smooth = median_filter(signal, 5, mode="mirror")
    peak = float(smooth.max())
    if peak <= 6 * noise:
        return BadFrame("no beam", "no peak stands above the noise")
    if (counts == counts.max()).sum() > 3:
        return BadFrame("saturated", f"several bins read {counts.max():g}")
    if max(smooth[0], smooth[-1]) > max(4 * noise, 0.02 * peak):
        return BadFrame("clipped", "the beam reaches the end of the spectrum")
    # All between the outermost lit bins is kept: a faint plateau often joins two bunches.
    first, last = np.flatnonzero(smooth > max(3 * noise, 1e-4 * peak))[[0, -1]]
    margin = 2 + (last - first) // 10
    lit = np.abs(np.arange(len(counts)) - (first + last) / 2) <= (last - first) / 2 + margin
    signal = np.where(lit, signal - (np.median(signal[~lit]) if (~lit).any() else 0.0), 0.0)
    if signal.sum() <= 0:
        return BadFrame("no beam", "the counts do not add up to a beam")
    return signal / signal.sum(), noise / peak


def save_observation(observation: Observation) -> State:
    state = asdict(observation)
    return state | {"shape": state["shape"].tolist()} if "shape" in state else state


def load_observation(state: State) -> Observation:
    if "shape" not in state:
        return Number(**state)
    widths = {key: state[key] and Width(*state[key]) for key in ("energy", "z")}
    return View(**{**state, **widths, "shape": np.array(state["shape"])})
