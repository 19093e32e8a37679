"""What a running loop shows of itself, to HTTP, metrics, PVs and Python alike.

Numbers are SI, and None where there is no value. Counters are totals, so that a dropped update
loses nothing.
"""

from typing import Literal

from pydantic import BaseModel

Mode = Literal["off", "shadow", "closed", "tripped"]
Verdict = Literal["idle", "waiting", "held", "refused", "approved", "tripped"]

TICK_BUCKETS_S = (0.0005, 0.001, 0.002, 0.003, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 5.0)


class Event(BaseModel):
    """A command, a trip or a change of condition."""

    wall_s: float
    level: Literal["info", "warning", "error"]
    message: str
    origin: str = ""


class Outcome(BaseModel):
    ok: bool
    message: str
    path: str = ""
    """Where a measured matrix was written, on the service's host."""


class Device(BaseModel):
    name: str
    plane: str
    unit: str
    """The unit that operators know it in."""
    scale: float
    """SI units in one `unit`."""


class QuantityLayout(BaseModel):
    unit: str
    length: int
    description: str


class Layout(BaseModel):
    """What stays the same from tick to tick. Lists in `LoopStatus` follow its order."""

    sensors: list[Device] = []
    actuators: list[Device] = []
    quantities: dict[str, QuantityLayout] = {}
    places: list[str] = []


class ConditionStatus(BaseModel):
    kind: Literal["permit", "hold"]
    pv: str
    rule: str
    value: float | None
    ok: bool


class QuantityStatus(BaseModel):
    value: float | list[float]
    low: float | list[float] | None
    high: float | list[float] | None
    label: str


class EstimateStatus(BaseModel):
    quantities: dict[str, QuantityStatus]
    stamp_s: float
    stale: bool
    alarm: str


class Change(BaseModel):
    """A setting that differs from the configuration, and its history."""

    what: str
    value: str
    configured: str
    wall_s: float
    origin: str
    why: str


class Comparison(BaseModel):
    """A candidate controller that runs in shadow beside the active one."""

    controller: str
    ticks: int
    step_difference: float | None
    """Rms over the actuators, between the two latest proposals."""
    predicted_rms_m: float | None
    active_predicted_rms_m: float | None


class LoopStatus(BaseModel):
    name: str
    kind: str
    period_s: float
    mode: Mode = "shadow"
    reason: str = "starting"
    """Why the loop is in this mode, and what keeps it from writing if anything does."""
    alive: bool = True
    """False once the worker has died or stopped reporting."""
    verdict: Verdict = "idle"
    actor: str = ""
    why: str = ""
    warnings: list[str] = []
    procedure: str = ""
    progress: float | None = None
    outcome: Outcome | None = None
    """How the last procedure ended."""
    model_hash: str = ""
    wall_s: float = 0.0
    """When the latest tick began; zero before the first."""
    stamp_s: float | None = None
    """The newest sensor's IOC timestamp."""

    ticks: int = 0
    writes: int = 0
    trips: int = 0
    missed_deadlines: int = 0
    counts: dict[str, int] = {}
    tick_buckets: list[int] = [0] * (len(TICK_BUCKETS_S) + 1)
    """Ticks in each of `TICK_BUCKETS_S` (not cumulative), and beyond the last."""
    tick_sum_s: float = 0.0
    timings_s: dict[str, float] = {}

    conditions: list[ConditionStatus] = []
    unconnected: list[str] = []
    masked: dict[str, str] = {}
    """Sensor, actuator or camera name to the reason; an operator's mask reads `masked`."""
    rms_m: dict[str, float] = {}
    """The orbit's distance from its target, by plane."""
    sensors: list[float | None] = []
    target: list[float] = []
    predicted: list[float | None] = []
    setpoints: list[float | None] = []
    low: list[float] = []
    high: list[float] = []
    estimate: EstimateStatus | None = None
    candidate: Comparison | None = None

    events: list[Event] = []
    """The most recent, oldest first."""
    changes: list[Change] = []
    last_trip: Event | None = None
