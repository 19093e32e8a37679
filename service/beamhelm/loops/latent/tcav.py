"""A camera behind a TCAV. Each frame is cleaned, summarised, calibrated and then measured."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from beamhelm.core.camera import BadFrame, Calibration, Frame
from beamhelm.core.proposal import QuantitySpec
from beamhelm.core.protocols import State
from beamhelm.core.snapshot import Waveform
from beamhelm.loops.latent import direct
from beamhelm.loops.latent.calibrations import Calibrations
from beamhelm.loops.latent.diagnostics import Camera
from beamhelm.loops.latent.frames.summary import (
    FrameSummary,
    StampedSummary,
    pack,
    summarise,
    unpack,
)
from beamhelm.loops.latent.geometry import geometry
from beamhelm.loops.latent.imager import FrameSource
from beamhelm.loops.latent.instruments import Reading, Values
from beamhelm.loops.latent.observations import View, Width, energy_error
from beamhelm.loops.latent.tilt import TiltMeter

LEAST_STREAK = 1.3
"""A streak must be this many times the unstreaked spot's size, or the TCAV is taken to be off."""
LEAST_ELONGATION = 2.0
"""With no dipole there is no chirp to see, so a streak must be this much longer than it is wide."""
_CORRELATED = 1.5
_NO_STREAK = (
    "the frame may be an unstreaked spot; give the camera tcav_on or blur_px, "
    "or calibrate its resolution"
)
_SPECS = {
    "tilt": QuantitySpec("", 1, "The x-z tilt over the streak"),
    "calibration_age": QuantitySpec("s", 1, "Time since the streak was calibrated"),
}
# With no dipole the energy axis is never used, and these only fill its place.
_NO_DIPOLE = {"dispersion_m": 1.0, "energy_ev": 1.0, "reference_px": 0.0}


class TcavCamera(FrameSource):
    def __init__(self, name: str, config: Camera, place: int, dark: Frame | None = None) -> None:
        bend = {key: getattr(config, key) for key in _NO_DIPOLE} if config.dipole else _NO_DIPOLE
        more = {"um_per_deg": config.um_per_deg, "charge_c": config.charge_c}
        more["phase_deg"] = config.phase.pv if config.phase else None
        super().__init__(name, config, place, {"streak": config.streak, **bend}, more)
        self.config, self.along, self._dark = config, "xy".index(config.streak_axis), dark
        self.blur_px = config.blur_px or (0.0, 0.0)
        self.specs = direct.CURRENT_SPECS | _SPECS
        if config.dipole:
            self.specs |= direct.ENERGY_SPECS | direct.SLICE_SPECS
        self.tolerances = {**self.tolerances, "phase_deg": 20.0}
        self.calibrations = Calibrations(TiltMeter(config.tilt_error))
        self.known_streaked = False
        """Set for frames that a user hands in, and so vouches for."""
        self._streak_since: list[float] | None = None
        """The size of the streak's PV, and the timestamp with which it first had that size."""

    def read(self, waveform: Waveform, values: Values) -> Reading:
        return self.begin_reading(waveform, values)()

    def begin_reading(self, waveform: Waveform, values: Values) -> Callable[[], Reading]:
        if waveform.summary:
            return partial(self._finish, unpack(waveform.summary), values)
        frames = [*waveform.earlier, waveform]
        shots = [(f.stamp_s, self.summarise(f.data, values, f is waveform)) for f in frames]
        return partial(self._finish, shots, values)

    def _finish(self, shots: list[StampedSummary], values: Values) -> Reading:
        *others, newest = (self._measure(stamp_s, one, values) for stamp_s, one in shots)
        earlier = [(shot[0], one.measured) for shot, one in zip(shots, others, strict=False)]
        return Reading(newest.observation, newest.measured, pack(shots), earlier)

    def summarise(self, data: Frame, values: Values, picture: bool) -> FrameSummary | BadFrame:
        found = self.frame(data, values)
        if isinstance(found, BadFrame):
            return found
        taken = self.calibrations.dark
        dark = taken.frame if taken and taken.fits(*found) else self._dark
        picture = picture or self._only_frames_show_the_streak
        return summarise(found[0], self.along, self.config.bit_depth, dark, picture)

    @property
    def _only_frames_show_the_streak(self) -> bool:
        """Whether nothing else tells a streak from the spot that is left with the TCAV off."""
        known = self.known_streaked or self.config.tcav_on or self.config.blur_px
        return not known and self._measured_blur_px() is None

    def configured_streak(self, values: Values) -> float:
        if self.config.um_per_deg is None:
            return values["streak"]
        return 1e-6 * values["um_per_deg"] * degrees_per_m(self.config)

    def _measure(self, stamp_s: float, summary: FrameSummary | BadFrame, values: Values) -> Reading:
        if isinstance(summary, BadFrame):
            return Reading(summary)
        streak, size_error, calibrated_s = self.streak(values)
        nominal = self._calibration(summary, values, streak)
        if isinstance(nominal, BadFrame):
            return Reading(nominal)
        along_m, across_m = (
            rms_px * nominal.binning[axis] * nominal.pixel_m
            for rms_px, axis in zip(summary.rms_px, (self.along, 1 - self.along), strict=True)
        )
        spot_m = nominal.blur[0] * abs(streak)
        if along_m < LEAST_STREAK * spot_m:
            why = f"the streak is only {along_m / spot_m:.2f} times the unstreaked spot"
            return Reading(BadFrame("TCAV off", why))
        if self._only_frames_show_the_streak:
            long = along_m > LEAST_ELONGATION * across_m
            if not (is_chirped(summary) if self.config.dipole else long):
                return Reading(BadFrame("TCAV off", _NO_STREAK))
        self.calibrations.note_streak(stamp_s, along_m)
        meter = self.calibrations.tilt_meter
        meter.add(stamp_s, streak, along_m, across_m, spot_m)
        tilt_error = meter.error(streak, stamp_s)
        if self._measured_blur_px() is not None:
            # The spot with the TCAV off contains the tilt, and so bounds it.
            tilt_error = min(tilt_error, spot_m / (along_m - spot_m) / math.sqrt(3))
        untilted, charge_c = self._untilted(nominal), values["charge_c"]
        view, slices = self._calibrated(summary, untilted, size_error, tilt_error, charge_c)
        measured = direct.measure_slices(view, slices, charge_c)
        if view.energy:
            measured |= direct.measure_energy(view)
        if meter.tilt:
            measured["tilt"] = direct.measured(meter.tilt.slope / abs(streak), tilt_error)
        # A saved frame may have no time of its own.
        if calibrated_s is not None and stamp_s > calibrated_s - 1:
            measured["calibration_age"] = direct.exact(max(stamp_s - calibrated_s, 0.0))
        return Reading(view, measured)

    def streak(self, values: Values) -> tuple[float, float, float | None]:
        """The streak in force, its relative error, and when it was calibrated if that is known."""
        config, scan, streak = self.config, self.calibrations.scan, self.configured_streak(values)
        if scan and math.isfinite(scanned := scan.now(streak, values["phase_deg"])):
            return scanned, max(scan.error, config.size_error), scan.stamp_s
        if config.calibrated_at:
            return streak, config.size_error, config.calibrated_at.timestamp()
        # Neither a record that is scanned nor a change of crossing is a new calibration.
        changed = not self._streak_since or self._streak_since[0] != abs(streak)
        if changed and math.isfinite(streak + (stamp_s := values.get("streak_stamp_s", math.nan))):
            self._streak_since = [abs(streak), stamp_s]
        return streak, config.size_error, self._streak_since[1] if self._streak_since else None

    def _measured_blur_px(self) -> float | None:
        """A later change of the configured value takes precedence."""
        taken, configured_px = self.calibrations.resolution, self.blur_px[self.along]
        return taken.blur_px if taken and taken.configured_px == configured_px else None

    def _calibration(
        self, summary: FrameSummary, values: Values, streak: float
    ) -> Calibration | BadFrame:
        """The calibration in force. Its numbers may come from PVs, which read zero until they are
        set."""
        numbers = {"pixel_m": values["pixel_m"], "streak": streak}
        numbers |= {key: values[key] for key in _NO_DIPOLE}
        for key, value in numbers.items():
            if math.isnan(value):
                return BadFrame("no calibration", f"{key} has no value")
            negative = value < 0 and key in ("pixel_m", "energy_ev")
            if negative or (value == 0 and key != "reference_px"):
                return BadFrame("no calibration", f"{key} is {value:g}")
        size_px = summary.size_px[self.along], summary.size_px[1 - self.along]
        where = geometry(self.config, values, size_px)
        if isinstance(where, BadFrame):
            return where
        blur_px = list(self.blur_px)
        if (measured_px := self._measured_blur_px()) is not None:
            blur_px[self.along] = measured_px
        pixel_m, streak, dispersion_m, energy_ev, reference_px = numbers.values()
        axes = pixel_m, streak, dispersion_m, energy_ev, reference_px, self.config.streak_axis
        return Calibration(*axes, *where, self.config.bit_depth, (blur_px[0], blur_px[1]))

    def _untilted(self, nominal: Calibration) -> Calibration:
        """The calibration with a known tilt moved out of the blur and into the streak."""
        tilt = self.calibrations.tilt_meter.tilt
        if tilt is None or abs(tilt.slope) >= abs(nominal.streak):
            return nominal
        blur_px = list(nominal.blur_px)
        left = blur_px[self.along] ** 2 - (tilt.spot_m / nominal.pixel_m) ** 2
        blur_px[self.along] = math.sqrt(max(left, 0.0))
        streak = nominal.streak + tilt.slope
        return replace(nominal, streak=streak, blur_px=(blur_px[0], blur_px[1]))

    def _calibrated(
        self,
        summary: FrameSummary,
        calibration: Calibration,
        size_error: float,
        tilt_error: float,
        charge_c: float,
    ) -> tuple[View, direct.Slices]:
        config, (centre_px, across_px) = self.config, summary.centre_px
        z_step, first_ev, energy_step = calibration.scales(summary.size_px[1])
        blur_m, blur_ev = calibration.blur
        energy_ev = first_ev + energy_step * across_px
        up, across = (slice(None, None, 1 if step > 0 else -1) for step in (energy_step, z_step))
        view = View(
            self.name,
            self.place,
            shape=np.ascontiguousarray(summary.density[up, across]),
            energy_ev=energy_ev,
            energy=Width(abs(energy_step) * summary.rms_px[1], blur_ev, abs(energy_step)),
            z=Width(abs(z_step) * summary.rms_px[0], blur_m, abs(z_step)),
            noise=1 / summary.peak_to_noise,
            size_error=size_error,
            energy_error=energy_error(config, energy_ev, calibration.energy_ev),
            weight=config.weight,
            tilt_error=tilt_error,
            charge_c=charge_c if charge_c > 0 else 0.0,
        )
        count, width_px = summary.slice_count, summary.slice_px
        first_m = (summary.first_px + width_px / 2 - centre_px) * z_step
        z_m = first_m + np.arange(count, dtype=np.float64)[across] * (width_px * z_step)
        share, first, second, beyond = summary.slices[:, :count][:, across].astype(np.float64)
        slice_blur_m = math.sqrt(blur_m**2 + (width_px**2 - 1) * z_step**2 / 12)
        moments = (first * energy_step, second * energy_step**2) if config.dipole else None
        height, before_error, beyond_error = summary.valley
        in_energy = None
        if config.dipole and height < 1:
            in_energy = direct.Split(beyond, height, (before_error, beyond_error))
        if not config.dipole:
            profile = view.shape.sum(axis=0, keepdims=True)
            view = replace(view, shape=profile, energy_ev=0.0, energy=None, energy_error=0.0)
        if config.blur_px is None:
            view = view.with_unknown_blur(z=self._measured_blur_px() is None, energy=True)
        return view, direct.Slices(z_m, share, slice_blur_m, moments, in_energy)

    def save(self) -> State:
        own = {"crossings": self.calibrations.tilt_meter.save(), "since": self._streak_since}
        return self.calibrations.save() | own

    def load(self, state: State) -> None:
        self.calibrations.load(state)
        self.calibrations.tilt_meter.load(state["crossings"])
        self._streak_since = state["since"]


def is_chirped(summary: FrameSummary) -> bool:
    """Whether the beam is sharper at each energy than as a whole, which no plain spot is."""
    density = summary.density
    return bool(density.max(axis=1).sum() > _CORRELATED * density.sum(axis=0).max())


def degrees_per_m(config: Camera) -> float:
    """The RF phase that one metre of z amounts to."""
    return 360 * (config.frequency_hz or math.nan) / direct.LIGHT_M_S
