"""The keys of a feedback loop. An orbit loop has them too."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from beamhelm.core.config.loop import LoopConfig
from beamhelm.core.config.model import ConfigPath, Strict
from beamhelm.core.errors import BeamhelmError

DEFAULT_GAIN, DEFAULT_CUT = 0.5, 1e-4
GAINS, CUTS, DAMPINGS = (1e-6, 1.999), (1e-6, 1.0), (0.0, 10.0)
"""The bounds of each setting."""


def _in_one_message(takes: str) -> WrapValidator:
    """pydantic would list what is wrong with each form that the value does not have."""

    def validate(value: object, handler: ValidatorFunctionWrapHandler) -> object:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(f"give {takes}, or a table of those by plane") from None

    return WrapValidator(validate)


Gain = Annotated[float, Field(gt=0, lt=2)] | Literal["auto"]
Cut = Annotated[float, Field(ge=CUTS[0], le=CUTS[1])]
Damping = Annotated[float, Field(ge=DAMPINGS[0], le=DAMPINGS[1])]
Dampings = Annotated[Damping | dict[str, Damping], _in_one_message("a number from 0 to 10")]


class StepConfig(Strict):
    """How a step is made from the matrix. A table such as `{ x = 0.3, y = 0.5 }` gives a key by
    plane; a plane that it leaves out has the default."""

    gain: Annotated[
        Gain | dict[str, Gain], _in_one_message('a number above 0 and below 2, or "auto"')
    ] = DEFAULT_GAIN
    """The fraction of the full correction that one step makes. With `auto`, each mode's gain is
    chosen from its own readings."""
    cut: Annotated[Cut | dict[str, Cut], _in_one_message("a number from 1e-6 to 1")] = DEFAULT_CUT
    """Singular values below this fraction of the largest are left uncorrected."""
    tikhonov: Dampings = 0.0
    """Damps singular values near and below this fraction of the largest."""

    def of_plane(self, key: str, plane: str) -> float | str:
        """The value of a key that may be given by plane."""
        value: float | str | dict[str, float | str] = getattr(self, key)
        if isinstance(value, dict):
            return value.get(plane, type(self).model_fields[key].default)
        return value


class MatrixLoop(LoopConfig):
    devices: ConfigPath
    """The device table."""
    response: ConfigPath | None = None
    """The response matrix: CSV, SDDS or MATLAB. Unset, the loop can only measure one."""

    def required_response(self) -> Path:
        if self.response is None:
            raise BeamhelmError("this needs a matrix, and the loop has no `response`")
        return self.response


class FeedbackLoop(MatrixLoop):
    """Holds any readings at their targets with any actuators: tunes, an energy, a trajectory."""

    kind: Literal["feedback"] = "feedback"
    solver: StepConfig = Field(default_factory=StepConfig)
    latent: Annotated[str, Field(min_length=1)] | None = None
    """A latent loop's name. Its estimates are then the readings, its model gives the matrix, and
    `devices` lists only the knobs. `solver.gain` is then `auto` unless it is given."""
    targets: Annotated[dict[str, float], Field(max_length=20)] = Field(default_factory=dict)
    """With `latent`: the value to hold of each quantity, such as `IP:bunch_spacing`, in SI."""
    model: ConfigPath | None = None
    """Do not set this. It is filled in from the latent loop."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if not self.latent:
            if self.targets or self.model:
                raise ValueError("`targets` and `model` go with `latent`")
        elif not self.targets:
            raise ValueError('give `targets`, such as { "IP:bunch_spacing" = 150e-6 }')
        elif self.response or self.solver != StepConfig(gain=self.solver.gain):
            raise ValueError("with `latent`, give no `response`, and of `solver` only `gain`")
        return self

    @property
    def upstream(self) -> str | None:
        return self.latent

    def fed_by(self, upstream: LoopConfig) -> Self:
        if getattr(upstream, "tracker", None) != "auto":
            raise ValueError("it must be a latent loop with the `auto` tracker")
        model = dict(upstream)["model"]
        if self.model not in (None, model):
            raise ValueError("it has another `model`")
        solver = self.solver if "gain" in self.solver.model_fields_set else StepConfig(gain="auto")
        return self.model_copy(update={"model": model, "solver": solver})
