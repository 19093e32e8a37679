"""The linac's PVs: its inputs as setpoints, its diagnostics, and what the beam really is."""

from collections.abc import Mapping, Sequence

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import Beamline
from beamhelm.core.config.loop import LoopConfig
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.wiring import Actuator
from beamhelm.loops.assembly import assemble
from beamhelm.loops.latent.config import LatentLoop
from beamhelm.loops.latent.diagnostics import Measurement
from beamhelm.physics.instruments import Span
from beamhelm_sim.conditions import ConditionPvs
from beamhelm_sim.diagnostics import (
    EnergySpectrum,
    SimulatedCamera,
    SimulatedDiagnostic,
    SpotCamera,
)
from beamhelm_sim.fault_names import PREFIX, Fault
from beamhelm_sim.faults import switch
from beamhelm_sim.linac_plant import Exposure, LinacInfo, SimulatedPulse
from beamhelm_sim.motion import Drift, SimulatedSupplies
from beamhelm_sim.plant_process import PlantProcess
from beamhelm_sim.records import Analog, Cell, Database, SimulatedPv

INPUTS = f"{PREFIX}LI:"
TRUTH = f"{PREFIX}LI:TRUE:"

# Each is a fraction of an input's half range. Slow inputs neither drift nor jitter.
DRIFT = 0.06
JITTER = 0.02
STEP = 0.4
READBACK_OFFSET = 0.2
REACH = 1.3
"""How far the inputs can go: neither a model nor the instruments are good for much more."""

LinacProcess = PlantProcess[tuple[Floats, Sequence[Exposure]], SimulatedPulse]


class SimulatedLinac:
    def __init__(
        self,
        database: Database,
        loops: Sequence[LoopConfig],
        info: LinacInfo,
        plant: LinacProcess,
        rng: np.random.Generator,
    ) -> None:
        self.period_s = max(min(loop.period_s for loop in loops), 0.02)
        beamline = self._beamline = info.beamline
        self._database, self._plant, self._rng = database, plant, rng
        self._half_range = (beamline.high - beamline.low) / 2
        self._supplies = SimulatedSupplies(database, _knobs(beamline, loops), beamline.nominal)
        self._drifting = np.array([not one.slow for one in beamline.inputs])
        self._drift = Drift(DRIFT * self._half_range * self._drifting, rng)
        self._cameras: dict[str, SimulatedCamera] = {}
        self._spectra: dict[str, EnergySpectrum] = {}
        self._spot_cameras: list[SpotCamera] = []
        self._measurements: dict[str, tuple[Measurement, SimulatedDiagnostic, Cell]] = {}
        for loop in loops:
            if isinstance(loop, LatentLoop):
                self._add_instruments(loop, info)
        self._permits = ConditionPvs(database, (c for loop in loops for c in loop.permits))
        self._holds = ConditionPvs(database, (c for loop in loops for c in loop.holds))
        self._dark = switch(database, Fault.NO_BEAM, self._cameras)
        self._saturated = switch(database, Fault.SATURATED, self._cameras)
        self._crossing = switch(database, Fault.OTHER_CROSSING, self._cameras)
        self._stepped = switch(database, Fault.PHASE_STEP, beamline.input_names)
        self._settings: SimulatedPv = database.add(f"{TRUTH}inputs", Analog(beamline.nominal))
        self._truth: dict[str, Cell] = {}
        self._pulses = 0

    def _add_instruments(self, loop: LatentLoop, info: LinacInfo) -> None:
        database, places = self._database, info.beamline.place_names
        # This also checks the loop's places and quantities, in the service's own words.
        quantities = assemble(loop).quantities
        for key, pv in loop.outputs.items():
            database.add(pv, Analog(np.zeros(quantities[key].length), writable=True, precision=6))

        def where(name: str, place: str) -> tuple[int, Span]:
            """A loop with no model need not name a place, and then sees the beam at the last."""
            place = place or places[-1]
            if place not in places:
                raise BeamhelmError(
                    f"{name}: the simulated linac has no place {place!r}, only {', '.join(places)}"
                )
            return places.index(place), info.spans[place]

        for name, camera in loop.cameras.items():
            self._cameras[name] = SimulatedCamera(database, camera, *where(name, camera.place))
        for name, spectrum in loop.spectra.items():
            self._spectra[name] = EnergySpectrum(database, spectrum, *where(name, spectrum.place))
        if loop.incoming:
            half_width_m = info.beamline.image_half_width_m
            self._spot_cameras.append(SpotCamera(database, loop.incoming, half_width_m))
        for name, one in loop.measurements.items():
            cell = database.cell(one.pv, scale=one.scale)
            self._measurements[name] = (one, SimulatedDiagnostic(database, one), cell)

    async def tick(self, time_s: float, elapsed_s: float, stamp_s: float) -> None:
        settings = self._inputs(time_s, elapsed_s)
        views = [
            camera.view(
                lit=name not in self._dark.affected,
                saturated=name in self._saturated.affected,
                other_crossing=name in self._crossing.affected,
            )
            for name, camera in self._cameras.items()
        ]
        others: list[EnergySpectrum | SpotCamera] = [*self._spectra.values(), *self._spot_cameras]
        views += [one.view() for one in others]
        pulse = await self._plant.respond((settings, views))
        # Nothing is awaited from here on, so a client never sees half of a pulse.
        self._pulses += 1
        instruments: list[SimulatedCamera | EnergySpectrum | SpotCamera]
        instruments = [*self._cameras.values(), *others]
        for instrument, view, counts in zip(instruments, views, pulse.counts, strict=True):
            instrument.show(view, counts, stamp_s)
            instrument.stamp(self._pulses, stamp_s)
        self._show_numbers(pulse.quantities, settings, stamp_s)
        self._settings.post(settings, stamp_s)
        self._supplies.show(stamp_s)
        self._permits.show(stamp_s, met=True)
        self._holds.show(stamp_s, met=True)

    def _inputs(self, time_s: float, elapsed_s: float) -> Floats:
        beamline, half = self._beamline, self._half_range
        stepped = np.array([name in self._stepped.affected for name in beamline.input_names])
        settings = self._supplies.advance(elapsed_s) + self._drift.at(time_s)
        settings += half * self._rng.normal(STEP * stepped, JITTER * self._drifting)
        return settings.clip(beamline.high - (1 + REACH) * half, beamline.low + (1 + REACH) * half)

    def _show_numbers(
        self, quantities: Mapping[str, float], settings: Floats, stamp_s: float
    ) -> None:
        charges_c = [quantities[f"{place}:charge"] for place in self._beamline.place_names]
        for camera in self._cameras.values():
            camera.show_charge(charges_c, stamp_s)
        # A readback does not show a phase step, which the tracker is left to find.
        stepped = [name in self._stepped.affected for name in self._beamline.input_names]
        read = settings - self._half_range * (READBACK_OFFSET + STEP * np.array(stepped))
        inputs = dict(zip(self._beamline.input_names, read, strict=True))
        for one, diagnostic, cell in self._measurements.values():
            value = inputs[one.input] if one.input else quantities[f"{one.place}:{one.quantity}"]
            value *= diagnostic.in_use
            cell.post(value + one.scale * self._rng.normal(0, one.noise), stamp_s)
            diagnostic.stamp(self._pulses, stamp_s)
        for key, value in quantities.items():
            if key not in self._truth:
                self._truth[key] = self._database.cell(TRUTH + key)
            self._truth[key].post(value, stamp_s)


def _knobs(beamline: Beamline, loops: Sequence[LoopConfig]) -> list[Actuator]:
    """Every input has a setpoint. A loop's knob of the same name says where it is served."""
    knobs = {
        one.name: Actuator(
            one.name,
            f"{INPUTS}{one.name}:SP",
            one.unit,
            readback_pv=f"{INPUTS}{one.name}:RB",
            low=one.low,
            high=one.high,
            max_step=one.high - one.low,
        )
        for one in beamline.inputs
    }
    for loop in loops:
        for knob in () if isinstance(loop, LatentLoop) else assemble(loop).wiring.actuators:
            if knob.name not in knobs:
                raise BeamhelmError(
                    f"{beamline.name} has no input {knob.name}; name each knob after one of "
                    + ", ".join(knobs)
                )
            knobs[knob.name] = knob
    return list(knobs.values())
