"""Each configured diagnostic: the PVs that it needs, and what one reading of them shows."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import MappingProxyType

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.camera import BadFrame, FrameFault
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.proposal import QuantitySpec
from beamhelm.core.protocols import State
from beamhelm.core.snapshot import Waveform
from beamhelm.core.wiring import Sensor
from beamhelm.loops.latent import direct
from beamhelm.loops.latent.diagnostics import (
    CurrentProfile,
    Diagnostic,
    Measurement,
    NumberOrPv,
    ScaledPv,
    Spectrum,
    Switch,
)
from beamhelm.loops.latent.frames.raw import unsigned
from beamhelm.loops.latent.frames.trace import clean_trace
from beamhelm.loops.latent.models.columns import Columns
from beamhelm.loops.latent.observations import (
    IncomingImage,
    Number,
    Observation,
    Readback,
    View,
    energy_error,
)

Values = Mapping[str, float]
"""A number for each of an instrument's settings; NaN for one that has none."""
_EXTREME = 1e20


@dataclass(frozen=True, slots=True)
class Reading:
    """What an instrument made of its newest data."""

    observation: Observation | IncomingImage | BadFrame
    """What the model is fitted to."""
    measured: direct.Quantities = field(default_factory=dict)
    summary: bytes | None = None
    """A camera frame's summary, for the recorder."""
    earlier: Sequence[tuple[float, direct.Quantities]] = ()
    """The other shots since the last tick, each with its timestamp. A refused one is empty."""


class Instrument(ABC):
    waveform: str | None = None
    """The PV of its frames or traces."""
    pulsed = True
    """Whether its readings are sorted into pulses."""
    specs: Mapping[str, QuantitySpec] = MappingProxyType({})
    """What it measures directly."""
    tolerances: Values = dict.fromkeys(("value", "pulse_id", "charge_c"), math.inf)
    """How far a PV may change without outdating a reading that was taken before. Others may not."""

    def __init__(
        self, name: str, config: Diagnostic, place: int, settings: Mapping[str, NumberOrPv | None]
    ) -> None:
        self.name, self.place = name, place
        self.switches = {key: switch for key, switch in config if isinstance(switch, Switch)}
        settings = {**settings, **{key: switch.pv for key, switch in self.switches.items()}}
        if config.pulse_id_pv:
            settings["pulse_id"] = config.pulse_id_pv
        self.constants: dict[str, float] = {}
        self.sensors: dict[str, Sensor] = {}
        for key, setting in settings.items():
            if isinstance(setting, str):
                self.sensors[key] = Sensor(f"{name}:{key}", setting, live=False)
            elif isinstance(setting, ScaledPv):
                scale = setting.scale
                self.sensors[key] = Sensor(f"{name}:{key}", setting.pv, scale=scale, live=False)
            else:
                self.constants[key] = math.nan if setting is None else float(setting)

    def switched_off(self, recorded: Values) -> BadFrame | None:
        """For saved shots. A switch that was not recorded is taken to have been on."""
        for key, switch in self.switches.items():
            if (value := recorded.get(key, math.nan)) != switch.equals and not math.isnan(value):
                fault: FrameFault = "TCAV off" if key == "tcav_on" else "no beam"
                return BadFrame(fault, f"{switch.pv} read {value:g}")
        return None

    @abstractmethod
    def read(self, waveform: Waveform, values: Values) -> Reading: ...

    def begin_reading(self, waveform: Waveform, values: Values) -> Callable[[], Reading]:
        """Does the part of `read` that passes over a frame's pixels, and returns the rest."""
        return partial(self.read, waveform, values)

    def save(self) -> State:
        return {}

    def load(self, state: State) -> None:  # noqa: B027  (most have no state)
        pass


def absurd(values: Values) -> BadFrame | None:
    """Nothing real is so large or small in SI units, and its square would not be a float."""
    for key, value in values.items():
        if abs(value) > _EXTREME or (key != "value" and 0 < abs(value) < 1 / _EXTREME):
            return BadFrame("no calibration", f"{key} is {value:g}")
    return None


class Monitor(Instrument):
    """One number for each pulse."""

    def __init__(self, name: str, config: Measurement, place: int, columns: Columns) -> None:
        if not config.input and config.quantity not in columns.quantities:
            raise BeamhelmError(
                f"{name}: there is no quantity {config.quantity!r}; "
                f"there are {', '.join(columns.quantities)}"
            )
        super().__init__(name, config, place, {})
        self._config, self._columns = config, columns
        self.sensors["value"] = Sensor(name, config.pv, scale=config.scale)

    def read(self, waveform: Waveform, values: Values) -> Reading:
        return Reading(absurd(values) or self._number(values["value"]))

    def _number(self, value: float) -> Number | Readback | BadFrame:
        config = self._config
        if config.input:
            return Readback(self.name, config.input, value)
        column, _ = self._columns.quantities[config.quantity]
        noise = config.noise * abs(config.scale)
        if self._columns.logged[column]:
            if value <= 3 * noise:
                return BadFrame("no beam", f"the {config.quantity} reads {value:g}")
            value, noise = math.log(value), noise / value
        return Number(self.name, self.place, column, value, noise, config.weight)


class SpectrumMonitor(Instrument):
    specs = direct.ENERGY_SPECS

    def __init__(self, name: str, config: Spectrum, place: int) -> None:
        axis = {"first_ev": config.first_ev, "step_ev": config.step_ev}
        super().__init__(name, config, place, axis)
        self._config, self.waveform = config, config.pv

    def read(self, waveform: Waveform, values: Values) -> Reading:
        config, counts = self._config, _counts(waveform)
        first_ev, step_ev = values["first_ev"], values["step_ev"]
        last_ev = first_ev + step_ev * (len(counts) - 1)
        if not (first_ev > 0 and last_ev > 0 and abs(step_ev) > 1e-9 * first_ev):
            why = f"first_ev is {first_ev:g} and step_ev is {step_ev:g}"
            return Reading(BadFrame("no calibration", why))
        trace = absurd(values) or clean_trace(counts, first_ev, step_ev, config.blur_ev or 0.0)
        if isinstance(trace, BadFrame):
            return Reading(trace)
        view = View(
            self.name,
            self.place,
            shape=trace.shape[:, None],
            energy_ev=trace.mean,
            energy=trace.width,
            z=None,
            noise=trace.noise,
            size_error=config.size_error,
            energy_error=energy_error(config, trace.mean, (first_ev + last_ev) / 2),
            weight=config.weight,
        ).with_unknown_blur(z=False, energy=config.blur_ev is None)
        return Reading(view, direct.measure_energy(view))


class ProfileMonitor(Instrument):
    specs = direct.CURRENT_SPECS

    def __init__(self, name: str, config: CurrentProfile, place: int) -> None:
        settings = {"step_m": config.step_m, "charge_c": config.charge_c}
        super().__init__(name, config, place, settings)
        self._config, self.waveform = config, config.pv

    def read(self, waveform: Waveform, values: Values) -> Reading:
        config, step_m = self._config, values["step_m"]
        if not abs(step_m) > 0:
            return Reading(BadFrame("no calibration", f"step_m is {step_m:g}"))
        trace = absurd(values) or clean_trace(_counts(waveform), 0.0, step_m, config.blur_m or 0.0)
        if isinstance(trace, BadFrame):
            return Reading(trace)
        view = View(
            self.name,
            self.place,
            shape=trace.shape[None, :],
            energy_ev=0.0,
            energy=None,
            z=trace.width,
            noise=max(trace.noise, trace.width_error / direct.TAIL_ERROR),
            size_error=config.size_error,
            energy_error=0.0,
            weight=config.weight,
        ).with_unknown_blur(z=config.blur_m is None, energy=False)
        charge_c = values["charge_c"]
        if config.scale is not None:
            charge_c = trace.counts * config.scale * abs(step_m) / direct.LIGHT_M_S
        slices = direct.Slices(trace.centres - trace.mean, trace.share, trace.width.blur)
        return Reading(view, direct.measure_slices(view, slices, charge_c))


def _counts(waveform: Waveform) -> Floats:
    data = waveform.data
    return unsigned(data).astype(np.float64).ravel() if data.size else np.zeros(0)
