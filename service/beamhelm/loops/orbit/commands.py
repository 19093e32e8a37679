"""The commands that only an orbit loop takes."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from beamhelm.core.assignments import numbers
from beamhelm.core.commands import Command, Move, OneLineName
from beamhelm.core.errors import RefusedError
from beamhelm.core.status import Rule

Position = Annotated[float, Field(ge=-1, le=1)]
"""In metres. No beam pipe is that wide."""
Angle = Annotated[float, Field(ge=-0.1, le=0.1)]
Plane = Literal["x", "y"]


class SetGolden(Move):
    """Set the golden orbit by BPM name, or capture the present orbit if none is given."""

    action = "golden"
    rules = {action: Rule(title="Golden orbit", effect="changes")}
    orbit_m: dict[str, Position] | None = None
    """BPMs that are not named keep their value."""


class SetOffsets(Move):
    """Set what BPMs read when the beam is on the design axis. The golden orbit adds to that."""

    action = "offsets"
    rules = {action: Rule(title="BPM offsets", effect="changes")}
    offsets_m: Annotated[dict[str, Position], Field(min_length=1)]
    """By BPM name. BPMs that are not named keep theirs."""


class SetBump(Move):
    """Add a local bump, by offsets at BPMs or at a source point. With neither, remove it."""

    action = "bump"
    rules = {action: Rule(title="Bump", effect="changes")}
    name: OneLineName
    """A bump of the same name is replaced."""
    offsets_m: dict[str, Position] = Field(default_factory=dict)
    """By BPM name."""
    at: Annotated[str, Field(max_length=100)] = ""
    """The source point: an element of the optics table, or a distance round the ring in metres."""
    position_m: dict[Plane, Position] = Field(default_factory=dict)
    """The position at the source point, by plane."""
    angle_rad: dict[Plane, Angle] = Field(default_factory=dict)
    """The angle at the source point, by plane."""
    correctors: tuple[str, ...] = ()
    """Names or patterns, for a source point. Unset, the nearest that close the bump."""

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        beam = bool(self.position_m or self.angle_rad)
        if bool(self.at) != beam or (self.at and self.offsets_m) or (self.correctors and not beam):
            raise ValueError("give offsets at BPMs, or a source point with a position or an angle")
        return self


def bump_sizes(words: Sequence[str], at_source: bool) -> dict[str, dict[str, float]]:
    """`SetBump`'s sizes from `BPM=MM`, or from `x=MM` and `xp=MRAD` at a source point."""
    if not at_source:
        return {"offsets_m": numbers(words, scale=1e-3)}
    beam = numbers((word.lower().replace("'", "p") for word in words), scale=1e-3)
    if unknown := [key for key in beam if key not in ("x", "y", "xp", "yp")]:
        raise RefusedError(f"at a source point, give x, y, xp or yp, not {unknown[0]!r:.60}")
    return {
        "position_m": {plane: beam[plane] for plane in "xy" if plane in beam},
        "angle_rad": {plane: beam[f"{plane}p"] for plane in "xy" if f"{plane}p" in beam},
    }


class ReduceKicks(Move):
    """Weaken the correctors as far as a stated change of the orbit allows."""

    action = "reduce"
    rules = {action: Rule(title="Reduce kicks", effect="writes", modes=("shadow",))}
    orbit_m: Annotated[float, Field(gt=0, le=1e-3)]
    """The rms by which each plane's orbit may change. The target follows it."""
    correctors: tuple[str, ...] = ()
    """Names or patterns. Unset, every corrector in use."""


class LocateKick(Command):
    """Find the single kick in each plane that best explains how the orbit has changed."""

    action = "locate"
    rules = {action: Rule(title="Locate a kick", effect="reads", during_procedure=True)}
    orbit_m: dict[str, Position] = Field(default_factory=dict)
    """The orbit before the kick, by BPM name. Unset, the target."""
    setpoints: dict[str, float] = Field(default_factory=dict)
    """At that time, in rad and Hz. An actuator that is not named has not moved."""
