"""What operators can ask of a running loop, and the rule for each request.

Commands are applied between ticks. Over HTTP each is the body of `POST /api/loops/NAME/ACTION`.
A kind of loop lists those that it takes, and may add its own.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Protocol, Self

from pydantic import AfterValidator, BaseModel, Field, model_validator

from beamhelm.core.config.model import Strict
from beamhelm.core.status import Layout, LoopStatus, Mode, Rule
from beamhelm.core.text import one_line

UNTRIPPED: tuple[Mode, ...] = ("off", "shadow", "closed")
_OPEN: tuple[Mode, ...] = ("off", "shadow")
_RUNNING: tuple[Mode, ...] = ("shadow", "closed")

Note = Annotated[str, Field(max_length=200), AfterValidator(one_line)]
OneLineName = Annotated[str, AfterValidator(one_line), Field(min_length=1, max_length=60)]


class Command(Strict):
    action: ClassVar[str]
    rules: ClassVar[Mapping[str, Rule]]
    """Its rows in the table of commands, by request. Most commands are one request."""
    why: Note = ""
    """The operator's note, kept on record."""
    by: Annotated[Note, Field(max_length=60)] = ""
    """The operator's name, kept on record."""
    if_mode: Mode | None = None
    """Refuse unless the loop is still in this mode. A stop ignores it."""

    @property
    def request(self) -> str:
        return self.action

    @property
    def rule(self) -> Rule:
        return self.rules[self.request]

    def sender(self, origin: str) -> str:
        """Who gave the command, for a message."""
        return f"{self.by} ({origin})" if self.by and origin else self.by or origin or "a program"

    def __str__(self) -> str:
        """As the event log shows it. The reply names any devices."""
        given = self.model_dump(mode="json", exclude_defaults=True, exclude=set(Move.model_fields))
        words = [
            key
            if value is True
            else str(value)
            if key in ("mode", "name", "do")
            else f"{key} {value}"
            for key, value in given.items()
            if not isinstance(value, dict | list)
        ]
        if self.why:
            words.append(f"({self.why})")
        return one_line(" ".join([self.action, *words]))


class Move(Command):
    """A command that may move hardware, at once or through a closed loop."""

    confirm: bool = False
    """Go ahead even if the move is large."""
    ask: bool = False
    """Only describe the move, however small, as one that needs confirming. A stop ignores it."""


class SetMode(Move):
    """Change the mode. `off` and `shadow` also end a procedure."""

    action = "mode"
    rules = {
        "shadow": Rule(
            title="Shadow",
            effect="stops",
            modes=UNTRIPPED,
            during_procedure=True,
            button_in=("off", "closed"),
        ),
        "off": Rule(
            title="Off", effect="stops", modes=UNTRIPPED, during_procedure=True, button_in=_RUNNING
        ),
        "closed": Rule(title="Close loop", effect="writes", modes=UNTRIPPED, button_in=_OPEN),
    }
    mode: Literal["off", "shadow", "closed"]
    """A tripped loop must be reset first."""

    @property
    def request(self) -> str:
        return self.mode


class Reset(Command):
    """Clear a trip. The loop returns to `shadow`."""

    action = "reset"
    rules = {
        action: Rule(title="Reset", effect="changes", during_procedure=True, button_in=("tripped",))
    }


class Abort(Command):
    """End a procedure early. A measurement's kick is taken out again."""

    action = "abort"
    rules = {action: Rule(title="Abort", effect="stops", during_procedure=True)}


class Step(Move):
    """Make one guarded correction."""

    action = "step"
    rules = {action: Rule(title="Step", effect="writes", modes=("shadow",), button_in=("shadow",))}


class Restore(Move):
    """Ramp back to saved setpoints. A closed loop is opened first."""

    action = "restore"
    rules = {action: Rule(title="Restore", effect="writes", modes=UNTRIPPED, button_in=_OPEN)}
    to: Literal["armed", "recent"] = "armed"
    """`armed` restores the setpoints from when the loop was last armed, and `recent` those from its
    last minutes of healthy running."""


class Renew(Move):
    """Count total travel from the present setpoints, without opening the loop."""

    action = "renew"
    rules = {
        action: Rule(title="Renew", effect="changes", during_procedure=True, button_in=("closed",))
    }


class Preview(Command):
    """Show the next step, the whole move, and the readings that they should give."""

    action = "preview"
    rules = {
        action: Rule(title="Preview", effect="reads", during_procedure=True, button_in=_RUNNING)
    }


class MeasureResponse(Move):
    """Measure the response matrix, and put every actuator back."""

    action = "measure"
    rules = {action: Rule(title="Measure response", effect="writes", modes=("shadow",))}
    kick_fraction: Annotated[float, Field(gt=0, le=1)] = 0.2
    """The kick, as a fraction of each actuator's `max_step`. It is applied in both directions."""
    average: Annotated[int, Field(ge=1, le=1000)] = 3
    """Readings to average at each setting."""
    actuators: tuple[str, ...] = ()
    """Names or patterns. Unset, every actuator in use."""


class Adjust(Move):
    """Mask or unmask devices and change sensors' weights, by name or by pattern (`BPM01*`)."""

    action = "adjust"
    rules = {action: Rule(title="Mask or weigh", effect="changes")}
    enabled: dict[str, bool] = Field(default_factory=dict)
    """False masks a sensor or an actuator."""
    weights: dict[str, Annotated[float, Field(ge=0, le=1e6)]] = Field(default_factory=dict)
    """Each multiplies a sensor's error."""
    plane: str = ""
    """Only the devices of this plane."""


class SetValues(Move):
    """Change settings, such as `gain.x`. They are kept across restarts."""

    action = "set"
    rules = {action: Rule(title="Set", effect="changes")}
    values: Annotated[dict[str, float | str], Field(min_length=1)]
    """By key. `gain` stands for every key that begins with `gain.`."""


class Revert(Move):
    """Undo the named changes, or all of them, so that the configuration applies again."""

    action = "revert"
    rules = {action: Rule(title="Revert", effect="changes")}
    keys: tuple[str, ...] = ()
    """As a status lists them under `changes`. To undo all, open the loop first."""


class Load(Move):
    """Swap the controller, matrix or model; as a `candidate` it only runs beside the active one.

    A candidate that names nothing ends the comparison. Paths are the service's own.
    A matrix survives a restart; a controller or model does not.
    """

    action = "load"
    rules = {action: Rule(title="Load", effect="changes")}
    controller: str | None = None
    """For a latent loop, the tracker."""
    response: Path | None = None
    """A response matrix."""
    model: Path | None = None
    """A trained bundle."""
    candidate: bool = False
    """Only compare it with the active one."""


class Preset(Move):
    """Save, load, list or compare named machine states: matrix, targets, masks and settings."""

    action = "preset"
    rules = {
        "save": Rule(
            title="Save preset", effect="changes", during_procedure=True, ignores=("against",)
        ),
        "load": Rule(title="Load preset", effect="changes", ignores=("against",)),
        "list": Rule(
            title="List presets", effect="reads", during_procedure=True, ignores=("name", "against")
        ),
        "diff": Rule(title="Compare preset", effect="reads", during_procedure=True),
    }
    do: Literal["save", "load", "list", "diff"]
    """`list` gives `presets` in its `data`, and `diff` gives `differences`."""
    name: Annotated[str, Field(max_length=70)] = ""
    """Letters, digits, spaces and `._+-`. `NAME@2` is an earlier revision."""
    against: Annotated[str, Field(max_length=70)] = ""
    """For `diff`: another preset. Unset, the loop as it is."""

    @property
    def request(self) -> str:
        return self.do

    @model_validator(mode="after")
    def _has_its_name(self) -> Self:
        if self.do == "load" and not self.name:
            raise ValueError("name the preset to load")
        if self.do == "save" and not re.fullmatch(r"\w[\w .+-]{0,59}(?<! )", self.name):
            raise ValueError("a preset's name has up to 60 letters, digits, spaces and . _ + -")
        return self


class ShowPictures(Command):
    """A place's projections, or with no place the cameras' measured and predicted (z,E)."""

    action = "pictures"
    rules = {action: Rule(title="", effect="reads", during_procedure=True)}
    place: str = ""
    """One of the layout's places."""


EVERY_LOOP: tuple[type[Command], ...] = (SetMode, Reset, Abort, Adjust, SetValues, Revert, Load)
WITH_ACTUATORS: tuple[type[Command], ...] = (*EVERY_LOOP, Restore, Renew)
WITH_MATRIX: tuple[type[Command], ...] = (*WITH_ACTUATORS, Step, Preview, MeasureResponse, Preset)


class Reply(BaseModel):
    ok: bool = True
    message: str = ""
    needs_confirmation: bool = False
    """Refused only because `confirm` is missing; `message` describes the move."""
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
