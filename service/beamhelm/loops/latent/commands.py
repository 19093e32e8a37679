"""A latent loop's commands: calibrating its cameras, resetting its learning, and planning."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from beamhelm.core.commands import Command, Move, Note
from beamhelm.core.setting import LARGEST
from beamhelm.core.status import Rule


class _OnCamera(Move):
    camera: Note = ""
    """Needed if the loop has several."""
    shots: Annotated[int, Field(ge=1, le=1000)] = 20
    """Frames to average."""


class TakeDark(_OnCamera):
    """Average frames with no beam, to subtract from now on. Switch the beam off first."""

    action = "dark"
    rules = {action: Rule(title="Dark frame", effect="changes", modes=("off", "shadow"))}


class MeasureResolution(_OnCamera):
    """Measure the unstreaked spot, which is the resolution in z. Switch the TCAV off first."""

    action = "resolution"
    rules = {action: Rule(title="Resolution", effect="changes", modes=("off", "shadow"))}


class ScanPhase(_OnCamera):
    """Step the TCAV's phase about its setpoint to measure the streak, and put it back."""

    action = "scan"
    rules = {action: Rule(title="Phase scan", effect="writes", modes=("shadow",))}
    shots: Annotated[int, Field(ge=1, le=1000)] = 5
    """Frames at each of ten points."""
    step_deg: PositiveFloat | None = None
    """The scan goes two steps each way. Unset, the phase's `max_step`."""


class ForgetCalibration(Command):
    """Drop what was measured of a camera, and go back to its configuration."""

    action = "uncalibrate"
    rules = {action: Rule(title="Forget calibration", effect="changes")}
    camera: Note = ""
    """Needed if the loop has several."""
    what: Literal["all", "dark", "resolution", "streak", "tilt"] = "all"


class ForgetLessons(Command):
    """Forget what was learned of the machine, and the score."""

    action = "forget"
    rules = {action: Rule(title="Forget learning", effect="changes")}


_ByKey = Annotated[
    dict[Note, Annotated[float, Field(ge=-LARGEST, le=LARGEST)]],
    Field(default_factory=dict, max_length=100),
]


class Plan(Command):
    """Give the settings for a wanted beam, and the beam to expect. Nothing moves.

    The reply's `data` has `reachable`, `shortfall`, `settings` and `quantities`.
    """

    action = "plan"
    rules = {action: Rule(title="Plan", effect="reads")}
    targets: _ByKey
    """By quantity, such as `IP:bunch_length`, in SI; or by knob, which fixes it, in its unit."""
    low: _ByKey
    """Lower bounds, by quantity or knob."""
    high: _ByKey
    """Upper bounds."""

    @model_validator(mode="after")
    def _asks_something(self) -> Self:
        if not (self.targets or self.low or self.high):
            raise ValueError("give a target or a bound")
        return self


class ApplyPlan(Plan, Move):
    """Ramp to the settings for a wanted beam. It always needs confirming; `restore` undoes it."""

    action = "apply"
    rules = {action: Rule(title="Apply a plan", effect="writes", modes=("shadow",))}
