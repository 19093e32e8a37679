"""The service's own PVs. The server, archiver list, screens and manual all read this."""

from collections.abc import Iterator
from functools import partial
from typing import get_args

from beamhelm.core.commands import Command, Reset, SetMode
from beamhelm.core.kind import loop_kind
from beamhelm.core.proposal import Label, instrument_of
from beamhelm.core.pv import Pv, Sample, Severity
from beamhelm.core.status import Layout, LoopStatus, Mode, QuantityLayout, Verdict
from beamhelm.epics.controls import control_pvs

HEARTBEAT = "Heartbeat"
REPLY = "Reply-Sts"
SI_DECIMALS = {"m": 9, "m rad": 9, "C": 14, "eV": 0, "A": 0}
"""Enough to show a bunch's quantities in each unit."""


def _alarm(raised: object, severity: Severity = Severity.MINOR) -> Severity:
    return severity if raised else Severity.NONE


def _of_mode(value: str, status: LoopStatus) -> Sample:
    if status.mode == "tripped" or status.alarm_cause in ("hung", "crashed"):
        return Sample(value, Severity.MAJOR)
    return Sample(value, _alarm(status.alarm))


def _count(devices: int) -> Sample:
    return Sample(devices, _alarm(devices))


def _permitted(status: LoopStatus) -> Sample:
    failing = {condition.kind for condition in status.conditions if not condition.ok}
    if "permit" in failing:
        return Sample("no permit", Severity.MAJOR)
    return Sample("held", Severity.MINOR) if failing else Sample("ok")


def _tick_time(status: LoopStatus) -> Sample | None:
    total_s = status.timings_s.get("total")
    if total_s is None:
        return None
    return Sample(1e3 * total_s, _alarm(total_s > status.period_s), status.wall_s)


def _trust(status: LoopStatus) -> Sample | None:
    if status.estimate is None:
        return None
    if status.estimate.alarm:
        return Sample("alarm", Severity.MAJOR)
    return Sample("stale", Severity.MINOR) if status.estimate.stale else Sample("ok")


def _distrust(status: LoopStatus) -> Sample | None:
    if status.estimate is None:
        return None
    return Sample(status.estimate.alarm, _alarm(status.estimate.alarm, Severity.MAJOR))


def _quantity(key: str, field: str, status: LoopStatus) -> Sample | None:
    estimate = status.estimate
    if estimate is None or (value := getattr(estimate.quantities.get(key), field, None)) is None:
        return None
    # An estimate that must not be trusted must not steer another loop either.
    doubt, stamp_s = estimate.stale or estimate.alarm, estimate.stamp_s
    if instrument := estimate.instruments.get(instrument_of(key)):
        doubt, stamp_s = instrument.problem, instrument.stamp_s or 0.0
    if estimate.quantities[key].label == "withheld":
        doubt = "withheld"
    return Sample(value, _alarm(doubt, Severity.INVALID), None if field == "label" else stamp_s)


def _mode_command(state: str, _: LoopStatus) -> Command:
    return SetMode.model_validate({"mode": state})


# fmt: off
_EVERY_LOOP = (
    Pv("Mode-Sts", "enum",
       "The mode. MAJOR when tripped, hung, or after a crash while closed; MINOR in a long pause.",
       lambda s: _of_mode(s.mode, s), states=get_args(Mode), live=False),
    Pv("Reason-Sts", "text", "Why the loop is in this mode, and what keeps it from writing.",
       lambda s: _of_mode(s.reason, s), live=False),
    Pv("Mode-Sel", "enum", "Put a mode here. `closed` needs `arm_from_pvs`.",
       lambda s: Sample("shadow" if s.mode == "tripped" else s.mode),
       states=("off", "shadow", "closed"), command=_mode_command, live=False),
    Pv("Reset-Cmd", "enum", "Put 1 to clear a trip. Needs `arm_from_pvs`.",
       lambda _: Sample("idle"), states=("idle", "reset"),
       command=lambda state, _: Reset() if state == "reset" else None, live=False),
    Pv(REPLY, "text", "The answer to the latest put. MINOR after a refusal."),
    Pv("Verdict-Sts", "enum", "What became of the latest tick.", lambda s: Sample(s.verdict),
       states=get_args(Verdict)),
    Pv("Permits-Sts", "enum", "The permits and holds. MAJOR without a permit, MINOR when held.",
       _permitted, states=("ok", "held", "no permit")),
    Pv("Warning-Sts", "text", "Standing warnings. MINOR if there are any.",
       lambda s: Sample("; ".join(s.warnings), _alarm(s.warnings))),
    Pv("Actor-Sts", "text", "The controller or tracker that acted.", lambda s: Sample(s.actor)),
    Pv("Masked-Mon", "double", "Devices left out. MINOR if there are any.",
       lambda s: _count(len(s.masked))),
    Pv("Unconnected-Mon", "double", "PVs not connected. MINOR if there are any.",
       lambda s: _count(len(s.unconnected))),
    Pv("Ticks-Mon", "double", "Ticks run.", lambda s: Sample(s.ticks)),
    Pv("Writes-Mon", "double", "Ticks that wrote.", lambda s: Sample(s.writes)),
    Pv("Trips-Mon", "double", "Trips.", lambda s: Sample(s.trips)),
    Pv("Missed-Mon", "double", "Deadlines missed.", lambda s: Sample(s.missed_deadlines)),
    Pv("TickTime-Mon", "double", "The latest tick's duration. MINOR beyond the period.",
       _tick_time, unit="ms", precision=2),
)

_ESTIMATE = (
    Pv("Estimate-Sts", "enum", "Whether to trust the estimate. MINOR when stale, MAJOR on alarm.",
       _trust, states=("ok", "stale", "alarm")),
    Pv("Alarm-Sts", "text", "Why the estimate must not be trusted.", _distrust),
)
# fmt: on


def _quantity_pvs(key: str, layout: QuantityLayout) -> Iterator[Pv]:
    for ending, field, description in (
        ("", "value", layout.description),
        (":Low", "low", "The lower end of its 90% interval. INVALID if it has none."),
        (":High", "high", "The upper end."),
    ):
        read = partial(_quantity, key, field)
        yield Pv(
            key + ending,
            "double",
            description,
            read,
            layout.unit,
            SI_DECIMALS.get(layout.unit, 4),
            layout.length,
            quantity=key,
        )
    read = partial(_quantity, key, "label")
    yield Pv(f"{key}:Label", "enum", "How it is known.", read, states=get_args(Label), quantity=key)


def loop_pvs(kind: str, layout: Layout) -> list[Pv]:
    pvs = [*_EVERY_LOOP, *(loop_kind(kind).pvs(layout) if kind else ()), *control_pvs(layout)]
    if layout.quantities:
        pvs += _ESTIMATE
    for key, quantity in layout.quantities.items():
        pvs += _quantity_pvs(key, quantity)
    return pvs


def pv_name(prefix: str, loop: str, suffix: str) -> str:
    return f"{prefix}{loop}:{suffix}"
