"""What one diagnostic says of one pulse, once it is clean and calibrated."""

import math
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import WINDOW_SIGMAS, Shapes
from beamhelm.core.checkpointed import decode, encode
from beamhelm.core.protocols import State
from beamhelm.loops.latent.diagnostics import Camera, Spectrum


class Width(NamedTuple):
    """A beam's width along z (m) or energy (eV)."""

    rms: float
    """The rms as the instrument sees it, blur included."""
    blur: float
    """The instrument's rms resolution, its pixels included."""
    pixel: float
    most_blur: float = 0.0
    """Where the resolution is not known: the worst that the reading's sharpness allows."""

    @property
    def at_worst(self) -> "Width":
        return Width(self.rms, max(self.blur, self.most_blur), self.pixel)

    @property
    def unblurred(self) -> float:
        """The beam's own rms, or what is assumed of one that the instrument cannot resolve."""
        return math.sqrt(max(self.rms**2 - self.blur**2, (0.3 * self.rms) ** 2))

    @property
    def shape_blur(self) -> float:
        """The blur of the standardised shape, where rebinning spreads each pixel once more."""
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
    charge_c: float = 0.0
    """The pulse's charge, if the instrument was given one."""

    @property
    def widths(self) -> tuple[Width, Width]:
        """Along z and energy. Where one was not measured, the other stands in for it."""
        z, energy = self.z or self.energy, self.energy or self.z
        assert z
        assert energy
        return z, energy

    def with_unknown_blur(self, *, z: bool, energy: bool) -> "View":
        """Bounds these axes' resolutions: a blur of rms b leaves no peak above 1 / (b √2π)."""

        def bounded(width: Width | None, axis: int) -> Width | None:
            peaks = self.shape.max(axis=axis).sum() * self.shape.shape[axis] / (2 * WINDOW_SIGMAS)
            most = 1 / max(math.sqrt(2 * math.pi) * float(peaks), 1.0)
            return width and width._replace(most_blur=most * width.rms)

        return replace(
            self,
            z=bounded(self.z, 1) if z else self.z,
            energy=bounded(self.energy, 0) if energy else self.energy,
        )


@dataclass(frozen=True, slots=True)
class Number:
    """A measured column of the model, as a logarithm if that is how it is held."""

    name: str
    place: int
    column: int
    value: float
    noise: float
    weight: float


@dataclass(frozen=True, slots=True)
class Readback:
    """One of the model's inputs as the control system reads it, in the input's unit."""

    name: str
    input: str
    value: float


@dataclass(frozen=True, slots=True)
class IncomingImage:
    """The incoming beam's (x,y) density on the model's window, [y, x]. It is of no one pulse."""

    name: str
    image: Shapes


Observation = View | Number | Readback


def energy_error(config: Camera | Spectrum, mean_ev: float, middle_ev: float) -> float:
    """The mean energy's rms relative error. A wrong scale also moves a beam that is off centre."""
    lever = 1 - middle_ev / mean_ev if mean_ev else 1.0
    return math.hypot(config.energy_error, config.size_error * lever)


def save_observation(observation: Observation) -> State:
    state = asdict(observation)
    return state | {"shape": encode(state["shape"])} if "shape" in state else state


def load_observation(state: State) -> Observation:
    if "shape" not in state:
        return Readback(**state) if "input" in state else Number(**state)
    widths = {key: state[key] and Width(*state[key]) for key in ("energy", "z")}
    # Recordings of version 1 hold a bare list.
    shape = np.array(kept) if isinstance(kept := state["shape"], list) else decode(kept)
    return View(**{**state, **widths, "shape": shape})
