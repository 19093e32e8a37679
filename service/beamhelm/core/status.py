"""What a running loop shows of itself, to HTTP, metrics, PVs and Python alike.

Numbers are SI, and None where there is no value. Counters are totals, so that a dropped update
loses nothing.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal, Protocol, get_args

from pydantic import BaseModel

from beamhelm.core.setting import Setting

Mode = Literal["off", "shadow", "closed", "tripped"]
Verdict = Literal["idle", "waiting", "held", "refused", "approved", "tripped"]

Exclusion = Literal["operator", "plane", "signal", "controller"]
"""Why a device is not in use: it is masked, here or in the table; its plane is switched off; the
guard cannot use its PV; or the controller rejects its reading."""

AlarmCause = Literal["", "hung", "crashed", "paused"]
"""Feedback has ended without a trip: the worker hangs, the service died with the loop closed, or
the loop has been paused for too long."""

TICK_BUCKETS_S = (0.0005, 0.001, 0.002, 0.003, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 5.0)


class Rule(BaseModel):
    """A row of the table of commands. The engine, HTTP, PVs and the dashboard all follow it."""

    title: str
    """The label of its button. The dashboard does not offer a request that has none."""
    effect: Literal["reads", "changes", "writes", "stops"]
    """One that `writes` starts moving hardware, and takes the one-writer claim. One that `stops`
    is never dropped or turned away. One that only `reads` is not recorded."""
    modes: tuple[Mode, ...] = get_args(Mode)
    """The modes in which the request is accepted."""
    during_procedure: bool = False
    button_in: tuple[Mode, ...] = ()
    """The modes in which it is one of the dashboard's main buttons."""
    ignores: tuple[str, ...] = ()
    """The command's fields that this request does not use. The dashboard's form leaves them out."""

    @property
    def expires_s(self) -> float:
        """How long after it was sent it may still be carried out."""
        return math.inf if self.effect == "stops" else 10.0


class Event(BaseModel):
    """A command, a trip or a change of condition."""

    wall_s: float
    level: Literal["info", "warning", "error"]
    message: str
    origin: str = ""
    """Where a command came from."""
    by: str = ""
    """The operator who gave it."""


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
    instruments: dict[str, str] = {}
    """Each diagnostic's place."""
    commands: dict[str, dict[str, Rule]] = {}
    """The loop's table of commands, by action and then by request."""
    schemas: dict[str, dict[str, Any]] = {}
    """The JSON schema of each action's body."""
    settings: dict[str, Setting] = {}


class ConditionStatus(BaseModel):
    kind: Literal["permit", "hold"]
    pv: str
    rule: str
    value: float | None
    ok: bool


@dataclass
class QuantityStatus:
    # Not a model: each status has hundreds, and a model is slow to make and to pickle.
    value: float | list[float]
    low: float | list[float] | None
    high: float | list[float] | None
    label: str


class InstrumentStatus(BaseModel):
    """An instrument's last good reading: its direct measurement, and a camera's picture."""

    stamp_s: float | None
    age_s: float | None
    problem: str
    """Why it is not current; empty if it is."""


class EstimateStatus(BaseModel):
    quantities: dict[str, QuantityStatus]
    stamp_s: float
    stale: bool
    alarm: str
    instruments: dict[str, InstrumentStatus] = {}
    """A quantity `NAME:measured:...` is as valid as its instrument, whatever `stale` and `alarm`
    say of the model."""


class PlaneModes(BaseModel):
    """One plane's modes of the weighted response matrix, the strongest first."""

    singular_values: list[float]
    """Each is a fraction of the loop's largest singular value."""
    gains: list[float]
    """The share of each mode's error that a step now corrects; zero below the cut."""
    cut: float


class Change(BaseModel):
    """A setting that differs from the configuration, and its history."""

    what: str
    value: str
    configured: str
    wall_s: float
    origin: str
    why: str
    by: str = ""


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
    obstacle: str = ""
    """What keeps the loop from writing. A closed loop that has an obstacle is paused."""
    alive: bool = True
    """False once the worker has died or stopped reporting."""
    alarm: str = ""
    """Why the loop needs a person although it has not tripped."""
    alarm_cause: AlarmCause = ""
    preset: str = ""
    """The preset that was loaded, as `NAME@REVISION`. Later changes may have been made on top."""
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
    excluded: dict[str, Exclusion] = {}
    """The same devices, with who or what has left each out."""
    settings: dict[str, float | str] = {}
    """The values in force."""
    rms_m: dict[str, float] = {}
    """The orbit's distance from its target, by plane."""
    sensors: list[float | None] = []
    target: list[float] = []
    predicted: list[float | None] = []
    setpoints: list[float | None] = []
    low: list[float] = []
    high: list[float] = []
    spectrum: dict[str, PlaneModes] = {}
    """By plane; empty until a controller with a matrix has proposed a step."""
    estimate: EstimateStatus | None = None
    candidate: Comparison | None = None

    events: list[Event] = []
    """The most recent, oldest first."""
    changes: list[Change] = []
    last_trip: Event | None = None


def is_ticking(status: LoopStatus) -> bool:
    """HTTP, metrics and PVs must agree on this."""
    return status.alive and status.wall_s > 0


class Observer(Protocol):
    """Is told, in the supervisor, of every event and status. It must not block or raise."""

    def on_event(self, loop: str, event: Event) -> None:
        """Each event once, the supervisor's own included."""

    def on_status(self, status: LoopStatus) -> None: ...

    def warning(self, loop: str) -> str:
        """What keeps it from doing its work, for the loop's status; empty if nothing does."""
