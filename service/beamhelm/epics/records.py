"""One of the service's PVs as a caproto channel: what it posts, and what a put to it holds."""

import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import caproto
from caproto import AccessRights, AlarmStatus, CAStatus, ChannelType

from beamhelm.core.errors import RefusedError
from beamhelm.core.pv import Pv, Sample, Severity
from beamhelm.core.text import one_line
from beamhelm.epics.text import decode

TEXT_BYTES = 512
UNIT_CHARACTERS = 7

OnPut = Callable[[Pv, list[Any], str], Awaitable[bool]]
"""Takes the PV, the put's elements and its origin. False refuses the put."""


class _Access:
    """A put is a request to the loop. The value follows the loop, never the put."""

    pv: Pv
    on_put: OnPut | None = None
    catch_up: Callable[[], Awaitable[None]]
    monitored = False

    async def read(self, *args: Any) -> Any:
        await self.catch_up()
        return await super().read(*args)  # type: ignore[misc]

    async def subscribe(self, *args: Any) -> None:
        self.monitored = True
        await self.catch_up()
        await super().subscribe(*args)  # type: ignore[misc]

    def check_access(self, hostname: str, username: str) -> Any:
        return AccessRights.READ | AccessRights.WRITE if self.on_put else AccessRights.READ

    async def auth_write(
        self, hostname: str, user: str | None, data: Any, data_type: Any, _: Any, **more: Any
    ) -> Any:
        # The types above DOUBLE acknowledge an alarm, and carry no value.
        if self.on_put is None or data_type > ChannelType.DOUBLE:
            return CAStatus.ECA_NOWTACCESS
        # A client whose user has no passwd entry sends an empty name, or none.
        name = one_line(user or "")[:40]
        origin = f"pv {more['user_address'][0]}" + (f" ({name})" if name else "")
        done = await self.on_put(self.pv, list(data), origin)
        return CAStatus.ECA_NORMAL if done else CAStatus.ECA_PUTFAIL


class _Double(_Access, caproto.ChannelDouble):  # type: ignore[misc]
    pass


class _Enum(_Access, caproto.ChannelEnum):  # type: ignore[misc]
    pass


class _Text(_Access, caproto.ChannelChar):  # type: ignore[misc]
    pass


class ServedPv:
    """Has an alarm of its own, and posts only what has changed.

    A latent loop changes hundreds of PVs on every pulse, and caproto is slow to take a value. So a
    PV that no client has monitored takes its value when it is read.
    """

    def __init__(self, pv: Pv, on_put: OnPut | None = None) -> None:
        self.pv, self.channel = pv, _channel(pv)
        self.channel.pv, self.channel.on_put, self.channel.catch_up = pv, on_put, self._write
        self.posted: Sample | None = None
        self._unwritten_s: float | None = None
        """When the sample that the channel still lacks was posted."""

    async def post(self, sample: Sample | None) -> None:
        if sample is None:
            kept = self.posted or Sample(self.channel.value)
            sample = kept._replace(severity=Severity.INVALID)
        if sample != self.posted:
            self.posted, self._unwritten_s = sample, time.time()
            if self.channel.monitored:
                await self._write()

    async def _write(self) -> None:
        sample, posted_s, self._unwritten_s = self.posted, self._unwritten_s, None
        if sample is None or posted_s is None:
            return
        value = sample.value
        if isinstance(value, str) and self.pv.type == "text":
            value = _ascii(value)[: TEXT_BYTES - 1] + "\0"
        elif isinstance(value, list):
            value = value[: self.pv.length]
        if sample.severity != self.channel.alarm.severity:
            cause = AlarmStatus.SOFT if sample.severity else AlarmStatus.NO_ALARM
            await self.channel.alarm.write(status=cause, severity=sample.severity, publish=False)
        await self.channel.write(value, verify_value=False, timestamp=sample.stamp_s or posted_s)


def _ascii(text: str) -> str:
    """Channel Access names no encoding, and its clients assume different ones."""
    return text.replace("µ", "u").encode("ascii", "replace").decode()


def _channel(pv: Pv) -> Any:
    if pv.type == "enum":
        return _Enum(value=pv.states[0], enum_strings=pv.states)
    if pv.type == "text":
        return _Text(value="\0", max_length=TEXT_BYTES)
    low, high = pv.limits or (0.0, 0.0)
    return _Double(
        # Until its first value: a zero would read as a perfect orbit.
        value=[math.nan] * pv.length,
        units=_ascii(pv.unit)[:UNIT_CHARACTERS],
        precision=pv.precision,
        lower_ctrl_limit=low,
        upper_ctrl_limit=high,
    )


def put_value(pv: Pv, elements: list[Any]) -> str | list[float | str]:
    """What `Pv.command` takes. Clients may send a number as text, whatever the PV's type."""
    if pv.type == "text":
        return _text(elements)
    given = [_number_or_word(element) for element in elements]
    if pv.type == "double":
        return given
    for number, state in enumerate(pv.states):
        if given in ([number], [state]):
            return state
    raise RefusedError(f"it takes {', '.join(pv.states)}")


def _number_or_word(element: Any) -> float | str:
    with suppress(ValueError):
        return float(element)
    return decode(element).strip().lower()


def _text(elements: list[Any]) -> str:
    """One string, or an array of characters."""
    if len(elements) == 1 and isinstance(elements[0], bytes):
        data = elements[0]
    elif all(not isinstance(code, bytes) and -128 <= code < 256 for code in elements):
        data = bytes(int(code) % 256 for code in elements)
    else:
        data = b""
    if not (text := decode(data.partition(b"\0")[0]).strip()) or len(data) > TEXT_BYTES:
        raise RefusedError(f"it takes a text of 1 to {TEXT_BYTES - 1} characters")
    return text
