"""One machine on pyAT, corrected by each contender in turn through the service's own tick."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from beamhelm.core.arrays import Floats, rms
from beamhelm.core.commands import SetMode
from beamhelm.core.config.guard import Condition, GuardConfig
from beamhelm.core.protocols import Policy
from beamhelm.core.wiring import Wiring
from beamhelm.engine.loop import Loop
from beamhelm.engine.memory import MemoryMachine, Sensed
from beamhelm.loops.orbit.assembly import orbit_parts, ring_parts
from beamhelm.loops.orbit.config import OrbitLoop, SolverConfig
from beamhelm.loops.orbit.learned.assembly import model_policy
from beamhelm.loops.orbit.learned.auto import Auto
from beamhelm.loops.orbit.learned.model import OrbitModel
from beamhelm.loops.orbit.learned.policies import Lineariser
from beamhelm.loops.orbit.least_squares import LeastSquares
from beamhelm.physics.ring.errors import BPM_NOISE_M, BPM_OFFSET_M
from beamhelm.physics.ring.lattice import Ring
from beamhelm.physics.ring.plant import RingPlant
from beamhelm.studies.orbit.cases import FAULT_M, MASKED_FRACTION, UNTRAINED, Case, Contender
from beamhelm.studies.orbit.sextupole_model import untrained_lineariser
from beamhelm.studies.site import ring_wiring

AT_THE_FLOOR = 1.01
_TICKS_PER_STEP = 3
_TICKS_BEFORE_A_FAULT = 10
_NO_LIMIT_RAD = 0.1
_BEAM = Condition(pv="CURRENT", min=0.5)


@dataclass
class CorrectionRun:
    """Orbits are as the BPMs read them, without noise or faults."""

    rms_m: list[float]
    excess_m: list[float]
    """The orbit's rms above the floor, at the start and after each step."""
    floor_m: float
    lost: bool = False
    tripped: bool = False
    right_bpms: bool = True
    """At the end, the controller rejects the faulty BPM if there is one, and no other."""
    orbits: tuple[Floats, ...] = ()
    """The first orbit and the last."""

    def excess_after(self, steps: int | None = None) -> float:
        """The excess after this many steps; after the last, if it made fewer or no number is
        given."""
        return self.excess_m[: None if steps is None else steps + 1][-1]

    @property
    def at_the_floor(self) -> bool:
        return not (self.lost or self.tripped) and self.rms_m[-1] <= AT_THE_FLOOR * self.floor_m

    @property
    def steps_to_the_floor(self) -> float:
        """The steps after which the orbit stayed at the floor; infinite if it never did."""
        above = np.flatnonzero(np.array(self.rms_m) > AT_THE_FLOOR * self.floor_m)
        return float(above.max(initial=-1) + 1) if self.at_the_floor else math.inf


@dataclass(frozen=True)
class Scenario:
    """The loops of one case. They know the nominal ring, whatever the machine is like."""

    case: Case
    ring: Ring
    model: OrbitModel
    wiring: Wiring

    @classmethod
    def of(cls, case: Case, ring: Ring, model: OrbitModel) -> "Scenario":
        wiring = ring_wiring(ring)
        actuators = wiring.actuators
        if limit := _NO_LIMIT_RAD if case.lifted else case.limit_rad:
            actuators = tuple(replace(one, low=-limit, high=limit) for one in actuators)
        if case.lifted:
            actuators = tuple(replace(one, max_step=_NO_LIMIT_RAD / 10) for one in actuators)
        return cls(case, ring, model, replace(wiring, actuators=actuators, permits=(_BEAM,)))

    def closed_loop(self, contender: Contender, machine: MemoryMachine) -> Loop:
        solver, response = SolverConfig(gain=contender.gain, cut=contender.cut), self.ring.response
        if not contender.damped:
            solver = solver.model_copy(update={"damping": 0.0})
        guard = GuardConfig(soft_start=not self.case.lifted)
        config = OrbitLoop(devices=Path(), response=Path(), solver=solver, guard=guard)
        if contender.controller in ("svd", "least-squares"):
            config = config.model_copy(update={"controller": contender.controller})
            parts = orbit_parts(config, self.wiring, response)
        else:
            policy = self._learned(contender.controller, solver)
            parts = replace(ring_parts(self.wiring, response), policy=policy)
        loop = Loop(parts, config, machine)
        # The guard believes a BPM only once it has seen it update.
        loop.tick()
        loop.tick()
        loop.command(SetMode(mode="closed", confirm=True))
        return loop

    def _learned(self, controller: str, solver: SolverConfig) -> Policy:
        if controller == UNTRAINED:
            return Auto(self._untrained, LeastSquares(self.ring.response, self.wiring, solver))
        return model_policy(self.model, controller, self.wiring, self.ring.response, solver)

    @cached_property
    def _untrained(self) -> Lineariser:
        return untrained_lineariser(self.ring)


class MachineTrial:
    def __init__(self, scenario: Scenario, plant: RingPlant, rng: np.random.Generator) -> None:
        self._scenario, self._plant, self._seed = scenario, plant, rng.integers(2**63)
        offsets_m = plant.instruments.bpm_offset_m * (scenario.case.offsets_m / BPM_OFFSET_M)
        plant.instruments = replace(plant.instruments, bpm_offset_m=offsets_m)
        self._floor = plant.floor()
        self._fault = np.zeros(len(plant.orbit))
        """What is added to the readings: a jump, or NaN for a masked BPM."""
        self._magnets = (plant.magnets, plant.magnets)
        """The magnets' errors before the fault and after it."""
        match scenario.case.fault:
            case "masked":
                masked = int(MASKED_FRACTION * len(self._fault))
                self._fault[rng.permutation(len(self._fault))[:masked]] = np.nan
                plant.respond(rng.normal(0, self._floor.kicks.std() / 2, len(self._floor.kicks)))
            case "jump":
                plant.respond(self._floor.kicks)
                self._fault[rng.integers(len(self._fault))] = rng.choice([-FAULT_M, FAULT_M])
            case "distortion":
                plant.respond(self._floor.kicks)
                self._move_a_magnet(rng)
        self._beam = plant.beam

    def _move_a_magnet(self, rng: np.random.Generator) -> None:
        """A random strong magnet, in a random plane, by as much as gives the fault's size."""
        plant, beam, before = self._plant, self._plant.beam, self._plant.magnets
        orbit, probe_m = plant.orbit, 10e-6
        for place in rng.permutation(before.shift_m.size):
            shift = np.zeros_like(before.shift_m)
            shift.flat[place] = probe_m
            probed = plant.move_magnets(replace(before, shift_m=before.shift_m + shift))
            gain = 0.0 if probed is None else np.abs(probed - orbit).max() / probe_m
            if gain > 1:
                after = replace(before, shift_m=before.shift_m + shift * FAULT_M / gain / probe_m)
                if plant.move_magnets(after) is not None:
                    self._floor, self._magnets = plant.floor(), (before, after)
                    break
        plant.magnets, plant.beam = before, beam

    def run(self, contender: Contender) -> CorrectionRun:
        case, plant, noise = self._scenario.case, self._plant, np.random.default_rng(self._seed)
        plant.magnets, plant.beam = self._magnets[0], self._beam
        sudden = case.fault in ("jump", "distortion")
        fault = np.zeros_like(self._fault) if sudden else self._fault

        def sense(setpoints: Floats, time_s: float) -> Sensed:
            return plant.orbit + fault + BPM_NOISE_M * noise.standard_normal(len(fault)), {}

        machine = MemoryMachine(self._scenario.wiring, sense)
        machine.setpoints = plant.beam.kicks.copy()
        loop = self._scenario.closed_loop(contender, machine)
        if sudden:
            for _ in range(_TICKS_BEFORE_A_FAULT):
                loop.tick()
                plant.respond(machine.setpoints)
            fault += self._fault
            if plant.move_magnets(self._magnets[1]) is None:
                return CorrectionRun([math.inf], [math.inf], rms(self._floor.orbit), lost=True)
        return self._follow(loop, machine, contender.steps or case.steps)

    def _follow(self, loop: Loop, machine: MemoryMachine, steps: int) -> CorrectionRun:
        plant, floor = self._plant, self._floor.orbit
        first = plant.orbit
        run = CorrectionRun([rms(first)], [rms(first - floor)], rms(floor))
        sensors = self._scenario.wiring.sensors
        faulty = {sensors[row].name for row in np.flatnonzero(np.nan_to_num(self._fault))}
        for _ in range(_TICKS_PER_STEP * steps):
            tick = loop.tick()
            if tick.proposal:
                run.right_bpms = tick.proposal.rejected.keys() == faulty
            if tick.sent:
                run.lost = plant.respond(machine.setpoints) is None
                run.rms_m.append(math.inf if run.lost else rms(plant.orbit))
                run.excess_m.append(math.inf if run.lost else rms(plant.orbit - floor))
            run.tripped = loop.mode == "tripped"
            done = len(run.rms_m) > steps or (self._scenario.case.stop_early and run.at_the_floor)
            if run.lost or run.tripped or done:
                break
        run.orbits = (first, plant.orbit)
        return run
