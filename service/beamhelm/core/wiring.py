"""What a loop reads and writes. Numbers are SI; `scale` converts at the PV boundary.

A PV is written `NAME`, `pva://NAME` for pvAccess, or `NAME[3]` for one element of a waveform.
"""

import re
from collections.abc import Mapping, Sized
from dataclasses import dataclass, field, replace
from functools import cached_property

from beamhelm.core.arrays import Floats
from beamhelm.core.config.guard import Condition

ROW_GROUPS = ("setpoints", "conditions", "readbacks", "sensors", "helpers")
"""The order of a snapshot's numbers, in a recording too. Setpoints and conditions come first, so
that a slow IOC answers them before the read's deadline."""


def group_rows(groups: Mapping[str, Sized]) -> dict[str, slice]:
    """Where each of these groups lies in a snapshot."""
    rows, start = {}, 0
    for name in ROW_GROUPS:
        rows[name] = slice(start, start := start + len(groups.get(name, ())))
    return {name: rows[name] for name in groups}


def split_element(pv: str) -> tuple[str, int | None]:
    """`NAME[3]` as its channel and zero-based index; a scalar has no index."""
    match = pv.endswith("]") and re.fullmatch(r"(.+)\[(\d{1,9})\]", pv)
    return (match[1], int(match[2])) if match else (pv, None)


@dataclass(frozen=True)
class Signal:
    """One number that a loop reads."""

    name: str
    pv: str
    unit: str = ""
    """The PV's own unit; empty if it is not to be checked."""
    scale: float = 1.0
    """SI units in one of the PV's units."""
    plane: str = ""
    element: str = field(default="", kw_only=True)
    """Its name in the lattice, by which another code's response matrix may know it."""

    @property
    def channel(self) -> str:
        return split_element(self.pv)[0]

    @property
    def label(self) -> str:
        """For messages: an operator knows the name, an engineer the PV."""
        return self.pv if self.name == self.pv else f"{self.name} ({self.pv})"

    def show(self, value_si: float) -> str:
        return f"{value_si / self.scale:.6g} {self.unit}".rstrip()


@dataclass(frozen=True)
class Sensor(Signal):
    """A measurement that the policy is given: a BPM, a cost, a camera's size."""

    live: bool = True
    """False for a setting, such as a calibration, whose timestamp need not advance."""
    max_age_s: float | None = None
    """Overrides the guard's `max_age_s`."""
    golden: float | None = None
    weight: float = 1.0
    resolution: float | None = None
    """The smallest change worth judging. Sensors in different units are compared in multiples of
    it. Unset, it follows from the response matrix."""
    optional: bool = False
    """The PV may not exist, and its absence is no fault."""
    enabled: bool = True
    switches: tuple[Condition, ...] = ()
    """Its enable and status PVs. It is masked while one fails or cannot be read."""
    heartbeat_pv: str = ""
    """For a sensor that posts only on change: this updates whenever its value is current."""


@dataclass(frozen=True, kw_only=True)
class Actuator(Signal):
    """A setpoint that a loop moves: a corrector, the RF frequency, a phase."""

    low: float
    high: float
    max_step: float
    readback_pv: str = ""
    tolerance: float | None = None
    """How far a settled readback may stand from its setpoint; overrides the guard's default."""
    enabled: bool = True
    switches: tuple[Condition, ...] = ()
    """Its enable and status PVs. It is masked while one fails or cannot be read."""
    offset_pv: str = ""
    """What a feed-forward adds to the setpoint, and so to the readback, in the same unit."""


@dataclass(frozen=True, eq=False)
class FastFeedback:
    """Another feedback on the same sensors, whose correctors the loop reads and never writes."""

    correctors: tuple[Actuator, ...]
    response: Floats
    running: Condition

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, FastFeedback)
            and (self.correctors, self.running) == (other.correctors, other.running)
            and self.response.tobytes() == other.response.tobytes()
        )

    def __hash__(self) -> int:
        return hash((self.correctors, self.running))


@dataclass(frozen=True)
class Upstream:
    """The loop of this service whose estimates are the sensors. They pass through no PV."""

    loop: str
    model_hash: str
    latent_size: int

    @property
    def signals(self) -> tuple[Signal, ...]:
        """What a snapshot holds of its latest bulletin, besides the sensors."""
        names = ("state", "taken_s", *(f"latent{axis}" for axis in range(self.latent_size)))
        return tuple(Signal(f"{self.loop} {name}", f"{self.loop} {name}") for name in names)


@dataclass(frozen=True)
class Terms:
    """What messages call a loop's devices and readings."""

    sensor: str = "sensor"
    actuator: str = "actuator"
    readings: str = "the readings"
    target: str = "target"
    readings_key: str = "readings"
    """The key of the expected readings in a preview's `data`."""
    rms_unit: str = ""
    """If set, the sensors are all alike, and are summed up as each plane's rms in this unit."""
    rms_scale: float = 1.0
    """SI units in one `rms_unit`."""


@dataclass(frozen=True)
class Wiring:
    """Every PV of one loop. A snapshot holds its numbers in the order of `signals`."""

    sensors: tuple[Sensor, ...] = ()
    actuators: tuple[Actuator, ...] = ()
    permits: tuple[Condition, ...] = ()
    holds: tuple[Condition, ...] = ()
    waveforms: Mapping[str, str] = field(default_factory=dict)
    """Name to PV, for arrays that are read whole: camera frames and spectra."""
    cameras: Mapping[str, bool] = field(default_factory=dict)
    """The waveforms that are fetched only when new. True takes every frame, not only the newest."""
    parked: bool = False
    """Only procedures move the actuators. At other times they are the operators' to move."""
    pauses_when_blind: bool = False
    """Too few sensors pause the loop, and trip it only after `max_alarm_s`."""
    outputs: Mapping[str, str] = field(default_factory=dict)
    """Quantity of the estimate to the machine's PV that takes it in `closed` mode."""
    terms: Terms = Terms()
    fast: FastFeedback | None = None
    upstream: Upstream | None = None

    @property
    def direct(self) -> "Wiring":
        """Without what comes from another loop."""
        return replace(self, sensors=(), upstream=None) if self.upstream else self

    @cached_property
    def groups(self) -> Mapping[str, tuple[Signal, ...]]:
        """By the names in `ROW_GROUPS`. Helpers are switches, heartbeats, offsets, fast kicks."""
        actuators = self.actuators
        devices: tuple[Sensor | Actuator, ...] = (*actuators, *self.sensors)
        helpers = {c.pv: Signal(f"{d.name} switch", c.pv) for d in devices for c in d.switches}
        helpers |= {pv: Signal("heartbeat", pv) for s in self.sensors if (pv := s.heartbeat_pv)}
        helpers |= {
            pv: Signal(f"{a.name} offset", pv, a.unit, a.scale)
            for a in actuators
            if (pv := a.offset_pv)
        }
        if fast := self.fast:
            helpers[fast.running.pv] = Signal("fast feedback", fast.running.pv)
            helpers |= {one.pv: one for one in fast.correctors}
        return {
            "setpoints": actuators,
            "conditions": tuple(Signal(c.pv, c.pv) for c in (*self.permits, *self.holds)),
            # A supply without a readback stands in with its setpoint, to keep the arrays aligned.
            "readbacks": tuple(
                Signal(a.name, a.readback_pv or a.pv, a.unit, a.scale) for a in actuators
            ),
            "sensors": self.sensors,
            "helpers": (*helpers.values(), *(self.upstream.signals if self.upstream else ())),
        }

    @cached_property
    def signals(self) -> tuple[Signal, ...]:
        return tuple(signal for name in ROW_GROUPS for signal in self.groups[name])

    @cached_property
    def channels(self) -> tuple[str, ...]:
        """Every PV that must connect, once each."""
        needed = (s for s in self.direct.signals if not (isinstance(s, Sensor) and s.optional))
        read = [*(signal.channel for signal in needed), *self.waveforms.values()]
        return tuple(dict.fromkeys([*read, *self.outputs.values()]))

    @cached_property
    def rows(self) -> Mapping[str, slice]:
        return group_rows(self.groups)

    @cached_property
    def setpoint_rows(self) -> slice:
        return self.rows["setpoints"]

    @cached_property
    def condition_rows(self) -> slice:
        """The permits, then the holds."""
        return self.rows["conditions"]

    @cached_property
    def readback_rows(self) -> slice:
        return self.rows["readbacks"]

    @cached_property
    def sensor_rows(self) -> slice:
        return self.rows["sensors"]

    def helper_row(self, pv: str) -> int:
        return self._helper_rows[pv]

    @cached_property
    def _helper_rows(self) -> dict[str, int]:
        first = self.rows["helpers"].start
        return {signal.pv: row for row, signal in enumerate(self.groups["helpers"], first)}
