"""The storage ring's PVs: BPMs, correctors, permits and holds, and their faults."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.units import is_frequency
from beamhelm.core.wiring import Actuator, Sensor, Wiring
from beamhelm.loops.orbit.assembly import read_fast_feedback
from beamhelm.loops.orbit.config import OrbitLoop
from beamhelm.store.devices import read_devices
from beamhelm.store.response import read_response
from beamhelm_sim.conditions import ConditionPvs
from beamhelm_sim.fast_feedback import FastCorrectors, Regulator
from beamhelm_sim.fault_names import Fault
from beamhelm_sim.faults import switch
from beamhelm_sim.motion import Drift, Gap, SimulatedSupplies
from beamhelm_sim.plant_process import PlantProcess
from beamhelm_sim.records import Database

NOISE_M = 1e-6
DRIFT_RAD = 0.5e-6
"""The rms drift of a hidden kick beside each corrector. All of it can be corrected."""
INJECTION_M = 200e-6
OFFSET_M = 2e-3
SHARED_GAIN = 0.3
"""The gain, for each of the simulator's ticks, of a fast feedback on the loop's own correctors."""
REFILL_S = 3.0
"""After the correctors have lost the beam, the ring stays empty for at least this long."""


def read_ring(loops: Sequence[OrbitLoop]) -> tuple[Wiring, Floats]:
    """The devices and matrices of all orbit loops, which share one ring."""
    tables = [read_devices(loop.devices) for loop in loops]
    sensors = {sensor.name: sensor for table in tables for sensor in table.sensors}
    actuators = {actuator.name: actuator for table in tables for actuator in table.actuators}
    row, column = ({name: i for i, name in enumerate(names)} for names in (sensors, actuators))
    response = np.zeros((len(sensors), len(actuators)))
    for loop, table in zip(loops, tables, strict=True):
        block = np.ix_(
            [row[s.name] for s in table.sensors], [column[a.name] for a in table.actuators]
        )
        response[block] = read_response(loop.required_response(), table)
    wiring = Wiring(tuple(sensors.values()), tuple(actuators.values()))
    fast = next(filter(None, (read_fast_feedback(loop, wiring) for loop in loops)), None)
    return replace(wiring, fast=fast), response


class SimulatedRing:
    def __init__(
        self,
        database: Database,
        loops: Sequence[OrbitLoop],
        wiring: Wiring,
        response: Floats,
        plant: PlantProcess[Floats, Floats | None],
        rng: np.random.Generator,
    ) -> None:
        # Several updates a period, so that a step has settled and been seen by the next tick.
        self.period_s = min(max(min(loop.period_s for loop in loops) / 4, 0.01), 0.1)
        self._plant, self._rng = plant, rng
        # An absolute RF frequency, or a supply that cannot reach zero, starts in mid-range.
        self._start = np.array(
            [0.0 if a.low <= 0 <= a.high else (a.low + a.high) / 2 for a in wiring.actuators]
        )
        self._supplies = SimulatedSupplies(database, wiring.actuators, self._start)
        magnets = np.array([not is_frequency(a.unit) for a in wiring.actuators])
        self._drift = Drift(DRIFT_RAD * magnets, rng)
        self._gap = Gap(response, [a.plane * (not is_frequency(a.unit)) for a in wiring.actuators])
        self._bpms = {s.name: database.cell(s.pv, s.unit, s.scale) for s in wiring.sensors}
        self._serve_conditions(database, loops, wiring)
        self._fast = wiring.fast and FastCorrectors(database, wiring.fast, rng)
        shares = any(hold.hands_over for loop in loops for hold in loop.holds)
        self._shared = Regulator(response * magnets) if shares else None
        self._fast_on = switch(database, Fault.FAST_FEEDBACK) if shares or self._fast else None
        self._loss = switch(database, Fault.BEAM_LOSS)
        self._top_up = switch(database, Fault.TOP_UP)
        self._gap_move = switch(database, Fault.GAP_MOVE)
        self._dead = switch(database, Fault.DEAD_BPM, self._bpms)
        self._frozen = switch(database, Fault.FROZEN_BPM, self._bpms)
        self._offset = switch(database, Fault.OFFSET_BPM, self._bpms)
        self._stuck = switch(database, Fault.STUCK_CORRECTOR, self._supplies.names)
        self._reversed = switch(database, Fault.REVERSED_CORRECTOR, self._supplies.names)
        self._lost_s = -math.inf

    def _serve_conditions(
        self, database: Database, loops: Sequence[OrbitLoop], wiring: Wiring
    ) -> None:
        holds = [hold for loop in loops for hold in loop.holds]
        self._permits = ConditionPvs(database, (c for loop in loops for c in loop.permits))
        self._holds = ConditionPvs(database, (hold for hold in holds if not hold.hands_over))
        self._hand_overs = ConditionPvs(database, (hold for hold in holds if hold.hands_over))
        # Every device is switched on, and no feed-forward adds an offset.
        devices: list[Sensor | Actuator] = [*wiring.sensors, *wiring.actuators]
        switches = {one.pv: one for device in devices for one in device.switches}
        ConditionPvs(database, switches.values()).show(time.time(), met=True)
        for actuator in wiring.actuators:
            if actuator.offset_pv:
                database.cell(actuator.offset_pv, actuator.unit)
        beats = {sensor.heartbeat_pv for sensor in wiring.sensors} - {"", *database}
        self._heartbeats = [database.cell(pv) for pv in beats]

    async def tick(self, time_s: float, elapsed_s: float, stamp_s: float) -> None:
        kicks = self._supplies.advance(elapsed_s, self._stuck.affected) - self._start
        kicks[[name in self._reversed.affected for name in self._supplies.names]] *= -1
        kicks += self._drift.at(time_s) + self._gap.advance(
            elapsed_s, bool(self._gap_move.affected)
        )
        orbit = await self._plant.respond(kicks)
        if orbit is None:
            self._lost_s = time_s
        if self._loss.affected or time_s < self._lost_s + REFILL_S:
            orbit = None
        # Nothing is awaited from here on, so no client sees readbacks newer than the BPMs.
        self._supplies.show(stamp_s)
        self._permits.show(stamp_s, met=orbit is not None)
        self._holds.show(stamp_s, met=not self._top_up.affected)
        for heartbeat in self._heartbeats:
            heartbeat.post(heartbeat.value + 1, stamp_s)
        self._show_orbit(self._run_fast_feedback(orbit, stamp_s), stamp_s)

    def _run_fast_feedback(self, orbit: Floats | None, stamp_s: float) -> Floats | None:
        running = bool(self._fast_on and self._fast_on.affected)
        self._hand_overs.show(stamp_s, met=not running)
        if self._shared and orbit is not None:
            self._supplies.add(SHARED_GAIN * self._shared.step(orbit, running), stamp_s)
        if self._fast:
            orbit = None if orbit is None else self._fast.correct(orbit, running)
            self._fast.show(stamp_s, running)
        return orbit

    def _show_orbit(self, orbit: Floats | None, stamp_s: float) -> None:
        if orbit is None:
            for bpm in self._bpms.values():
                bpm.fail(stamp_s)
            return
        readings = self._rng.normal(orbit, INJECTION_M if self._top_up.affected else NOISE_M)
        dead, frozen, offset = self._dead.affected, self._frozen.affected, self._offset.affected
        for (name, bpm), reading in zip(self._bpms.items(), readings.tolist(), strict=True):
            if name in dead:
                bpm.fail(stamp_s)
            elif name not in frozen:
                bpm.post(reading + OFFSET_M * (name in offset), stamp_s)
