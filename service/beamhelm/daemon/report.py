"""Counts a loop's ticks, and describes the loop to the supervisor."""

import math
from bisect import bisect_left
from collections import Counter, deque
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.commands import Command
from beamhelm.core.flat_quantities import Contents, unpack
from beamhelm.core.kind import command_table
from beamhelm.core.proposal import Estimate, Proposal
from beamhelm.core.protocols import Parts
from beamhelm.core.status import (
    TICK_BUCKETS_S,
    ConditionStatus,
    Device,
    EstimateStatus,
    Event,
    InstrumentStatus,
    Layout,
    LoopStatus,
    QuantityLayout,
    QuantityStatus,
)
from beamhelm.core.text import some
from beamhelm.core.tick import Tick
from beamhelm.engine.loop import Loop
from beamhelm.engine.moves import rms_by_plane

LONG_WAIT_S = 1.5
"""Waiting is no fault, but a long wait is shown with its reason."""


def layout_of(kind: str, parts: Parts) -> Layout:
    sensors, actuators = (
        [Device(name=d.name, plane=d.plane, unit=d.unit, scale=d.scale) for d in devices]
        for devices in (parts.wiring.sensors, parts.wiring.actuators)
    )
    quantities = {key: QuantityLayout(**asdict(spec)) for key, spec in parts.quantities.items()}
    # A kind's own command may be for only some of its loops.
    table = {
        action: one
        for action, one in command_table(kind).items()
        if one.__module__ == Command.__module__ or action in parts.handlers
    }
    return Layout(
        sensors=sensors,
        actuators=actuators,
        quantities=quantities,
        places=list(parts.places),
        instruments=dict(parts.instruments),
        commands={action: dict(one.rules) for action, one in table.items()},
        schemas={action: one.model_json_schema() for action, one in table.items()},
        settings=dict(parts.settings),
    )


class Report:
    """A `Sink` that counts ticks. Counting is cheap; `status` is for a few calls a second."""

    def __init__(self) -> None:
        self.ticks = self.trips = self.missed_deadlines = 0
        self.events: deque[Event] = deque(maxlen=30)
        self._counts: Counter[str] = Counter()
        self._buckets = [0] * (len(TICK_BUCKETS_S) + 1)
        self._sum_s = 0.0
        self._proposal = Proposal()
        self._decided_s = -math.inf
        self._estimate: tuple[Estimate, EstimateStatus] | None = None

    def publish(self, tick: Tick) -> None:
        self.ticks += 1
        self._buckets[bisect_left(TICK_BUCKETS_S, tick.timings_s["total"])] += 1
        self._sum_s += tick.timings_s["total"]
        if tick.proposal:
            self._proposal = tick.proposal
            self._counts.update(tick.proposal.counts)
        elif tick.verdict != "waiting":
            # A hold or a trip does not mend a sensor that the controller had rejected.
            self._proposal = Proposal(rejected=self._proposal.rejected)
        if tick.verdict != "waiting" or self.ticks == 1:
            self._decided_s = tick.snapshot.time_s

    def obstacle(self, loop: Loop) -> str:
        """What keeps the loop from stepping just now."""
        tick = loop.last
        if tick is None or loop.mode == "tripped":
            return ""
        waited_s = tick.snapshot.time_s - self._decided_s
        if tick.verdict == "waiting" and waited_s < max(LONG_WAIT_S, 3 * loop.config.period_s):
            return ""
        return tick.reason if tick.verdict != "tripped" else ""

    def status(self, name: str, loop: Loop, problems: list[str], **more: Any) -> LoopStatus:
        unconnected = _unconnected(loop)
        obstacle = self.obstacle(loop) or (unconnected and f"not connected: {some(unconnected)}")
        reason = loop.reason
        if obstacle and loop.mode != "tripped":
            reason += f"; {obstacle}"
        if alarm := more.get("alarm"):
            reason += f"; {alarm}"
        return LoopStatus.model_construct(
            name=name,
            kind=loop.config.kind,
            period_s=loop.config.period_s,
            mode=loop.mode,
            reason=reason,
            obstacle=self.obstacle(loop),
            actor=self._proposal.actor,
            why=self._proposal.why,
            warnings=problems,
            procedure=loop.procedure.name if loop.procedure else "",
            progress=loop.procedure.progress if loop.procedure else None,
            outcome=loop.outcome,
            model_hash=loop.parts.model_hash,
            ticks=self.ticks,
            writes=loop.writes,
            trips=self.trips,
            missed_deadlines=self.missed_deadlines,
            counts=dict(self._counts),
            tick_buckets=list(self._buckets),
            tick_sum_s=self._sum_s,
            unconnected=unconnected,
            estimate=self._estimate_status(),
            events=list(self.events),
            last_trip=loop.last_trip,
            **(self._machine(loop, loop.last) if loop.last else {}),
            **more,
        )

    def conditions(self, loop: Loop, status: LoopStatus) -> list[str]:
        """What is amiss for as long as it lasts, for the event log."""
        masked = [
            f"{name} {status.masked[name]}"
            for name, who in status.excluded.items()
            if who in ("signal", "controller")
        ]
        found = [
            *status.warnings,
            self.obstacle(loop),
            status.alarm if status.alarm_cause == "paused" else "",
            f"not connected: {some(status.unconnected)}" if status.unconnected else "",
            f"left out: {some(masked)}" if masked else "",
            status.estimate.alarm if status.estimate else "",
        ]
        return [message for message in found if message]

    def _machine(self, loop: Loop, tick: Tick) -> dict[str, Any]:
        guard, overrides, wiring, snapshot = (
            loop.guard,
            loop.overrides,
            loop.parts.wiring,
            tick.snapshot,
        )
        exclusions = loop.exclusions(self._proposal.rejected)
        stamps_s = snapshot.stamps_s[wiring.sensor_rows][guard.sensors.good]
        values = _listed(snapshot.values[wiring.condition_rows])
        conditions = zip(
            guard.conditions.conditions, values, guard.conditions.failures, strict=True
        )
        predicted = self._proposal.predicted
        return {
            "verdict": tick.verdict,
            "wall_s": snapshot.wall_s,
            "stamp_s": float(stamps_s.max()) if stamps_s.size else None,
            "timings_s": tick.timings_s,
            "conditions": [
                ConditionStatus(
                    kind="permit" if i < len(wiring.permits) else "hold",
                    pv=c.pv,
                    rule=c.rule,
                    value=value,
                    ok=not failed,
                )
                for i, (c, value, failed) in enumerate(conditions)
            ],
            "masked": {name: why for name, (_, why) in exclusions.items()},
            "excluded": {name: who for name, (who, _) in exclusions.items()},
            "settings": dict(overrides.settings),
            "rms_m": rms_by_plane(guard, guard.sensors.values, self._proposal.rejected),
            "spectrum": loop.parts.spectrum(),
            "sensors": _listed(guard.sensors.values),
            "target": overrides.target.tolist(),
            "predicted": [] if predicted is None else _listed(predicted),
            "setpoints": _listed(snapshot.values[wiring.setpoint_rows]),
            "low": guard.limits.low.tolist(),
            "high": guard.limits.high.tolist(),
        }

    def _estimate_status(self) -> EstimateStatus | None:
        """A loop that has stopped estimating keeps its last estimate, marked stale."""
        estimate = self._proposal.estimate
        if estimate and not (self._estimate and self._estimate[0] is estimate):
            self._estimate = estimate, _describe(estimate)
        if self._estimate is None:
            return None
        return self._estimate[1] if estimate else _outdated(self._estimate[1])


def _outdated(status: EstimateStatus) -> EstimateStatus:
    paused = {"age_s": None, "problem": "the loop is not measuring"}
    instruments = {name: one.model_copy(update=paused) for name, one in status.instruments.items()}
    return status.model_copy(update={"stale": True, "instruments": instruments})


def _describe(estimate: Estimate) -> EstimateStatus:
    quantities: Any = _PackedQuantities(*estimate.flat.pack())
    return EstimateStatus.model_construct(
        quantities=quantities,
        stamp_s=float(estimate.stamp_s),
        stale=bool(estimate.stale),
        alarm=estimate.alarm,
        instruments={
            name: InstrumentStatus(stamp_s=one.stamp_s, age_s=one.age_s, problem=one.problem)
            for name, one in estimate.instruments.items()
        },
    )


class _PackedQuantities(NamedTuple):
    """Crosses the pipe as one array, and arrives as `EstimateStatus.quantities`.

    As lists, its thousands of numbers would be made here, pickled one by one, and made again.
    """

    contents: Contents
    numbers: Floats

    def __reduce__(self) -> tuple[Any, ...]:
        return _quantity_statuses, tuple(self)


def _quantity_statuses(contents: Contents, numbers: Floats) -> dict[str, QuantityStatus]:
    return {key: QuantityStatus(*parts) for key, parts in unpack(contents, numbers, lists=True)}


def _listed(values: Floats) -> list[float | None]:
    listed: list[float | None] = values.tolist()
    for i in (~np.isfinite(values)).nonzero()[0].tolist():
        listed[i] = None
    return listed


def _unconnected(loop: Loop) -> list[str]:
    """Without the PVs of the table's disabled rows, such as an RF row not yet filled in."""
    wiring, excluded = loop.parts.wiring, loop.overrides.excluded
    if all(pv in loop.guard.channels for pv in wiring.channels):
        return []
    used = replace(
        wiring,
        sensors=tuple(s for s in wiring.sensors if s.enabled or s.name not in excluded),
        actuators=tuple(a for a in wiring.actuators if a.enabled or a.name not in excluded),
    )
    return [pv for pv in used.channels if pv not in loop.guard.channels]
