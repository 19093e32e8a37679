"""The simulator's PVs. Posting one only stores a number: caproto works when a client asks."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import caproto
import numpy as np
from caproto import AccessRights, AlarmSeverity, AlarmStatus, CAStatus, SubscriptionType
from numpy.typing import NDArray

from beamhelm.core.errors import BeamhelmError
from beamhelm.core.wiring import split_element

MAX_ELEMENTS = 1_000_000
UNIT_BYTES = 7


class SimulatedPv(caproto.ChannelData):  # type: ignore[misc]
    """A number or an array of them, with an alarm of its own."""

    def __init__(self, values: NDArray[Any], *, writable: bool = False, **metadata: Any) -> None:
        # A monitor that falls behind loses old values, and does not queue them.
        super().__init__(value=values, max_subscription_backlog=2, **metadata)
        self.values, self.writable = values, writable
        self.stamp_s = time.time()
        self.invalid = False
        self.monitored_s: float | None = None
        """The timestamp of the value that monitors last got; None until one subscribes."""

    @property
    def max_length(self) -> int:
        return self.values.size

    def post(self, values: NDArray[Any], stamp_s: float) -> None:
        self.values, self.stamp_s = values, stamp_s

    def check_access(self, hostname: str, username: str) -> Any:
        return AccessRights.READ | AccessRights.WRITE if self.writable else AccessRights.READ

    def put(self, given: Sequence[float]) -> bool:
        """A client's put. Like an IOC, and unlike caproto, this clamps it to the drive limits."""
        if not (0 < len(given) <= self.values.size and all(map(math.isfinite, given))):
            return False
        low, high = self._data.get("lower_ctrl_limit", 0), self._data.get("upper_ctrl_limit", 0)
        self.values[: len(given)] = [min(max(x, low), high) for x in given] if low < high else given
        self.stamp_s = time.time()
        return True

    async def write(self, value: Any, **_: Any) -> Any:
        taken = self.put(np.atleast_1d(value).tolist())
        return CAStatus.ECA_NORMAL if taken else CAStatus.ECA_PUTFAIL

    async def subscribe(self, *args: Any) -> None:
        self.monitored_s = self.monitored_s or self.stamp_s
        self._content.clear()
        await super().subscribe(*args)

    async def update_monitors(self) -> None:
        self.monitored_s = self.stamp_s
        await self.publish(SubscriptionType.DBE_VALUE | SubscriptionType.DBE_LOG)

    async def _read(self, data_type: Any) -> Any:
        self._data["value"] = self.values
        self._data["timestamp"] = caproto.TimeStamp.from_unix_timestamp(self.stamp_s)
        status, severity = self.alarm_now
        if severity != self.alarm.severity:
            await self.alarm.write(status=status, severity=severity, publish=False)
        return await super()._read(data_type)

    @property
    def alarm_now(self) -> tuple[int, int]:
        return (AlarmStatus.READ, AlarmSeverity.INVALID_ALARM) if self.invalid else (0, 0)


class Analog(SimulatedPv, caproto.ChannelDouble):  # type: ignore[misc]
    pass


class Integer(SimulatedPv, caproto.ChannelInteger):  # type: ignore[misc]
    pass


class States(SimulatedPv, caproto.ChannelEnum):  # type: ignore[misc]
    pass


class Image(SimulatedPv, caproto.ChannelShort):  # type: ignore[misc]
    """Unsigned counts in a signed waveform, as areaDetector serves them."""


@dataclass(frozen=True, slots=True)
class Cell:
    """One number of a record, in SI."""

    record: SimulatedPv
    index: int = 0
    scale: float = 1.0

    @property
    def value(self) -> float:
        return float(self.record.values[self.index]) * self.scale

    def post(self, value: float, stamp_s: float) -> None:
        record = self.record
        record.values[self.index] = value / self.scale
        record.stamp_s, record.invalid = stamp_s, False

    def fail(self, stamp_s: float) -> None:
        """An element has no alarm of its own, so it reads NaN."""
        alone = self.record.values.size == 1
        self.post(0.0 if alone else math.nan, stamp_s)
        self.record.invalid = alone


class Database(dict[str, Any]):
    """PVs by name. A name that the configuration gives twice is one PV."""

    def add(self, name: str, channel: Any) -> Any:
        if name.startswith("pva://"):
            raise BeamhelmError(f"{name}: the simulator serves Channel Access only")
        return self.setdefault(name.removeprefix("ca://"), channel)

    def cell(
        self,
        pv: str,
        unit: str = "",
        scale: float = 1.0,
        *,
        writable: bool = False,
        limits: tuple[float, float] = (0.0, 0.0),
    ) -> Cell:
        """`NAME` or `NAME[3]`. A waveform has no drive limits, so only a scalar takes `limits`."""
        name, index = split_element(pv)
        if (index or 0) >= MAX_ELEMENTS:
            raise BeamhelmError(f"{pv}: a waveform may have at most {MAX_ELEMENTS} elements")
        low, high = sorted(limit / scale for limit in limits) if index is None else (0.0, 0.0)
        spelled = unit.replace("\N{MICRO SIGN}", "u").replace("\N{GREEK SMALL LETTER MU}", "u")
        record = Analog(
            np.zeros(1),
            writable=writable,
            units=spelled.encode("ascii", "replace")[:UNIT_BYTES].decode(),
            precision=6,
            lower_ctrl_limit=low,
            upper_ctrl_limit=high,
            lower_disp_limit=low,
            upper_disp_limit=high,
        )
        record = self.add(name, record)
        if index is not None and index >= record.values.size:
            record.values = np.pad(record.values, (0, index + 1 - record.values.size))
        return Cell(record, index or 0, scale)
