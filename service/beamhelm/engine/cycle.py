"""The one tick that the daemon, evaluation and replay all run."""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.config.loop import LoopConfig
from beamhelm.core.errors import JournalError, NotYetError, RefusedError
from beamhelm.core.protocols import Journal, Machine, Parts, Sink, State
from beamhelm.core.snapshot import Readings, Snapshot
from beamhelm.core.status import Event, Mode, Outcome
from beamhelm.core.tick import Approved, Tick
from beamhelm.engine.guard.guard import Guard
from beamhelm.engine.guard.stop import Stop
from beamhelm.engine.modes import TASKS, Task
from beamhelm.engine.overrides import Overrides
from beamhelm.engine.procedures import Measurement, Ramp

STEP_PATIENCE_TICKS, STEP_PATIENCE_S = 30, 30.0
"""A `step` that has not been made by the later of these is dropped, not made by surprise."""


@dataclass
class Procedure:
    name: str
    started_s: float
    policy: Ramp | Measurement | None
    """None for a `step` that the loop's own controller has yet to propose."""
    outcome: Outcome
    """What to report if it runs to its end."""
    progress: float = 0.0


class Cycle:
    """A loop's state, and how one tick advances it."""

    def __init__(
        self,
        parts: Parts,
        config: LoopConfig,
        machine: Machine,
        journal: Journal | None = None,
        sinks: Sequence[Sink] = (),
    ) -> None:
        self.parts, self.config, self.machine = parts, config, machine
        self.journal, self.sinks = journal, sinks
        self.overrides = Overrides(parts.wiring)
        self.guard = Guard(parts.wiring, config.guard, self.overrides)
        self.mode: Mode = "shadow"
        self.reason = "started in shadow"
        self.number = 0
        self.writes = 0
        self.procedure: Procedure | None = None
        self.outcome: Outcome | None = None
        self.measured: Floats | None = None
        """A finished response measurement, until someone takes it."""
        self.last: Tick | None = None
        self.last_step: Tick | None = None
        """The latest tick that proposed setpoints."""
        self.last_trip: Event | None = None
        self.events: deque[Event] = deque(maxlen=100)
        """Those that no one has taken yet."""

    @property
    def task(self) -> Task:
        return TASKS[self.procedure.name if self.procedure else self.mode]

    @property
    def starting(self) -> bool:
        """Whether PVs may still be connecting, and timestamps have yet to prove themselves."""
        now_s = self.last.snapshot.time_s if self.last else 0.0
        return now_s - self.guard.conditions.first_s < self.guard.config.max_age_s

    def refusal(self, reason: str) -> RefusedError:
        return NotYetError(reason) if self.starting else RefusedError(reason)

    def require_snapshot(self) -> Snapshot:
        if self.last is None:
            raise NotYetError("the loop has not read the machine yet")
        return self.last.snapshot

    def require_response(self, purpose: str) -> Floats:
        if self.parts.response is None:
            raise RefusedError(f"only an orbit loop has {purpose}")
        return self.parts.response

    def tick(self) -> Tick:
        began_s = time.perf_counter()
        self.number += 1
        tick = self.last = Tick(self.number, self.machine.read(), self.mode)
        tick.procedure = self.procedure.name if self.procedure else ""
        tick.timings_s["read"] = time.perf_counter() - began_s
        if (channels := self.machine.describe()) is not self.guard.channels:
            tick.channels = channels
            self.guard.describe(channels)
        try:
            stop = self._act(tick, self.task)
        except JournalError as error:
            stop = Stop("tripped", str(error))
        except RefusedError as error:
            stop = Stop("refused", str(error))
        tick.timings_s["total"] = time.perf_counter() - began_s
        self._conclude(tick, stop)
        return tick

    def _act(self, tick: Tick, task: Task) -> Stop | None:
        readings = self.guard.inspect(tick.snapshot, task)
        tick.masked = self.guard.sensors.masked
        if isinstance(readings, Stop):
            return readings
        tick.readings = readings
        approved = self._decide(tick, readings, task)
        if isinstance(approved, Stop):
            return approved
        tick.approved, tick.verdict = approved, "approved"
        if task.writes:
            began_s = time.perf_counter()
            if self.journal:
                self.journal.commit(tick)
            recorded_s = time.perf_counter()
            self.machine.write(approved)
            tick.sent = True
            self.writes += 1
            tick.timings_s.update(
                record=recorded_s - began_s, write=time.perf_counter() - recorded_s
            )
            self.guard.sent(tick.snapshot, approved)
        return None

    def _decide(self, tick: Tick, readings: Readings, task: Task) -> Approved | Stop:
        policy = (self.procedure and self.procedure.policy) or self.parts.policy
        began_s = time.perf_counter()
        try:
            proposal = tick.proposal = policy.propose(readings)
        except Exception as error:  # A site's own policy may raise anything.
            return Stop("tripped", f"the controller failed: {error!r}")
        tick.timings_s["propose"] = time.perf_counter() - began_s
        if proposal.setpoints is not None:
            self.last_step = tick
        return self.guard.approve(readings, proposal, task, self.parts.response)

    def _conclude(self, tick: Tick, stop: Stop | None) -> None:
        if stop:
            tick.verdict, tick.reason = stop.verdict, stop.reason
        if tick.verdict == "tripped":
            if self.task.writes:
                self.trip(tick.reason)
            else:
                tick.verdict = "refused"
        if self.procedure:
            self._advance(self.procedure, tick)
        tick.mode = self.mode
        try:
            if self.journal:
                self.journal.finish(tick)
        except JournalError as error:
            if self.task.writes:
                self.trip(str(error))
        for sink in self.sinks:
            sink.publish(tick)

    def _advance(self, procedure: Procedure, tick: Tick) -> None:
        if tick.proposal and tick.proposal.progress is not None:
            procedure.progress = tick.proposal.progress
        waited_s = tick.snapshot.time_s - procedure.started_s
        patience_s = max(STEP_PATIENCE_S, STEP_PATIENCE_TICKS * self.config.period_s)
        if procedure.progress >= 1 and isinstance(procedure.policy, Measurement):
            self.measured = procedure.policy.response
            self.begin("return", Ramp(procedure.policy.start), procedure.outcome)
        elif (
            procedure.progress >= 1 and procedure.name == "step" and self.guard.response_check.doubt
        ):
            self.end(
                Outcome(
                    ok=False, message=f"the step is made, but {self.guard.response_check.doubt}"
                )
            )
        elif procedure.progress >= 1:
            self.end(procedure.outcome)
        elif procedure.policy is None and tick.sent:
            # A ramp to nowhere ends once the step's puts and readbacks are verified.
            procedure.policy = Ramp(np.full(len(self.parts.wiring.actuators), np.nan))
        elif procedure.policy is None and waited_s > patience_s:
            why = tick.reason or (tick.proposal and tick.proposal.why) or "nothing to correct"
            self.end(Outcome(ok=False, message=f"no step was made: {why}"))

    def begin(self, name: str, policy: Ramp | Measurement | None, outcome: Outcome) -> None:
        started_s = self.last.snapshot.time_s if self.last else 0.0
        self.procedure, self.outcome = Procedure(name, started_s, policy, outcome), None

    def end(self, outcome: Outcome) -> None:
        self.procedure, self.outcome, self.last_step = None, outcome, None
        self.guard.settling.resumed = True
        self.note("info" if outcome.ok else "warning", outcome.message)

    def trip(self, reason: str) -> None:
        if self.procedure:
            self.end(Outcome(ok=False, message=f"{self.procedure.name} tripped: {reason}"))
        self.mode, self.reason = "tripped", reason
        self.last_trip = self.note("error", f"tripped: {reason}")

    def note(
        self, level: Literal["info", "warning", "error"], message: str, origin: str = ""
    ) -> Event:
        wall_s = self.last.snapshot.wall_s if self.last else time.time()
        self.events.append(Event(wall_s=wall_s, level=level, message=message, origin=origin))
        return self.events[-1]

    def save(self) -> State:
        """All that the next tick depends on, but for the policy's state."""
        state = {"mode": self.mode, "reason": self.reason, "number": self.number}
        state |= {"tuning": self.overrides.save(), "guard": self.guard.save(), "procedure": None}
        if procedure := self.procedure:
            state["procedure"] = vars(procedure) | {
                "policy": procedure.policy and procedure.policy.save(),
                "outcome": procedure.outcome.model_dump(),
            }
        return state

    def load(self, state: State) -> None:
        self.mode, self.reason, self.number = state["mode"], state["reason"], state["number"]
        self.overrides.load(state["tuning"])
        self.guard.load(state["guard"])
        self.procedure = None
        if kept := state["procedure"]:
            kind = Measurement if kept["name"] == "measure" else Ramp
            policy = kind.recall(kept["policy"]) if kept["policy"] else None
            self.procedure = Procedure(
                **kept | {"policy": policy, "outcome": Outcome(**kept["outcome"])}
            )
