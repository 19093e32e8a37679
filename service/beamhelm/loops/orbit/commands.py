"""The commands that only an orbit loop takes."""

from typing import Annotated

from pydantic import Field

from beamhelm.core.commands import Move, Name
from beamhelm.core.status import Rule

Position = Annotated[float, Field(ge=-1, le=1)]
"""In metres. No beam pipe is that wide."""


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
    """Add a local bump that gives these BPMs these offsets. No offsets removes it."""

    action = "bump"
    rules = {action: Rule(title="Bump", effect="changes")}
    name: Name
    """A bump of the same name is replaced."""
    offsets_m: dict[str, Position] = Field(default_factory=dict)
    """By BPM name."""
