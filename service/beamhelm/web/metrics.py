"""Prometheus metrics, read off the loops' statuses at each scrape.

Every label takes its values from the configuration or from a fixed set, never from a device name.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal, get_args

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from beamhelm.core.commands import Console
from beamhelm.core.status import TICK_BUCKETS_S, AlarmCause, LoopStatus, Mode, is_ticking

MetricValue = float | Mapping[str, float] | None


@dataclass(frozen=True)
class LoopMetric:
    name: str
    kind: Literal["counter", "gauge", "histogram"]
    help: str
    read: Callable[[LoopStatus], MetricValue]
    """None where the metric does not apply; a mapping by the values of `label`."""
    label: str = ""
    live: bool = False
    """A measurement: it is withdrawn when the loop stops reporting, rather than left frozen."""


def _buckets(status: LoopStatus) -> dict[str, float]:
    bounds = [*map(str, TICK_BUCKETS_S), "+Inf"]
    return dict(zip(bounds, accumulate(status.tick_buckets), strict=True))


def _residual(status: LoopStatus) -> float | None:
    estimate = status.estimate
    if estimate is None or estimate.stale or "residual" not in estimate.quantities:
        return None
    value = estimate.quantities["residual"].value
    return None if isinstance(value, list) else value


def _range_used(status: LoopStatus) -> float | None:
    used = [
        abs(2 * setpoint - low - high) / (high - low)
        for setpoint, low, high in zip(status.setpoints, status.low, status.high, strict=False)
        if setpoint is not None and high > low
    ]
    return max(used, default=None)


def _failing(status: LoopStatus) -> dict[str, float]:
    kinds = [condition.kind for condition in status.conditions if not condition.ok]
    return {"permit": kinds.count("permit"), "hold": kinds.count("hold")}


def _disabled(status: LoopStatus) -> int:
    changed = {change.what for change in status.changes}
    return sum(
        who == "plane" or (who == "operator" and f"enabled {name}" not in changed)
        for name, who in status.excluded.items()
    )


# fmt: off
METRICS = (
    LoopMetric("ticks_total", "counter", "Ticks run.", lambda s: s.ticks),
    LoopMetric("writes_total", "counter", "Ticks that wrote.", lambda s: s.writes),
    LoopMetric("trips_total", "counter", "Trips.", lambda s: s.trips),
    LoopMetric("missed_deadlines_total", "counter", "Ticks skipped because one ran late.",
               lambda s: s.missed_deadlines),
    LoopMetric("policy_events_total", "counter", "Events that the controller or tracker counts.",
               lambda s: s.counts, "event"),
    LoopMetric("tick_seconds", "histogram", "From the start of the read to the end of the write.",
               _buckets, "le"),
    LoopMetric("stage_seconds", "gauge", "The time that each stage of the latest tick took.",
               lambda s: s.timings_s, "stage", live=True),
    LoopMetric("period_seconds", "gauge", "The configured period.", lambda s: s.period_s),
    LoopMetric("loop_up", "gauge", "1 while the loop's worker is ticking and reporting.",
               is_ticking),
    LoopMetric("mode", "gauge", "1 for the mode that the loop is in, 0 for the others.",
               lambda s: {mode: mode == s.mode for mode in get_args(Mode)}, "mode"),
    LoopMetric("alarm", "gauge",
               "1 while the worker hangs, after a crash with the loop closed, or in a long pause.",
               lambda s: {c: c == s.alarm_cause for c in get_args(AlarmCause) if c}, "cause"),
    LoopMetric("paused", "gauge", "1 while a closed loop is held, or its steps are refused.",
               lambda s: s.mode == "closed" and s.verdict in ("held", "refused"), live=True),
    LoopMetric("warnings", "gauge", "Standing warnings, such as travel near its bound.",
               lambda s: len(s.warnings), live=True),
    LoopMetric("failing_conditions", "gauge", "Permits that fail, and holds that are active.",
               _failing, "kind", live=True),
    LoopMetric("unconnected_pvs", "gauge", "PVs that are not connected.",
               lambda s: len(s.unconnected), live=True),
    LoopMetric("masked_devices", "gauge", "Devices left out by an operator, guard or controller.",
               lambda s: len(s.masked), live=True),
    LoopMetric("disabled_devices", "gauge",
               "Those of them that the table disables, or whose plane is switched off.",
               _disabled, live=True),
    LoopMetric("actuator_range_used_ratio", "gauge",
               "The setpoint nearest a limit: 0 in the middle of its range, 1 at the limit.",
               _range_used, live=True),
    LoopMetric("orbit_rms_meters", "gauge", "The orbit's rms distance from its target.",
               lambda s: s.rms_m, "plane", live=True),
    LoopMetric("latent_residual", "gauge", "The mismatch of measured and predicted diagnostics.",
               _residual, live=True),
    LoopMetric("estimate_stale", "gauge", "1 while nothing usable arrives to update the estimate.",
               lambda s: s.estimate.stale if s.estimate else None, live=True),
    LoopMetric("estimate_alarm", "gauge", "1 while the model cannot explain the beam.",
               lambda s: bool(s.estimate.alarm) if s.estimate else None, live=True),
)
# fmt: on


class _Loops(Collector):
    def __init__(self, console: Console) -> None:
        self._console = console

    def collect(self) -> Iterator[Metric]:
        for metric in METRICS:
            name = f"beamhelm_{metric.name}"
            family = Metric(name.removesuffix("_total"), metric.help, metric.kind)
            for status in self._console.statuses.values():
                if is_ticking(status) or not metric.live:
                    _add_samples(family, name, metric, status)
            yield family


def _add_samples(family: Metric, name: str, metric: LoopMetric, status: LoopStatus) -> None:
    labels = {"loop": status.name}
    reading = metric.read(status)
    if metric.kind == "histogram":
        family.add_sample(f"{name}_count", labels, sum(status.tick_buckets))
        family.add_sample(f"{name}_sum", labels, status.tick_sum_s)
        name += "_bucket"
    if isinstance(reading, Mapping):
        for key, value in reading.items():
            family.add_sample(name, {**labels, metric.label: key}, value)
    elif reading is not None:
        family.add_sample(name, labels, reading)


def create_registry(console: Console) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_Loops(console))
    ProcessCollector(registry=registry)
    return registry
