"""The keys of a feedback loop. An orbit loop has them too."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from beamhelm.core.config.loop import LoopConfig
from beamhelm.core.config.model import ConfigPath, Strict
from beamhelm.core.errors import BeamhelmError


class StepConfig(Strict):
    """How a step is made from the matrix."""

    gain: Annotated[float, Field(gt=0, lt=2)] = 0.5
    """The fraction of the full correction that one step makes."""
    cut: Annotated[float, Field(ge=1e-6, le=1)] = 1e-4
    """Singular values below this fraction of the largest are left uncorrected."""
    tikhonov: Annotated[float, Field(ge=0, le=10)] = 0.0
    """Damps singular values near and below this fraction of the largest."""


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
