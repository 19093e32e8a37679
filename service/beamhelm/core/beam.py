"""A linac's description, and its beam as moments and standardised projections.

Coordinates are x (m), x′ (rad), y, y′, z (m, positive towards the head) and E (eV, total). A
projection is indexed [second coordinate, first coordinate] with both axes ascending, so (z,E) has
one row for each energy. Its pixels cover ±4σ about the centroid, and sum to one.
"""

from collections import Counter
from dataclasses import dataclass
from itertools import combinations
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from beamhelm.core.arrays import Floats
from beamhelm.core.config.model import Strict

Shapes = NDArray[np.float32]

COORDINATES = ("x", "x′", "y", "y′", "z", "E")
UNITS = ("m", "rad", "m", "rad", "m", "eV")
X, XP, Y, YP, Z, E = range(6)
PAIRS = tuple(combinations(range(6), 2))
"""The 15 projections, in the order of the latent-tuning paper's eq. 4.1."""
ZE = PAIRS.index((Z, E))
WINDOW_SIGMAS = 4.0
ELECTRON_EV = 510_998.950_69

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_-]{0,39}$")]
"""Fit to be part of a PV's name."""


class Input(Strict):
    """A setting of the machine, or a property of the incoming beam, that varies."""

    name: Name
    unit: str = ""
    low: float
    high: float
    """Training beams are drawn uniformly from `low` to `high`."""
    design: float | None = None
    """Its nominal value. Unset, the middle of the range."""
    slow: bool = False
    """It changes over days, and nobody sets it from shot to shot. A loop learns such inputs."""
    in_image: bool = False
    """The encoder is not given the number: it shows only in the incoming (x,y) image."""
    transverse: bool = False
    """It leaves (z,E) all but unchanged, so that no TCAV can measure it."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"{self.name}: low must be below high")
        if not self.low <= self.nominal <= self.high:
            raise ValueError(f"{self.name}: design must lie between low and high")
        return self

    @property
    def nominal(self) -> float:
        return (self.low + self.high) / 2 if self.design is None else self.design


class Place(Strict):
    """Where the beam is recorded, and what can measure it there."""

    name: Name
    tcav: bool = False
    """A deflecting cavity measures (z,E)."""
    spectrometer: bool = False
    """The energy spectrum is measured, without spoiling the beam."""


class Beamline(Strict):
    """All that data sets, networks and trackers know of a linac."""

    name: str
    inputs: Annotated[tuple[Input, ...], Field(min_length=1)]
    places: Annotated[tuple[Place, ...], Field(min_length=1)]
    """In the beam's order; the last is where it is used."""
    bunches: tuple[Name, Name] | None = None
    """The names of two bunches. Their spacing is positive where the first one leads."""
    image_half_width_m: Annotated[float, Field(gt=0)]
    """The incoming (x,y) image covers this much on each side of the axis."""

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        for names in (self.input_names, self.place_names):
            name, count = Counter(names).most_common(1)[0]
            if count > 1:
                raise ValueError(f"{name} is named twice")
        return self

    @property
    def input_names(self) -> list[str]:
        return [setting.name for setting in self.inputs]

    @property
    def place_names(self) -> list[str]:
        return [place.name for place in self.places]

    @property
    def low(self) -> Floats:
        return np.array([setting.low for setting in self.inputs])

    @property
    def high(self) -> Floats:
        return np.array([setting.high for setting in self.inputs])

    @property
    def nominal(self) -> Floats:
        return np.array([setting.nominal for setting in self.inputs])

    @property
    def tcavs(self) -> list[int]:
        return [index for index, place in enumerate(self.places) if place.tcav]

    @property
    def spectrometers(self) -> list[int]:
        return [index for index, place in enumerate(self.places) if place.spectrometer]

    @property
    def scalars(self) -> dict[str, str]:
        """Name to unit, for the columns of `Beam.scalars`. Lengths and spreads are rms."""
        whole = {
            "charge": "C",
            "bunch_length": "m",
            "peak_current": "A",
            "energy_spread": "eV",
            "emittance_x": "m",
            "emittance_y": "m",
        }
        if self.bunches is None:
            return whole
        return whole | {f"{bunch}_length": "m" for bunch in self.bunches} | {"spacing": "m"}


@dataclass(frozen=True, slots=True)
class Beam:
    """One shot at every place of a beamline."""

    centroid: Floats
    """[place, coordinate]"""
    covariance: Floats
    """[place, coordinate, coordinate]"""
    shapes: Shapes
    """[place, pair, row, column]"""
    scalars: Floats
    """[place, scalar]. Emittances are normalised, and include any dispersion."""
    image: Shapes
    """The incoming (x,y) density, [y, x], on the beamline's fixed window."""

    @property
    def size(self) -> Floats:
        """The rms of each coordinate, [place, coordinate]."""
        size: Floats = np.sqrt(np.diagonal(self.covariance, axis1=-2, axis2=-1))
        return size

    def spectrum(self, place: int) -> Shapes:
        """The share of the charge in each energy bin of the standard window."""
        spectrum: Shapes = self.shapes[place, ZE].sum(axis=1)
        return spectrum


@dataclass(frozen=True, slots=True)
class Cloud:
    """The surviving particles at one place."""

    coordinates: NDArray[Any]
    """[coordinate, particle], with `energy_ev` taken off E so that single precision holds it."""
    energy_ev: float
    charge_c: float
    weights: Floats | None = None
    """Each particle's share of the charge, unless all are equal."""
    leading: int | None = None
    """Of two bunches, the first is this many particles from the start."""
    ids: NDArray[Any] | None = None
    """Each particle's number in its file, if it has one."""


def momentum_ev(energy_ev: float) -> float:
    """An electron's, times c."""
    return float(np.sqrt(energy_ev**2 - ELECTRON_EV**2))


def window_edges(centroid: Floats | float, size: Floats | float, pixels: int) -> Floats:
    """The pixel edges of standard windows, along a new last axis."""
    steps = np.arange(-pixels, pixels + 1.0, 2) * (WINDOW_SIGMAS / pixels)
    edges: Floats = np.asarray(centroid)[..., None] + np.asarray(size)[..., None] * steps
    return edges


def pixel_centres(pixels: int) -> Floats:
    """Of a standard window, in rms sizes."""
    edges = window_edges(0.0, 1.0, pixels)
    return (edges[1:] + edges[:-1]) / 2


def overlap(source_edges: Floats, target_edges: Floats) -> Shapes:
    """The share of each source bin that lies in each target bin, [..., target, source].

    Multiplying by it rebins a histogram and conserves its area. Edges ascend along the last axis.
    """
    left = source_edges[..., None, :-1]
    below = target_edges[..., :, None] - left
    below /= source_edges[..., None, 1:] - left
    below.clip(0.0, 1.0, out=below)
    shares: Shapes = (below[..., 1:, :] - below[..., :-1, :]).astype(np.float32)
    return shares


def total_variation(truth: Beam, centroid: Floats, size: Floats, shapes: Shapes) -> Floats:
    """The error of each predicted projection, [place, pair]: 0 if identical, 1 if disjoint.

    The prediction, which may have any number of pixels, is rebinned onto the true beam's windows.
    What it puts outside them counts in full.
    """
    rebin = overlap(
        window_edges(centroid, size, shapes.shape[-1]),
        window_edges(truth.centroid, truth.size, truth.shapes.shape[-1]),
    )
    across, up = np.transpose(PAIRS)
    predicted = rebin[:, up] @ shapes @ rebin[:, across].swapaxes(-1, -2)
    # Both sum to one, so half their distance is one less what they share.
    error: Floats = 1.0 - np.minimum(predicted, truth.shapes).sum(axis=(-2, -1), dtype=np.float64)
    return error
