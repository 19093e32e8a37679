"""The keys of a latent loop's diagnostics: cameras, spectra, current profiles and measurements."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    model_validator,
)

from beamhelm.core.config.model import ConfigPath, PvName, Strict


def _not_a_number(name: str) -> str:
    if name.lstrip("+-.")[:1].isdigit() and ":" not in name:
        raise ValueError(f"write the number {name} without quotes, or name a PV")
    return name


class ScaledPv(Strict):
    """A PV that is not in the key's unit."""

    pv: PvName
    scale: float
    """Multiplies the PV's value to give the key's unit."""


NumberOrPv = float | Annotated[PvName, AfterValidator(_not_a_number)] | ScaledPv
"""A number, or a PV that is read on every tick."""
DiagnosticName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,31}$")]


class Switch(Strict):
    """A PV that says whether a diagnostic is in use. Beamhelm only reads it."""

    pv: PvName
    equals: float = 1
    """The value, or an enum's index, at which it is in use."""


class Diagnostic(Strict):
    """What cameras, spectra and scalar measurements have in common."""

    place: str = ""
    """One of the model's places. A loop with no model needs none."""
    screen_in: Switch | None = None
    """Unset, the diagnostic is always in use."""
    pulse_id_pv: PvName | None = None
    """Posted with each reading. Unset, readings are matched by their timestamps."""
    weight: PositiveFloat = 1.0
    """Multiplies this term of the `es` tracker's cost."""


class TcavPhase(Strict):
    """The TCAV's phase setpoint, in degrees. Only a phase scan moves it."""

    pv: PvName
    readback_pv: PvName | None = None
    min: float
    max: float
    """A scan stays within these limits."""
    max_step: PositiveFloat
    """The largest change in one put, and the scan's step unless the command gives one."""
    tolerance: PositiveFloat | None = None
    """How far the readback may be from the setpoint. Unset, the guard's default."""
    raising: Literal["advances", "delays"] | None = None
    """What a higher setpoint does to the RF wave: it `advances` cos(ωt + φ). This tells the head
    from the tail. Unset, a scan keeps the sign of the configured streak."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min >= self.max:
            raise ValueError("min must be below max")
        return self


class Imager(Diagnostic):
    """What every camera has."""

    prefix: PvName | None = None
    """The areaDetector image plugin, up to `ArrayData`: `CAM:image1:`."""
    image: PvName | None = None
    """The frames' PV, in place of `ArrayData`. An NTNDArray is `pva://CAM:Pva1:Image`."""
    columns: NumberOrPv | None = None
    """The frame's width. Unset, `ArraySize0_RBV` under the prefix."""
    rows: NumberOrPv | None = None
    """The frame's height. Unset, `ArraySize1_RBV` under the prefix."""
    pixel_m: NumberOrPv | None = None
    """The size on the screen of one unbinned pixel."""
    origin_px: tuple[NumberOrPv, NumberOrPv] = (0, 0)
    """The region of interest's corner: `MinX_RBV` and `MinY_RBV`."""
    binning: tuple[NumberOrPv, NumberOrPv] = (1, 1)
    """`BinX_RBV` and `BinY_RBV`."""
    flip: tuple[NumberOrPv, NumberOrPv] = (0, 0)
    """`ReverseX_RBV` and `ReverseY_RBV`."""
    driver: Literal["auto", "standard", "genicam"] = "auto"
    """Whose conventions the origin, binning and flips follow. `auto` looks for GenICam's PVs."""
    bit_depth: Annotated[int, Field(ge=1, le=32)] = 16
    """Counts saturate at 2 to this power, minus 1."""
    dark: ConfigPath | None = None
    """A frame without beam, to subtract. Unset, each frame's own pedestal is used."""

    @model_validator(mode="after")
    def _has_frames(self) -> Self:
        sized = self.prefix or (self.columns and self.rows)
        if not (self.prefix or self.image):
            raise ValueError("give prefix or image")
        if self.image and not (sized or self.image.startswith("pva://")):
            raise ValueError("an image over Channel Access needs columns and rows")
        return self


class IncomingCamera(Imager):
    """A camera on the incoming beam, such as a virtual cathode camera. It feeds the encoder.

    It is not matched to pulses, so it takes no `place`, `pulse_id_pv` or `weight`.
    """

    axis_px: tuple[NumberOrPv, NumberOrPv]
    """Where the beam's axis lands on the sensor. x and y grow with the sensor's pixels."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.place or self.pulse_id_pv or self.weight != 1:
            raise ValueError("this camera takes no place, pulse_id_pv or weight")
        if self.pixel_m is None:
            raise ValueError("give pixel_m")
        return self


class Camera(Imager):
    """A screen behind a TCAV. It shows (z,E), or with no dipole the current profile."""

    every_shot: bool = False
    """Measure every frame, not only the newest at each tick. The network must carry them all."""
    tcav_on: Switch | None = None
    """Unset, the TCAV is taken to be on whenever the screen is in."""
    streak: NumberOrPv | None = None
    """Metres on the screen per metre of z, positive if the head goes to higher pixels."""
    um_per_deg: NumberOrPv | None = None
    """In place of `streak`, and with its sign: µm on the screen per degree of the TCAV's phase."""
    frequency_hz: PositiveFloat | None = None
    """The TCAV's RF frequency. `um_per_deg` and `phase` need it."""
    phase: TcavPhase | None = None
    """Declares the actuator of a phase scan."""
    calibrated_at: datetime | None = None
    """When the streak was calibrated. Unset, when its PV last changed in size."""
    charge_c: NumberOrPv | None = None
    """The pulse's charge, which currents need. With no toroid among the measurements, the model
    takes it as one, good to 2%."""
    dipole: bool = True
    """False if nothing disperses the beam. The next three keys are then not used."""
    dispersion_m: NumberOrPv | None = None
    """Metres on the screen per unit of relative energy, signed."""
    energy_ev: NumberOrPv | None = None
    """The spectrometer's reference energy."""
    reference_px: NumberOrPv | None = None
    """Where the reference energy lands on the sensor, along the dispersed axis."""
    streak_axis: Literal["x", "y"] = "x"
    """The camera's axis along which the TCAV streaks."""
    blur_px: tuple[NonNegativeFloat, NonNegativeFloat] | None = None
    """The rms resolution in unbinned pixels: optics and the unstreaked spot. Unset, intervals allow
    for the worst that each frame's sharpness permits."""
    size_error: NonNegativeFloat = 0.005
    """The rms relative error of the z and energy scales."""
    energy_error: NonNegativeFloat = 1e-4
    """The rms relative error of the measured mean energy."""
    tilt_error: Annotated[float, Field(ge=0, le=1)] = 0.07
    """The rms x-z tilt that intervals allow for until it is measured, as a share of the streak."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.streak is not None and self.um_per_deg is not None:
            raise ValueError("give streak or um_per_deg, not both")
        if self.frequency_hz is None and (self.phase or self.um_per_deg is not None):
            raise ValueError("um_per_deg and phase need frequency_hz")
        return self


class CurrentProfile(Diagnostic):
    """A current profile that another tool has measured, as a waveform of equal bins."""

    pv: PvName
    step_m: NumberOrPv
    """The step in z from one bin to the next, positive if the head comes last."""
    scale: float | None = None
    """Multiplies the PV's values to give amperes."""
    charge_c: NumberOrPv | None = None
    """The pulse's charge, which gives the currents of a profile that has no `scale`."""
    blur_m: NonNegativeFloat | None = None
    """The rms resolution. Unset, intervals allow for the worst that each reading permits."""
    size_error: NonNegativeFloat = 0.02
    """The rms relative error of the z scale."""


class Spectrum(Diagnostic):
    """An energy spectrum, as a waveform of counts in equal bins."""

    pv: PvName
    first_ev: NumberOrPv
    """The centre of the first bin."""
    step_ev: NumberOrPv
    """The step in energy from one bin to the next, signed."""
    blur_ev: NonNegativeFloat | None = None
    """The rms resolution. Unset, intervals allow for the worst that each reading permits."""
    size_error: NonNegativeFloat = 0.005
    """The rms relative error of the energy scale."""
    energy_error: NonNegativeFloat = 1e-4
    """The rms relative error of the measured mean energy."""


class Measurement(Diagnostic):
    """One number per pulse: a BPM's position, a toroid's charge, a screen's spot size.

    With `input` in place of `place` and `quantity`, it is a readback with an unknown offset.
    """

    pv: PvName
    quantity: str = ""
    """A published quantity at the place, such as `x`, `y`, `charge`, `size_x` or `energy`."""
    scale: float = 1.0
    """Multiplies the PV's value to give the quantity's unit (m, C or eV)."""
    noise: PositiveFloat
    """The rms error of a reading, in the PV's unit."""
    input: str | None = None
    """The model's input that it reads back, such as `L2_phase` or `charge`."""
    offset_error: PositiveFloat | None = None
    """The rms of a readback's offset, in the PV's unit. Unset, that of the input's range."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.input) == bool(self.quantity) or (self.input and self.place):
            raise ValueError("give either `place` and `quantity`, or `input`")
        if self.offset_error and not self.input:
            raise ValueError("offset_error is for a readback; give `input`")
        if not self.scale:
            raise ValueError("scale must not be zero")
        return self
