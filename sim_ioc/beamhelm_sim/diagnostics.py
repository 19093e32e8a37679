"""The PVs of a latent loop's cameras, spectra and scalar measurements.

Where the configuration gives a calibration as a number, the instrument is built to it. Where it
names a PV, the simulator chooses the value and serves it.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from beamhelm.core.camera import Calibration
from beamhelm.loops.latent.diagnostics import (
    Camera,
    Diagnostic,
    IncomingCamera,
    NumberOrPv,
    ScaledPv,
    Spectrum,
    Switch,
)
from beamhelm.loops.latent.tcav import degrees_per_m
from beamhelm.physics.camera import Screen, spot_screen
from beamhelm.physics.instruments import Span
from beamhelm_sim.linac_plant import Exposure
from beamhelm_sim.records import Analog, Cell, Database, Image, Integer, SimulatedPv

SPOT_PIXELS = 256
OVEREXPOSURE = 3.0


class SimulatedDiagnostic:
    """What every diagnostic has: a screen that may be out, and a pulse ID."""

    def __init__(self, database: Database, config: Diagnostic) -> None:
        self._database = database
        self._screen_in = self._switch(config.screen_in)
        self._pulse_id = database.cell(config.pulse_id_pv) if config.pulse_id_pv else None

    @property
    def in_use(self) -> bool:
        return _is_on(self._screen_in)

    def stamp(self, pulse: int, stamp_s: float) -> None:
        if self._pulse_id:
            self._pulse_id.post(pulse, stamp_s)

    def _switch(self, switch: Switch | None) -> tuple[Cell, float] | None:
        """It starts in use, and clients may put to it."""
        if switch is None:
            return None
        cell = self._database.cell(switch.pv, writable=True)
        cell.post(switch.equals, cell.record.stamp_s)
        return cell, switch.equals

    def _cell(self, setting: NumberOrPv | None) -> Cell | None:
        if isinstance(setting, ScaledPv):
            return self._database.cell(setting.pv, scale=setting.scale)
        return self._database.cell(setting) if isinstance(setting, str) else None

    def _number(self, setting: NumberOrPv | None, choice: float) -> float:
        """The configured number, or else `choice`, which is then served on the configured PV."""
        if isinstance(setting, float | int):
            return setting
        if cell := self._cell(setting):
            # Two cameras may name one PV, and must then agree.
            choice = cell.value or choice
            cell.post(choice, cell.record.stamp_s)
        return choice

    def _integer(self, setting: NumberOrPv, choice: int) -> int:
        if isinstance(setting, str) and not setting.endswith("]"):
            self._database.add(setting, Integer(np.zeros(1, np.int32)))
        return int(self._number(setting, choice))


def _is_on(switch: tuple[Cell, float] | None) -> bool:
    return switch is None or switch[0].value == switch[1]


class SimulatedPhase:
    """A TCAV's phase. It starts at a zero crossing, in the middle of its limits."""

    def __init__(self, database: Database, config: Camera) -> None:
        assert config.phase
        phase, self._degrees_per_m = config.phase, degrees_per_m(config)
        self._crossing_deg = (phase.min + phase.max) / 2
        self._sign = -1 if phase.raising == "delays" else 1
        self._setpoint = database.cell(phase.pv, "deg", writable=True)
        self._setpoint.post(self._crossing_deg, self._setpoint.record.stamp_s)
        self._readback = database.cell(phase.readback_pv, "deg") if phase.readback_pv else None

    @property
    def turned(self) -> bool:
        """Nearer to the other zero crossing."""
        return math.cos(self._offset_rad) < 0

    @property
    def shift_m(self) -> float:
        sine_deg = math.degrees(math.sin(self._offset_rad)) * (-1 if self.turned else 1)
        return self._sign * sine_deg / self._degrees_per_m

    @property
    def _offset_rad(self) -> float:
        return math.radians(self._setpoint.value - self._crossing_deg)

    def show(self, stamp_s: float) -> None:
        if self._readback:
            self._readback.post(self._setpoint.value, stamp_s)


class SimulatedCamera(SimulatedDiagnostic):
    def __init__(self, database: Database, config: Camera, place: int, span: Span) -> None:
        super().__init__(database, config)
        self._place = place
        self._per_streak = 1.0 if config.um_per_deg is None else 1e6 / degrees_per_m(config)
        """The configured calibration's units in one of `streak`."""
        self._tcav_on = self._switch(config.tcav_on)
        self._screen = self._build(config, span.screen)
        self._streak = self._cell(config.streak or config.um_per_deg)
        self._toroid = self._cell(config.charge_c)
        self._phase = SimulatedPhase(database, config) if config.phase else None
        pixels = np.zeros(self._screen.shape, np.int16).ravel()
        self._image: SimulatedPv = database.add(
            config.image or f"{config.prefix}ArrayData", Image(pixels)
        )

    def _build(self, config: Camera, usual: Screen) -> Screen:
        along, geometry = "xy".index(config.streak_axis), usual.calibration
        full = usual.shape if along else usual.shape[::-1]
        sizes = (
            config.columns or f"{config.prefix}ArraySize0_RBV",
            config.rows or f"{config.prefix}ArraySize1_RBV",
        )
        binning = [max(1, self._integer(setting, 1)) for setting in config.binning]
        size = [self._integer(sizes[axis], full[axis] // binning[axis]) for axis in (0, 1)]
        origin = [
            self._integer(config.origin_px[axis], geometry.origin_px[axis]) for axis in (0, 1)
        ]
        pixel_m = self._number(config.pixel_m, geometry.pixel_m)
        # The usual calibration fills the usual frame; these scale it to fill this one.
        zoom = [size[i] * binning[i] * pixel_m / (full[i] * geometry.pixel_m) for i in (0, 1)]
        middle_px = origin[1 - along] + size[1 - along] * binning[1 - along] / 2
        streak = geometry.streak * zoom[along] * self._per_streak
        calibration = Calibration(
            pixel_m=pixel_m,
            streak=self._number(config.streak or config.um_per_deg, streak) / self._per_streak,
            dispersion_m=self._number(config.dispersion_m, geometry.dispersion_m * zoom[1 - along]),
            energy_ev=self._number(config.energy_ev, geometry.energy_ev),
            reference_px=self._number(config.reference_px, middle_px),
            streak_axis=config.streak_axis,
            origin_px=(origin[0], origin[1]),
            binning=(binning[0], binning[1]),
            flip=(
                bool(self._integer(config.flip[0], 0)),
                bool(self._integer(config.flip[1], 1)),
            ),
            bit_depth=min(config.bit_depth, 16),
            blur_px=config.blur_px or (0.0, 0.0),
        )
        return replace(usual, calibration=calibration, shape=(size[1], size[0]))

    def view(self, *, lit: bool, saturated: bool, other_crossing: bool) -> Exposure:
        screen = self._screen
        if saturated:
            screen = replace(screen, peak=OVEREXPOSURE)
        if self._phase:
            screen = replace(screen, shift_m=self._phase.shift_m)
        if other_crossing != bool(self._phase and self._phase.turned):
            mirrored = replace(screen.calibration, streak=-screen.calibration.streak)
            screen = replace(screen, calibration=mirrored)
        return Exposure(screen, self._place, lit and self.in_use, _is_on(self._tcav_on))

    def show(self, view: Exposure, counts: NDArray[Any], stamp_s: float) -> None:
        if self._streak and isinstance(view.instrument, Screen):
            self._streak.post(view.instrument.calibration.streak * self._per_streak, stamp_s)
        if self._phase:
            self._phase.show(stamp_s)
        self._image.post(counts.view(np.int16).ravel(), stamp_s)

    def show_charge(self, charges_c: Sequence[float], stamp_s: float) -> None:
        """Given the charge at each place. A tracker fits it, so it must be the pulse's own."""
        if self._toroid:
            self._toroid.post(charges_c[self._place], stamp_s)


class SpotCamera(SimulatedDiagnostic):
    """The camera on the incoming beam. Unless it is configured, its frame covers the window."""

    def __init__(self, database: Database, config: IncomingCamera, half_width_m: float) -> None:
        super().__init__(database, config)
        columns = self._integer(config.columns or f"{config.prefix}ArraySize0_RBV", SPOT_PIXELS)
        rows = self._integer(config.rows or f"{config.prefix}ArraySize1_RBV", SPOT_PIXELS)
        x_px, y_px = (self._number(setting, SPOT_PIXELS / 2) for setting in config.axis_px)
        self._screen = spot_screen(
            self._number(config.pixel_m, 2 * half_width_m / SPOT_PIXELS),
            (x_px, y_px),
            (rows, columns),
            origin_px=tuple(self._integer(setting, 0) for setting in config.origin_px),
            binning=tuple(max(1, self._integer(setting, 1)) for setting in config.binning),
            flip=tuple(bool(self._integer(setting, 0)) for setting in config.flip),
            bit_depth=min(config.bit_depth, 16),
        )
        pixels = Image(np.zeros(rows * columns, np.int16))
        self._image: SimulatedPv = database.add(config.image or f"{config.prefix}ArrayData", pixels)

    def view(self) -> Exposure:
        return Exposure(self._screen, None, self.in_use)

    def show(self, view: Exposure, counts: NDArray[Any], stamp_s: float) -> None:
        self._image.post(counts.view(np.int16).ravel(), stamp_s)


class EnergySpectrum(SimulatedDiagnostic):
    def __init__(self, database: Database, config: Spectrum, place: int, span: Span) -> None:
        super().__init__(database, config)
        usual = span.spectrometer
        first_ev = self._number(config.first_ev, usual.first_ev)
        step_ev = self._number(config.step_ev, usual.step_ev)
        bounds = sorted(first_ev + step_ev * end for end in (-0.5, usual.bins - 0.5))
        self._spectrometer = replace(usual, low_ev=bounds[0], high_ev=bounds[1])
        self._place, self._direction = place, 1 if step_ev > 0 else -1
        self._record: SimulatedPv = database.add(config.pv, Analog(np.zeros(usual.bins)))

    def view(self) -> Exposure:
        return Exposure(self._spectrometer, self._place, self.in_use)

    def show(self, view: Exposure, counts: NDArray[Any], stamp_s: float) -> None:
        self._record.post(counts[:: self._direction].astype(float), stamp_s)
