"""The options that describe a ring, for `init`, `generate orbit` and `evaluate orbit`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from beamhelm.cli.option_groups import OptionGroup

if TYPE_CHECKING:
    from beamhelm.loops.orbit.config import RingConfig


def _globs(summary: str) -> object:
    return typer.Option(metavar="GLOB", help=summary)


@dataclass
class RingOptions(OptionGroup):
    lattice: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="A .mat, .m, .json, .lte, .seq or .madx file. Unset, Elettra 2.0."
        ),
    ] = None
    use: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The file's line, sequence or MATLAB variable to take."),
    ] = None
    strengths: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE", help="A MAD-X file to read after the lattice. May be repeated."
        ),
    ] = None
    bpms: Annotated[
        str | None, _globs("The BPMs' element names, comma-separated. Unset, every monitor.")
    ] = None
    correctors: Annotated[
        str | None, _globs("The magnets that carry corrector coils. Unset, every corrector.")
    ] = None
    correctors_x: Annotated[
        str | None, _globs("Magnets that correct only the horizontal orbit.")
    ] = None
    correctors_y: Annotated[str | None, _globs("Magnets that correct only the vertical orbit.")] = (
        None
    )

    def as_config(self) -> "RingConfig":
        from beamhelm.loops.orbit.config import RingConfig

        return RingConfig.model_validate(asdict(self) | {"strengths": self.strengths or ()})
