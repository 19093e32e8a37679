"""The one tick that the daemon, evaluation and replay all run."""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from beamhelm.core.config.loop import LoopConfig
from beamhelm.core.errors import JournalError, RefusedError
from beamhelm.core.protocols import Journal, Machine, Parts, Sink, State
from beamhelm.core.snapshot import Readings
from beamhelm.core.status import Event, Mode, Outcome
from beamhelm.core.tick import Approved, Tick
from beamhelm.engine.guard.guard import Guard
from beamhelm.engine.guard.stop import Stop
from beamhelm.engine.modes import TASKS, Task
from beamhelm.engine.overrides import Overrides
from beamhelm.engine.procedures import Procedure, ReturnRamp, SingleStep
from beamhelm.engine.well_formed import PolicyError, well_formed

TIMEOUT_TICKS = 30
"""On a slow loop, a procedure may wait this many periods even if that is beyond its timeout."""


@dataclass
class RunningProcedure:
    """A procedure that is under way, with its progress."""

    policy: Procedure
    active_s: float
    """When it last made progress, on the monotonic clock."""
    outcome: Outcome
    """What to report if it runs to its end."""
    progress: float = 0.0

    @property
    def name(self) -> str:
        return self.policy.name

    @property
    def awaits_controller(self) -> bool:
        return isinstance(self.policy, SingleStep) and not self.policy.sent

    def save(self) -> State:
        kept = {"policy": self.policy.save(), "outcome": self.outcome.model_dump()}
        return vars(self) | kept | {"name": self.name}

    @classmethod
    def recall(cls, state: State) -> "RunningProcedure":
        policy = Procedure.by_name[state["name"]].recall(state["policy"] or {})
        if "started_s" in state:
            # Recordings of version 1 give a step a policy only once it is sent, and never expire.
            if isinstance(policy, SingleStep):
                policy.sent = bool(state["policy"])
            state = state | {"active_s": float("inf")}
        return cls(policy, state["active_s"], Outcome(**state["outcome"]), state["progress"])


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
        self.overrides = Overrides(parts.wiring, parts.settings)
        self.guard = Guard(
            parts.wiring, config.guard, self.overrides, parts.response, parts.predict
        )
        self.mode: Mode = "shadow"
        self.reason = "started in shadow"
        self.number = 0
        self.writes = 0
        self.procedure: RunningProcedure | None = None
        self.outcome: Outcome | None = None
        self.completed: Procedure | None = None
        """A procedure that has reached its end, until someone takes its result."""
        self.last: Tick | None = None
        self.last_step: Tick | None = None
        """The latest tick that proposed setpoints."""
        self.last_trip: Event | None = None
        self.events: deque[Event] = deque(maxlen=100)
        """Events that the daemon has not yet collected."""

    @property
    def task(self) -> Task:
        return self.procedure.policy.task if self.procedure else TASKS[self.mode]

    def tick(self) -> Tick:
        began_s = time.perf_counter()
        self.number += 1
        before, tick = self.last, Tick(self.number, self.machine.read(), self.mode)
        self.last = tick
        tick.timings_s["read"] = time.perf_counter() - began_s
        if self.procedure:
            self._expire(self.procedure, tick.snapshot.time_s, before.reason if before else "")
        tick.procedure = self.procedure.name if self.procedure else ""
        if (channels := self.machine.describe()) is not self.guard.channels:
            tick.channels = channels
            self.guard.describe(channels)
        try:
            stop = self._act(tick, self.task)
        except (JournalError, PolicyError) as error:
            stop = Stop("tripped", str(error))
        except RefusedError as error:
            stop = Stop("refused", str(error))
        tick.timings_s["total"] = time.perf_counter() - began_s
        self._conclude(tick, stop)
        return tick

    def _expire(self, procedure: RunningProcedure, now_s: float, obstacle: str) -> None:
        """Checked before the tick acts, so that a process which was frozen moves nothing either."""
        limit_s = max(self.config.procedure_timeout_s, TIMEOUT_TICKS * self.config.period_s)
        if now_s - procedure.active_s <= limit_s:
            return
        if procedure.awaits_controller:
            message = f"no step was made: {obstacle or 'nothing to correct'}"
        else:
            message = f"{procedure.name} was dropped after waiting {limit_s:g} s"
            message += f": {obstacle}" if obstacle else ""
        self.end(Outcome(ok=False, message=message))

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
            self.guard.sent(tick.snapshot, approved, task)
        return None

    def _decide(self, tick: Tick, readings: Readings, task: Task) -> Approved | Stop:
        running = self.procedure
        policy = running.policy if running and not running.awaits_controller else self.parts.policy
        began_s = time.perf_counter()
        proposal = tick.proposal = well_formed(policy.propose, readings)
        tick.timings_s["propose"] = time.perf_counter() - began_s
        if proposal.setpoints is not None:
            self.last_step = tick
        return self.guard.approve(readings, proposal, task)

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

    def _advance(self, procedure: RunningProcedure, tick: Tick) -> None:
        policy = procedure.policy
        if isinstance(policy, SingleStep) and not policy.sent:
            if tick.sent:
                policy.sent, procedure.active_s = True, tick.snapshot.time_s
            return
        if tick.proposal and tick.proposal.progress is not None:
            procedure.progress, procedure.active_s = tick.proposal.progress, tick.snapshot.time_s
        if procedure.progress < 1:
            return
        self.completed = self.completed or policy
        if (way_back := policy.way_back) is not None:
            self.begin(ReturnRamp(way_back), procedure.outcome)
        elif isinstance(policy, SingleStep) and (doubt := self.guard.response_check.doubt):
            self.end(Outcome(ok=False, message=f"the step is made, but {doubt}"))
        else:
            self.end(procedure.outcome)

    def begin(self, policy: Procedure, outcome: Outcome) -> None:
        now_s = self.last.snapshot.time_s if self.last else 0.0
        self.procedure, self.outcome = RunningProcedure(policy, now_s, outcome), None

    def end(self, outcome: Outcome) -> None:
        self.procedure, self.outcome, self.last_step = None, outcome, None
        self.guard.settling.resumed = True
        self.note("info" if outcome.ok else "warning", outcome.message)

    def trip(self, reason: str) -> None:
        self.outcome = None
        if self.procedure:
            self.end(Outcome(ok=False, message=f"{self.procedure.name} tripped: {reason}"))
        self.mode, self.reason = "tripped", reason
        self.last_trip = self.note("error", f"tripped: {reason}")

    @property
    def wall_s(self) -> float:
        return self.last.snapshot.wall_s if self.last else time.time()

    def note(
        self,
        level: Literal["info", "warning", "error"],
        message: str,
        origin: str = "",
        by: str = "",
    ) -> Event:
        event = Event(wall_s=self.wall_s, level=level, message=message, origin=origin, by=by)
        self.events.append(event)
        return event

    def save(self) -> State:
        """All that the next tick depends on, but for the policy's state."""
        return {
            "mode": self.mode,
            "reason": self.reason,
            "number": self.number,
            "tuning": self.overrides.save(),
            "guard": self.guard.save(),
            "procedure": self.procedure and self.procedure.save(),
        }

    def load(self, state: State) -> None:
        self.mode, self.reason, self.number = state["mode"], state["reason"], state["number"]
        self.overrides.load(state["tuning"])
        self.guard.load(state["guard"])
        self.procedure = state["procedure"] and RunningProcedure.recall(state["procedure"])
