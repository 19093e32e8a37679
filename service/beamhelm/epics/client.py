"""What the machine asks of a protocol's client."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from beamhelm.core.arrays import Floats
from beamhelm.core.snapshot import ChannelInfo, Waveform


@dataclass(frozen=True)
class Channels:
    """The PVs that one client reads, by their names without a protocol prefix."""

    scalars: tuple[str, ...]
    arrays: tuple[str, ...]
    written: tuple[str, ...]
    frames: Mapping[str, bool]
    """Arrays that are fetched only when new, and whether every one is wanted."""


@dataclass(slots=True)
class Answers:
    """One read, in the PVs' own units. Scalars keep the order of `Channels.scalars`."""

    values: Floats
    severities: NDArray[np.int8]
    stamps_s: Floats
    arrays: dict[str, Waveform | int]
    """The array, or NO_ANSWER or DISCONNECTED."""


class Puts(ABC):
    """Puts in flight. A client's threads finish them; each operation on the two lists is atomic."""

    def __init__(self) -> None:
        self._pending: set[str] = set()
        self._failed: list[tuple[str, str]] = []

    def put(self, values: Mapping[str, float | Floats]) -> None:
        """Skips a PV whose last put is pending: a second put to a busy record stalls its IOC."""
        if busy := self._pending.copy():
            values = {name: value for name, value in values.items() if name not in busy}
        self._pending.update(values)
        self._send(values)

    def take(self) -> tuple[list[str], list[tuple[str, str]]]:
        """What is pending, and what has failed since the last call. In this order, a put that
        fails meanwhile is in at least one of the two."""
        pending = list(self._pending.copy())
        return pending, [self._failed.pop(0) for _ in range(len(self._failed))]

    @abstractmethod
    def _send(self, values: Mapping[str, float | Floats]) -> None: ...

    def _finish(self, name: str, failure: str) -> None:
        if failure:
            self._failed.append((name, failure))
        self._pending.discard(name)


class EpicsClient(Protocol):
    """No call waits for a channel to connect, or for a put to complete."""

    def request(self) -> None:
        """Send a get for every channel that can be expected to answer."""

    def collect(self, deadline_s: float) -> Answers:
        """Wait for the answers until the monotonic clock reaches the deadline."""

    @property
    def puts(self) -> Puts: ...

    def describe(self) -> Mapping[str, ChannelInfo]:
        """Each connected channel's metadata. It is the same object until something in it
        changes."""

    def close(self) -> None: ...
