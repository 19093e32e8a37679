"""The options that describe a ring, for `init`, `generate orbit` and `evaluate orbit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from beamhelm.loops.orbit.config import RingConfig


def _globs(summary: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(metavar="GLOB", help=summary)
    return option


Lattice = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="A .mat, .m, .json, .lte, .seq or .madx file. Unset, Elettra 2.0."
    ),
]
Use = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The file's line, sequence or MATLAB variable to take."),
]
Strengths = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE", help="A MAD-X file to read after the lattice. May be repeated."),
]
Bpms = Annotated[str | None, _globs("The BPMs' element names, comma-separated. Unset, monitors.")]
Correctors = Annotated[
    str | None, _globs("The same for magnets with corrector coils. Unset, correctors.")
]
CorrectorsX = Annotated[str | None, _globs("Magnets that correct only the horizontal orbit.")]
CorrectorsY = Annotated[str | None, _globs("Magnets that correct only the vertical orbit.")]


def ring_config(
    lattice: Path | None,
    use: str | None,
    strengths: list[Path] | None,
    bpms: str | None,
    correctors: str | None,
    correctors_x: str | None,
    correctors_y: str | None,
) -> "RingConfig":
    from beamhelm.loops.orbit.config import RingConfig

    return RingConfig(
        lattice=lattice,
        use=use,
        strengths=tuple(strengths or ()),
        bpms=bpms,
        correctors=correctors,
        correctors_x=correctors_x,
        correctors_y=correctors_y,
    )
