"""A linac as data: the TOML file that describes it, whether it is built in or a user's own."""

import hashlib
import math
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field, model_validator

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import Beamline, Input, Name, Place
from beamhelm.core.config.model import ConfigPath, Strict
from beamhelm.core.config.toml_file import read_toml
from beamhelm.core.errors import BeamhelmError

BUILT_IN = Path(__file__).parent / "beamlines"

Positive = Annotated[float, Field(gt=0)]


class Bunch(Strict):
    """A Gaussian bunch of electrons."""

    name: Name = "bunch"
    length_m: Positive
    z_m: float = 0.0
    """Its centre; the head is positive."""
    share: Positive = 1.0
    """Of the charge."""


class Source(Strict):
    """The incoming beam. Sizes and spreads are rms."""

    energy_ev: Annotated[float, Field(gt=511e3)]
    """The design energy, rest mass included, for which the magnets are set."""
    energy_error_ev: float = 0.0
    energy_spread_ev: Positive
    """Uncorrelated."""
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
    """Multiplies the bunches' lengths and positions, so that an input can vary them."""

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if not math.isclose(sum(bunch.share for bunch in self.bunches), 1.0):
            raise ValueError("the bunches' shares must add up to 1")
        return self


class Knob(Input):
    """An input, and what it sets."""

    sets: Annotated[str, Field(pattern=r"^.+\.\w+$")]
    """`beam.KEY`, or `ELEMENT.PARAMETER` in Cheetah's units."""
    scale: float = 1.0
    """The parameter's value for one `unit`."""


class ElementEntry(Strict):
    """A Cheetah element or one of ours. Any further keys are its parameters."""

    model_config = ConfigDict(extra="allow")

    type: str
    name: str | None = None
    after: str | None = None
    """The element that it follows; by default it comes at the end."""

    @property
    def parameters(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class Linac(Strict):
    name: str
    lattice: ConfigPath | None = None
    """A file written by Cheetah's `Segment.to_lattice_json`."""
    elements: Annotated[tuple[ElementEntry, ...], Field(max_length=10_000)] = ()
    beam: Source
    image_half_width_m: Positive
    inputs: Annotated[tuple[Knob, ...], Field(min_length=1)]
    places: Annotated[tuple[Place, ...], Field(min_length=1)]
    """Each is the exit of the element of that name."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        targets = [knob.sets for knob in self.inputs]
        if len(set(targets)) < len(targets):
            raise ValueError(f"two inputs set {max(targets, key=targets.count)}")
        if "beam.energy_ev" in targets:
            raise ValueError("the design energy is fixed; vary beam.energy_error_ev")
        for settings in (self.beamline.low, self.beamline.high):
            Source.model_validate(self.beam.model_dump() | self.assign(settings).get("beam", {}))
        return self

    @property
    def beamline(self) -> Beamline:
        names = [bunch.name for bunch in self.beam.bunches]
        return Beamline(
            name=self.name,
            inputs=tuple(Input(**k.model_dump(exclude={"sets", "scale"})) for k in self.inputs),
            places=self.places,
            bunches=(names[0], names[1]) if len(names) == 2 else None,
            image_half_width_m=self.image_half_width_m,
        )

    @property
    def digest(self) -> str:
        """Changes with the description and with the lattice file's contents."""
        described = self.model_dump_json(exclude={"lattice"}, exclude_defaults=True).encode()
        lattice = self.lattice.read_bytes() if self.lattice else b""
        return hashlib.sha256(described + lattice).hexdigest()[:16]

    def assign(self, settings: Floats) -> dict[str, dict[str, float]]:
        """The parameters that these settings give to `beam` and to each element."""
        values: dict[str, dict[str, float]] = {}
        for knob, setting in zip(self.inputs, settings, strict=True):
            owner, _, parameter = knob.sets.rpartition(".")
            values.setdefault(owner, {})[parameter] = float(setting) * knob.scale
        return values


def built_in() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.toml"))


def load_linac(source: str) -> Linac:
    """A built-in linac by its name, or a user's by the path of its file."""
    path = BUILT_IN / f"{source}.toml" if source in built_in() else Path(source)
    if not path.is_file():
        raise BeamhelmError(f"{source} is neither a file nor one of {', '.join(built_in())}")
    return read_toml(path, Linac)
