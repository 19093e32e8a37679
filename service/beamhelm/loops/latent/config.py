"""The keys of a latent loop."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    ValidationInfo,
    model_validator,
)

from beamhelm.core.config.loop import LoopConfig
from beamhelm.core.config.model import ConfigPath, PvName, Strict
from beamhelm.loops.latent.diagnostics import (
    Camera,
    CurrentProfile,
    Diagnostic,
    DiagnosticName,
    IncomingCamera,
    Measurement,
    Spectrum,
)
from beamhelm.loops.latent.model_names import is_paper_cnn, locate


class LearningConfig(Strict):
    """Learning from shots with the TCAV on. It needs a spectrum or a measurement too."""

    enabled: bool = True
    """If false, a pulse without a frame is fitted from the model's training range alone."""
    drift_time_s: PositiveFloat = 604_800.0
    """The time in which slow inputs and offsets wander by the rms of their range."""
    start: ConfigPath | None = None
    """What `beamhelm learn` wrote. It is used until the loop has kept something of its own."""


class SeekingConfig(Strict):
    """The `es` tracker: bounded extremum seeking on the latent vector."""

    gain: PositiveFloat = 90.0
    """Radians of dither phase per unit of cost."""
    amplitude: Annotated[float, Field(gt=0, le=1)] = 0.12
    """The dither's radius, as a share of the latent's half range. Steep axes get less."""
    dither: Literal["cosine", "square"] = "cosine"
    """The dither's waveform."""
    decay: Annotated[float, Field(gt=0, le=1)] = 0.99
    """Multiplies the amplitude after each step; it is restored for each pulse."""
    steps: Annotated[int, Field(ge=1, le=100_000)] = 160
    """Steps for each pulse."""
    cost: Literal["shape", "overlap"] = "shape"
    """`overlap` is the paper's L1 distance; `shape` compares moments and shapes apart."""
    start: Literal["encoder", "mean", "nearest"] = "nearest"
    """Where the first pulse starts: the encoder's output, the mean latent, or the nearest training
    beam's."""
    axes: Literal["principal", "latent"] = "principal"
    """The dithers' directions: the principal axes of what the diagnostics see, which are found from
    the model's derivatives, or the latent's own axes, as in the paper."""
    least_visibility: Annotated[float, Field(ge=0, le=1)] = 0.0
    """On the latent's own axes: those that change (z,E) by less than this share of the first are
    left to the encoder."""
    balance: Annotated[float, Field(ge=0, le=1)] = 0.0
    """On the latent's own axes: each dither is divided by its axis's slope, over that of the
    gentlest, to this power."""


PAPER_SEEKING: dict[str, Any] = {
    "cost": "overlap",
    "start": "encoder",
    "gain": 25.0,
    "amplitude": 0.3,
    "decay": 0.975,
    "steps": 25,
    "axes": "latent",
    "least_visibility": 0.02,
    "balance": 0.5,
}
"""The defaults with a `paper-cnn` model."""
INCOMING = "incoming"


def _located(model: Path, info: ValidationInfo) -> Path:
    return locate(model, Path(info.context["folder"])) if info.context else model


class LatentLoop(LoopConfig):
    """Tracks a linac beam's 6D phase space from its (z,E) images."""

    kind: Literal["latent"] = "latent"
    tracker: Literal["auto", "es", "none"] = "auto"
    """`auto` fits with derivatives and gives intervals; `es` is the paper's method; `none` loads no
    model, and gives only the direct measurement. With a `paper-cnn` model the default is `es`."""
    model: Annotated[Path, AfterValidator(_located)] | None = None
    """A trained bundle, or `paper-cnn` for the shipped convolutional model. Unset, the shipped
    low-rank model. Both are of FACET-II."""
    incoming: IncomingCamera | None = None
    """For the `es` tracker. Unset, the encoder is given the nominal spot."""
    cameras: Mapping[DiagnosticName, Camera] = Field(default_factory=dict)
    """By name."""
    spectra: Mapping[DiagnosticName, Spectrum] = Field(default_factory=dict)
    """By name."""
    profiles: Mapping[DiagnosticName, CurrentProfile] = Field(default_factory=dict)
    """By name."""
    measurements: Mapping[DiagnosticName, Measurement] = Field(default_factory=dict)
    """By name."""
    outputs: Mapping[str, PvName] = Field(default_factory=dict)
    """Quantity, such as `latent`, `residual` or `IP:bunch_length`, to the PV that takes it."""
    pulse_tolerance_s: NonNegativeFloat = 0.002
    """Readings whose timestamps differ by no more than this are of one pulse."""
    pulse_wait_s: NonNegativeFloat = 0.3
    """How long a pulse waits for its other readings before it is fitted without them."""
    stale_after_s: PositiveFloat = 3.0
    """With no pulse for this long the estimate is stale. A reading this late is refused."""
    drift_time_s: PositiveFloat = 60.0
    """The time in which the machine drifts across the model's range. Old frames fade with it."""
    jitter: Annotated[float, Field(gt=0, le=1)] = 0.1
    """The rms change from one pulse to the next, as a fraction of the model's rms range."""
    es: SeekingConfig = Field(default_factory=SeekingConfig)
    learning: LearningConfig = Field(default_factory=LearningConfig)

    @property
    def diagnostics(self) -> dict[str, Diagnostic]:
        incoming = {INCOMING: self.incoming} if self.incoming else {}
        return {**self.cameras, **self.spectra, **self.profiles, **self.measurements, **incoming}

    @model_validator(mode="before")
    @classmethod
    def _paper_defaults(cls, keys: Any, info: ValidationInfo) -> Any:
        model = keys.get("model") if isinstance(keys, dict) else None
        if not (isinstance(model, str | Path) and is_paper_cnn(_located(Path(model), info))):
            return keys
        es = keys.get("es", {})
        return {"tracker": "es"} | keys | {"es": PAPER_SEEKING | es if isinstance(es, dict) else es}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        names = Counter([*self.cameras, *self.spectra, *self.profiles, *self.measurements])
        if not names:
            raise ValueError("give at least one of cameras, spectra, profiles and measurements")
        if self.tracker == "none" and self.measurements:
            raise ValueError("measurements are for a model; a camera takes a toroid as charge_c")
        read = [one.input for one in self.measurements.values() if one.input]
        if self.incoming and self.tracker != "es":
            raise ValueError("only the `es` tracker takes a camera on the incoming beam")
        if len(set(read)) < len(read):
            raise ValueError(f"two measurements read {max(read, key=read.count)}")
        name, count = (names + Counter([INCOMING] if self.incoming else [])).most_common(1)[0]
        if count > 1:
            raise ValueError(f"two diagnostics are named {name}")
        without = [name for name in names if self.diagnostics[name].pulse_id_pv is None]
        if 0 < len(without) < len(names):
            raise ValueError(f"give pulse_id_pv for all diagnostics or none; {without[0]} lacks it")
        return self
