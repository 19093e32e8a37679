"""Each configured diagnostic: the PVs that it needs, and how they become an observation."""

import math
from collections.abc import Mapping

import numpy as np

from beamhelm.core.camera import BadFrame, Calibration, Frame
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.wiring import Sensor
from beamhelm.loops.latent.config import Camera, Measurement, ScaledPv, Setting, Spectrum, Switch
from beamhelm.loops.latent.frames.raw import as_frame, unsigned
from beamhelm.loops.latent.models.columns import Columns
from beamhelm.loops.latent.observations import Number, Observation, view_frame, view_spectrum

Config = Camera | Spectrum | Measurement
_CALIBRATION = ("pixel_m", "streak", "dispersion_m", "energy_ev", "reference_px")
_EXTREME = 1e20
_GEOMETRY = ("origin_px", "binning", "flip")


class Instrument:
    def __init__(self, name: str, config: Config, columns: Columns, dark: Frame | None) -> None:
        self.name, self.config, self._columns, self._dark = name, config, columns, dark
        places = columns.beamline.place_names
        if config.place not in places:
            raise BeamhelmError(
                f"{name}: the model has no place {config.place!r}; it has {', '.join(places)}"
            )
        if isinstance(config, Measurement) and config.quantity not in columns.quantities:
            raise BeamhelmError(
                f"{name}: there is no quantity {config.quantity!r}; "
                f"there are {', '.join(columns.quantities)}"
            )
        self._place = places.index(config.place)
        self.switches: dict[str, Switch] = {
            key: switch for key, switch in config if isinstance(switch, Switch)
        }
        settings = _settings(config) | {key: switch.pv for key, switch in self.switches.items()}
        if config.pulse_id_pv:
            settings["pulse_id"] = config.pulse_id_pv
        self.constants = {
            key: math.nan if setting is None else float(setting)
            for key, setting in settings.items()
            if not isinstance(setting, str | ScaledPv)
        }
        self.sensors = {
            key: _sensor(f"{name}:{key}", setting)
            for key, setting in settings.items()
            if isinstance(setting, str | ScaledPv)
        }
        if isinstance(config, Measurement):
            self.sensors["value"] = Sensor(name, config.pv, scale=config.scale)

    @property
    def waveform(self) -> str | None:
        """The PV of its frames or spectra."""
        if isinstance(self.config, Camera):
            return f"{self.config.prefix}ArrayData"
        return self.config.pv if isinstance(self.config, Spectrum) else None

    def observe(self, data: Frame, values: Mapping[str, float]) -> Observation | BadFrame:
        """`values` has a number, or NaN, for each of its constants and sensors."""
        config = self.config
        for key, value in values.items():
            # Nothing real is so large or small in SI units, and its square would not be a float.
            if abs(value) > _EXTREME or (key != "value" and 0 < abs(value) < 1 / _EXTREME):
                return BadFrame("no calibration", f"{key} is {value:g}")
        if isinstance(config, Measurement):
            return self._number(config, values["value"])
        if isinstance(config, Spectrum):
            counts = unsigned(data).astype(np.float64).ravel() if data.size else np.zeros(0)
            axis = values["first_ev"], values["step_ev"]
            return view_spectrum(self.name, self._place, config, counts, *axis)
        frame = as_frame(data, values["columns"], values["rows"])
        if isinstance(frame, BadFrame):
            return frame
        calibration = _calibration(config, values)
        if isinstance(calibration, BadFrame):
            return calibration
        return view_frame(self.name, self._place, config, frame, calibration, self._dark)

    def _number(self, config: Measurement, value: float) -> Number | BadFrame:
        column, _ = self._columns.quantities[config.quantity]
        noise = config.noise * abs(config.scale)
        if self._columns.logged[column]:
            if value <= 3 * noise:
                return BadFrame("no beam", f"the {config.quantity} reads {value:g}")
            value, noise = math.log(value), noise / value
        return Number(self.name, self._place, column, value, noise, config.weight)


def _settings(config: Config) -> dict[str, Setting | None]:
    if isinstance(config, Spectrum):
        return {"first_ev": config.first_ev, "step_ev": config.step_ev}
    if isinstance(config, Measurement):
        return {}
    settings: dict[str, Setting | None] = {
        "columns": config.columns or f"{config.prefix}ArraySize0_RBV",
        "rows": config.rows or f"{config.prefix}ArraySize1_RBV",
    }
    settings |= {key: getattr(config, key) for key in _CALIBRATION}
    for key in _GEOMETRY:
        settings[f"{key}_x"], settings[f"{key}_y"] = getattr(config, key)
    return settings


def _sensor(name: str, setting: str | ScaledPv) -> Sensor:
    if isinstance(setting, str):
        return Sensor(name, setting, live=False)
    return Sensor(name, setting.pv, scale=setting.scale, live=False)


def _calibration(camera: Camera, values: Mapping[str, float]) -> Calibration | BadFrame:
    for key in (*_CALIBRATION, *(f"{key}_{axis}" for key in _GEOMETRY for axis in "xy")):
        if not math.isfinite(values[key]):
            return BadFrame("no calibration", f"{key} has no value")
    origin, binning, flip = ((round(values[f"{k}_x"]), round(values[f"{k}_y"])) for k in _GEOMETRY)
    return Calibration(
        values["pixel_m"],
        values["streak"],
        values["dispersion_m"],
        values["energy_ev"],
        values["reference_px"],
        camera.streak_axis,
        origin,
        binning,
        (bool(flip[0]), bool(flip[1])),
        camera.bit_depth,
        camera.blur_px,
    )
