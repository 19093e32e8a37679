"""What operators can ask of a running loop. Commands are applied between ticks.

Over HTTP each is the body of `POST /api/loops/NAME/ACTION`.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Protocol

from pydantic import BaseModel, Field

from beamhelm.core.config.model import Strict
from beamhelm.core.status import Layout, LoopStatus


class Command(Strict):
    action: ClassVar[str]
    why: Annotated[str, Field(max_length=200)] = ""
    """The operator's note, kept on record."""

    def __str__(self) -> str:
        """As the event log shows it. The reply names any devices."""
        given = self.model_dump(mode="json", exclude_defaults=True, exclude={"why", "confirm"})
        words = [
            key if value is True else str(value) if key in ("mode", "name") else f"{key} {value}"
            for key, value in given.items()
            if not isinstance(value, dict)
        ]
        if self.why:
            words.append(f"({self.why})")
        return " ".join([self.action, *words])


class Move(Command):
    """A command that may move hardware."""

    confirm: bool = False
    """Go ahead even if the move is large."""


class SetMode(Move):
    """Change the mode. `off` and `shadow` also end a procedure."""

    action = "mode"
    mode: Literal["off", "shadow", "closed"]
    """A tripped loop must be reset first."""


class Step(Move):
    """Make one guarded correction."""

    action = "step"


class Restore(Move):
    """Ramp back to the setpoints that were saved when the loop was last armed."""

    action = "restore"


class Reset(Command):
    """Clear a trip. The loop returns to `shadow`."""

    action = "reset"


class Renew(Command):
    """Count total travel from the present setpoints, without opening the loop."""

    action = "renew"


class Preview(Command):
    """Show the next step and the orbit that it should give."""

    action = "preview"


class MeasureResponse(Command):
    """Measure the response matrix, and put every corrector back."""

    action = "measure"
    kick_fraction: Annotated[float, Field(gt=0, le=1)] = 0.2
    """Of each actuator's `max_step`, applied in both directions."""
    average: Annotated[int, Field(ge=1, le=1000)] = 3
    """Readings to average at each setting."""


class Abort(Command):
    """End a response measurement early; the correctors are put back."""

    action = "abort"


class Adjust(Command):
    """Mask or unmask devices and change BPM weights, by name."""

    action = "adjust"
    enabled: dict[str, bool] = Field(default_factory=dict)
    """False masks a sensor or an actuator."""
    weights: dict[str, Annotated[float, Field(ge=0, le=1e6)]] = Field(default_factory=dict)
    """Each multiplies a BPM's error."""


class SetGolden(Move):
    """Set the golden orbit by BPM name, or capture the present orbit if none is given."""

    action = "golden"
    orbit_m: dict[str, float] | None = None
    """BPMs that are not named keep their value."""


class SetBump(Move):
    """Add a local bump that gives these BPMs these offsets. No offsets removes it."""

    action = "bump"
    name: Annotated[str, Field(min_length=1, max_length=60)]
    """A bump of the same name is replaced."""
    offsets_m: dict[str, float] = Field(default_factory=dict)
    """By BPM name."""


class Revert(Command):
    """Drop every mask, weight, bump and golden orbit set since the configuration."""

    action = "revert"


class Load(Command):
    """Swap the controller, matrix or model; as a `candidate` it only runs beside the active one.

    A candidate that names nothing ends the comparison. Paths are the service's own.
    """

    action = "load"
    controller: str | None = None
    """For a latent loop, the tracker."""
    response: Path | None = None
    """A response matrix."""
    model: Path | None = None
    """A trained bundle."""
    candidate: bool = False
    """Only compare it with the active one."""


class ShowPictures(Command):
    """A place's projections, or with no place the cameras' measured and predicted (z,E)."""

    action = "pictures"
    place: str = ""
    """One of the layout's places."""


COMMANDS: Mapping[str, type[Command]] = {
    command.action: command
    for command in (
        *(SetMode, Step, Restore, Reset, Renew, Preview, MeasureResponse, Abort),
        *(Adjust, SetGolden, SetBump, Revert, Load, ShowPictures),
    )
}


def arms(command: Command) -> bool:
    """Whether the command starts writing."""
    closes = isinstance(command, SetMode) and command.mode == "closed"
    return closes or isinstance(command, Step | Restore | MeasureResponse)


def stops(command: Command) -> bool:
    """Whether the command ends writing. Such a one is never dropped or turned away."""
    return isinstance(command, SetMode | Abort) and not arms(command)


class Reply(BaseModel):
    ok: bool = True
    message: str = ""
    needs_confirmation: bool = False
    """Refused only for want of `confirm`; `message` describes the move."""
    data: dict[str, Any] = {}
    """For `pictures`: {"pictures": [the fields of `Picture`, `pixels` as nested lists]}."""


class Console(Protocol):
    """The running loops, as HTTP and the service's PVs see them."""

    @property
    def statuses(self) -> Mapping[str, LoopStatus]:
        """The latest of every configured loop; an update replaces the object."""

    @property
    def layouts(self) -> Mapping[str, Layout]:
        """Complete before anything is served."""

    async def submit(self, loop: str, command: Command, origin: str) -> Reply: ...
