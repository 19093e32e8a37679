"""A linac as data: the TOML file that describes it, whether it is built in or a user's own."""

import hashlib
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import Beamline, Input, Place
from beamhelm.core.config.model import ConfigPath, Strict
from beamhelm.core.files import read_file
from beamhelm.physics.linac.source import Positive, Source

BUILT_IN = Path(__file__).parent / "beamlines"
Target = Annotated[str, Field(pattern=r"^.+\.\w+$")]


class Knob(Input):
    """An input, and what it sets."""

    sets: Target | Annotated[tuple[Target, ...], Field(min_length=1)]
    """`beam.KEY`, `beam.BUNCH.KEY` or `ELEMENTS.PARAMETER` in Cheetah's units, or a list of them.

    `ELEMENTS` is a name, a pattern such as `K11_*`, or a type such as `Wake`.
    """
    scale: float = 1.0
    """The parameter's value for one `unit`."""
    mode: Literal["set", "add", "multiply"] = "set"
    """What the input does to each parameter's own value."""

    @property
    def targets(self) -> list[tuple[str, str]]:
        """Each owner, with its parameter. The source's owner is `beam`."""
        texts = [self.sets] if isinstance(self.sets, str) else self.sets
        splits = (t.partition(".") if t.startswith("beam.") else t.rpartition(".") for t in texts)
        return [(owner, parameter) for owner, _, parameter in splits]

    def applied(self, setting: float, own: float, share: float = 1.0) -> float:
        """The value of a parameter that was `own`, and that takes `share` of the setting."""
        value = float(setting) * self.scale
        if self.mode == "multiply":
            return own * value
        return share * value + (own if self.mode == "add" else 0.0)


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


def built_in() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.toml"))


def _with_base(keys: dict[str, Any]) -> dict[str, Any]:
    """`base` names a built-in linac. Inputs and the beam's keys are added; others replace its."""
    if "base" not in keys:
        return keys
    keys = dict(keys)
    if (name := keys.pop("base")) not in built_in():
        raise ValueError(f"base must be one of {', '.join(built_in())}")
    base = _with_base(tomllib.loads((BUILT_IN / f"{name}.toml").read_text("utf-8")))
    if isinstance(keys.get("inputs"), list):
        keys["inputs"] = base["inputs"] + keys["inputs"]
    # A particle file is another beam, whose charge and sizes the base's must not hide.
    if isinstance(keys.get("beam"), dict) and "file" not in keys["beam"]:
        keys["beam"] = base["beam"] | keys["beam"]
    return base | keys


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
    uncertain: bool = True
    """Add inputs for what drifts or is poorly known in any linac, unless `inputs` sets it."""

    @model_validator(mode="before")
    @classmethod
    def _based(cls, keys: Any) -> Any:
        return _with_base(keys) if isinstance(keys, dict) else keys

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        targets = [".".join(target) for knob in self.inputs for target in knob.targets]
        if len(set(targets)) < len(targets):
            raise ValueError(f"two inputs set {max(targets, key=targets.count)}")
        if "beam.energy_ev" in targets:
            raise ValueError("the design energy is fixed; vary beam.energy_error_ev")
        for settings in (self.beamline.low, self.beamline.high):
            Source.model_validate(self.source(settings).model_dump())
        return self

    @property
    def beamline(self) -> Beamline:
        names = [bunch.name for bunch in self.beam.bunches]
        return Beamline(
            name=self.name,
            inputs=tuple(
                Input(**k.model_dump(include=set(Input.model_fields))) for k in self.inputs
            ),
            places=self.places,
            bunches=(names[0], names[1]) if len(names) == 2 else None,
            image_half_width_m=self.image_half_width_m,
        )

    @property
    def digest(self) -> str:
        """Changes with the description, and with the contents of the files that it names."""
        paths: Any = {"lattice": True, "uncertain": True, "beam": {"file", "spot_image"}}
        described = self.model_dump_json(exclude=paths, exclude_defaults=True).encode()
        files = (self.lattice, self.beam.file, self.beam.spot_image)
        contents = [read_file(path, 2**32) for path in files if path]
        return hashlib.sha256(b"".join([described, *contents])).hexdigest()[:16]

    def source(self, settings: Floats) -> Source:
        """The incoming beam at these settings."""
        source = self.beam
        for knob, setting in zip(self.inputs, settings, strict=True):
            for key in (key for owner, key in knob.targets if owner == "beam"):
                source = source.changed(key, knob.applied(setting, source.value(key)))
        return source
