"""The keys of an orbit loop."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, model_validator

from beamhelm.core.config.guard import Condition
from beamhelm.core.config.model import ConfigPath, Strict
from beamhelm.loops.feedback.config import Dampings, MatrixLoop, StepConfig


class SolverConfig(StepConfig):
    """How `svd` and `least-squares` step. `auto` uses these for its least-squares steps.

    A table such as `{ x = 0.3, y = 0.5, rf = 0.1 }` gives `gain`, `cut`, `tikhonov` or `damping`
    by plane; a plane that it leaves out has the default.
    """

    damping: Dampings = 0.1
    """Adds this much `tikhonov` for each mm by which the correctable orbit's rms exceeds 0.1 mm,
    since large steps on a large orbit can lose the beam. Not for `svd`."""
    average: Annotated[int, Field(ge=1, le=100)] = 1
    """Readings to average for each step. Not for `svd`."""
    deadband_m: NonNegativeFloat = 0.0
    """No step is made while the correctable orbit's rms is below this. Not for `svd`."""
    micado: Annotated[int, Field(ge=1)] | None = None
    """Move only this many correctors of each plane in a step. Not for `svd`."""
    reject_bpms: bool = True
    """Reject a BPM whose reading no real orbit explains. Not for `svd`."""
    infer_rejected: bool = True
    """Infer a rejected BPM's reading from the others, so that losing it does not move the orbit.
    If false it is dropped, as a masked one is. Not for `svd`."""
    learn_matrix: bool = True
    """Update the matrix from the orbit's response to large steps. Not for `svd`."""


class RingConfig(Strict):
    """The lattice behind the device table, for `sim`, `generate` and `evaluate`, not `run`."""

    lattice: ConfigPath | None = None
    """A lattice file. Unset, Elettra 2.0."""
    use: str | None = None
    """Its line, sequence or MATLAB variable. Unset, the file's USE, or its one whole ring."""
    strengths: tuple[ConfigPath, ...] = ()
    """MAD-X files to read after the lattice."""
    bpms: str | None = None
    """Comma-separated patterns of the BPMs' element names. Unset, every monitor."""
    correctors: str | None = None
    """The same for the magnets that carry correctors. Unset, every corrector element."""
    correctors_x: str | None = None
    """Magnets that correct only the horizontal orbit."""
    correctors_y: str | None = None
    """Magnets that correct only the vertical orbit."""


class FastFeedbackConfig(Strict):
    """A fast orbit feedback that runs beside the loop, and whose kicks the loop takes over."""

    devices: ConfigPath
    """A table of its correctors. Each `pv` gives the kick that the fast feedback now makes."""
    response: ConfigPath
    """Their response matrix at the loop's BPMs."""
    running: Condition
    """What a PV reads while it runs."""


class OrbitLoop(MatrixLoop):
    """Corrects a storage ring's closed orbit."""

    kind: Literal["orbit"] = "orbit"
    controller: str = "least-squares"
    """`svd`, `least-squares`, `paper-cnn`, `neural`, `auto`, or a plug-in's name."""
    optics: ConfigPath | None = None
    """The table of lattice functions that `init` writes, for `bump --at` and `locate`."""
    model: ConfigPath | None = None
    """A trained bundle. Unset, the shipped one."""
    solver: SolverConfig = Field(default_factory=SolverConfig)
    ring: RingConfig = Field(default_factory=RingConfig)
    fast_feedback: FastFeedbackConfig | None = None

    @model_validator(mode="after")
    def _svd_ignores_nothing(self) -> Self:
        asked = self.solver.model_dump(exclude_defaults=True, exclude=set(StepConfig.model_fields))
        if self.controller == "svd" and (keys := [key for key in asked if asked[key]]):
            raise ValueError(f"solver.{keys[0]} needs the controller least-squares, not svd")
        return self
