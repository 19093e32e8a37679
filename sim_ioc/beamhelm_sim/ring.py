"""The storage ring's PVs: BPMs, correctors, permits and holds, and their faults."""

import math
from collections.abc import Sequence

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.units import is_frequency
from beamhelm.core.wiring import Wiring
from beamhelm.loops.orbit.config import OrbitLoop
from beamhelm.store.devices import read_devices
from beamhelm.store.response import read_response
from beamhelm_sim.conditions import Conditions
from beamhelm_sim.fault_names import Fault
from beamhelm_sim.faults import switch
from beamhelm_sim.motion import Drift, Supplies
from beamhelm_sim.records import Database
from beamhelm_sim.remote import Remote

NOISE_M = 1e-6
DRIFT_RAD = 0.5e-6
"""Of a hidden kick beside each corrector. All of it can be corrected, so the floor stays put."""
INJECTION_M = 200e-6
OFFSET_M = 2e-3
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
    return Wiring(tuple(sensors.values()), tuple(actuators.values())), response


class SimulatedRing:
    def __init__(
        self,
        database: Database,
        loops: Sequence[OrbitLoop],
        wiring: Wiring,
        plant: Remote[Floats, Floats | None],
        rng: np.random.Generator,
    ) -> None:
        # Several updates a period, so that a step has settled and been seen by the next tick.
        self.period_s = min(max(min(loop.period_s for loop in loops) / 4, 0.01), 0.1)
        self._plant, self._rng = plant, rng
        # An absolute RF frequency, or a supply that cannot reach zero, starts in mid-range.
        self._start = np.array(
            [0.0 if a.low <= 0 <= a.high else (a.low + a.high) / 2 for a in wiring.actuators]
        )
        self._supplies = Supplies(database, wiring.actuators, self._start)
        self._drift = Drift(
            DRIFT_RAD * np.array([not is_frequency(a.unit) for a in wiring.actuators]), rng
        )
        self._bpms = {s.name: database.cell(s.pv, s.unit, s.scale) for s in wiring.sensors}
        self._permits = Conditions(database, (c for loop in loops for c in loop.permits))
        self._holds = Conditions(database, (c for loop in loops for c in loop.holds))
        self._loss = switch(database, Fault.BEAM_LOSS)
        self._top_up = switch(database, Fault.TOP_UP)
        self._dead = switch(database, Fault.DEAD_BPM, self._bpms)
        self._frozen = switch(database, Fault.FROZEN_BPM, self._bpms)
        self._offset = switch(database, Fault.OFFSET_BPM, self._bpms)
        self._stuck = switch(database, Fault.STUCK_CORRECTOR, self._supplies.names)
        self._reversed = switch(database, Fault.REVERSED_CORRECTOR, self._supplies.names)
        self._lost_s = -math.inf

    async def tick(self, time_s: float, elapsed_s: float, stamp_s: float) -> None:
        kicks = self._supplies.advance(elapsed_s, self._stuck.struck) - self._start
        kicks[[name in self._reversed.struck for name in self._supplies.names]] *= -1
        orbit = await self._plant.respond(kicks + self._drift.at(time_s))
        if orbit is None:
            self._lost_s = time_s
        if self._loss.struck or time_s < self._lost_s + REFILL_S:
            orbit = None
        # Nothing is awaited from here on, so no client sees readbacks newer than the BPMs.
        self._supplies.show(stamp_s)
        self._permits.show(stamp_s, met=orbit is not None)
        self._holds.show(stamp_s, met=not self._top_up.struck)
        self._show_orbit(orbit, stamp_s)

    def _show_orbit(self, orbit: Floats | None, stamp_s: float) -> None:
        if orbit is None:
            for bpm in self._bpms.values():
                bpm.fail(stamp_s)
            return
        readings = self._rng.normal(orbit, INJECTION_M if self._top_up.struck else NOISE_M)
        dead, frozen, offset = self._dead.struck, self._frozen.struck, self._offset.struck
        for (name, bpm), reading in zip(self._bpms.items(), readings.tolist(), strict=True):
            if name in dead:
                bpm.fail(stamp_s)
            elif name not in frozen:
                bpm.post(reading + OFFSET_M * (name in offset), stamp_s)
