"""The description of a linac's incoming beam."""

import math
from typing import Annotated, Any, Self

from pydantic import Field, ValidationInfo, model_validator

from beamhelm.core.beam import ELECTRON_EV, Name, momentum_ev
from beamhelm.core.config.model import ConfigPath, Strict
from beamhelm.core.files import beside
from beamhelm.physics.linac.file_source import read_source
from beamhelm.physics.linac.spots import SpotShape, is_gaussian

Positive = Annotated[float, Field(gt=0)]


class Bunch(Strict):
    name: Name = "bunch"
    length_m: Positive
    z_m: float = 0.0
    """Its centre; the head is positive."""
    share: Positive = 1.0
    """Its share of the charge."""


class Source(SpotShape):
    """A beam of electrons. Sizes and spreads are rms."""

    file: ConfigPath | None = None
    """Particles to use in place of Gaussian ones. They give each key below that is left out."""
    energy_ev: Annotated[float, Field(gt=511e3)]
    """The design energy, rest mass included, for which the magnets are set."""
    energy_error_ev: float = 0.0
    energy_spread_ev: Positive
    """The uncorrelated energy spread."""
    chirp_per_m: float = 0.0
    curvature_per_m2: float = 0.0
    """The relative energy grows by `chirp * z + curvature * z**2`."""
    charge_c: Positive
    x_offset_m: float = 0.0
    y_offset_m: float = 0.0
    x_size_m: Positive
    y_size_m: Positive
    x_emittance_m: Positive
    y_emittance_m: Positive
    """Normalised."""
    x_alpha: float = 0.0
    y_alpha: float = 0.0
    bunches: Annotated[tuple[Bunch, ...], Field(min_length=1, max_length=2)]
    stretch: Positive = 1.0
    """Multiplies the bunches' lengths and positions."""
    separation: Positive = 1.0
    """Multiplies the distance between two bunches."""
    flatness: Annotated[float, Field(ge=-1, le=1.5)] = 0.0
    """Each bunch's profile: 0 is Gaussian, 1 is a flat top, and below 0 it has longer tails."""
    skew: Annotated[float, Field(ge=-0.3, le=0.3)] = 0.0
    """Moves a particle at `u` rms lengths from its bunch's centre by `skew * (u**2 - 1)`."""

    @model_validator(mode="before")
    @classmethod
    def _from_file(cls, keys: Any, info: ValidationInfo) -> Any:
        if not (isinstance(keys, dict) and isinstance(keys.get("file"), str) and info.context):
            return keys
        return read_source(beside(info.context["folder"], keys["file"])).keys | keys

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if not math.isclose(sum(bunch.share for bunch in self.bunches), 1.0):
            raise ValueError("the bunches' shares must add up to 1")
        if self.file and not is_gaussian(self):
            raise ValueError("a particle file has its own spot; leave out the keys that shape one")
        if self.file and len(read_source(self.file).bunches) != len(self.bunches):
            raise ValueError(f"{self.file} does not hold {len(self.bunches)} bunches")
        return self

    @property
    def twiss(self) -> list[tuple[float, float]]:
        """Beta (m) and alpha, for x and for y."""
        beta_gamma = momentum_ev(self.energy_ev) / ELECTRON_EV
        return [
            (self.x_size_m**2 * beta_gamma / self.x_emittance_m, self.x_alpha),
            (self.y_size_m**2 * beta_gamma / self.y_emittance_m, self.y_alpha),
        ]

    def value(self, key: str) -> float:
        """The number under `KEY` or `BUNCH.KEY`."""
        name, _, field = key.rpartition(".")
        owner = next((one for one in self.bunches if one.name == name), None) if name else self
        number = vars(owner).get(field) if owner else None
        if not isinstance(number, float):
            raise ValueError(f"beam.{key}: unknown key, or not a number")
        return number

    def changed(self, key: str, number: float) -> Self:
        """With another number under `key`. One bunch's share leaves the rest to the other."""
        name, _, field = key.rpartition(".")
        if not name:
            return self.model_copy(update={field: number})
        others = {"share": 1 - number} if field == "share" else {}
        bunches = [
            one.model_copy(update={field: number} if one.name == name else others)
            for one in self.bunches
        ]
        if others:
            # The injector's RF is timed to the centroid, so that stays where it was.
            moved_m = _centroid_m(bunches) - _centroid_m(list(self.bunches))
            bunches = [one.model_copy(update={"z_m": one.z_m - moved_m}) for one in bunches]
        return self.model_copy(update={"bunches": tuple(bunches)})

    @property
    def centres_m(self) -> list[float]:
        """The bunches' centres, with their `separation` applied."""
        centroid_m = _centroid_m(list(self.bunches))
        return [centroid_m + self.separation * (one.z_m - centroid_m) for one in self.bunches]


def _centroid_m(bunches: list[Bunch]) -> float:
    return sum(one.share * one.z_m for one in bunches)
