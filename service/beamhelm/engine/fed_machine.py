"""The machine of a loop whose readings are another loop's estimates."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from beamhelm.core.bulletin import Bulletin, UpstreamState
from beamhelm.core.protocols import Machine
from beamhelm.core.snapshot import INVALID, NO_ALARM, ChannelInfo, Snapshot
from beamhelm.core.tick import Approved
from beamhelm.core.wiring import Wiring

KEPT_BULLETINS = 100


class FedMachine:
    """Adds the latest bulletin to each snapshot, so that it is guarded and recorded like a PV."""

    def __init__(self, wiring: Wiring, pvs: Machine, latest: Callable[[], Bulletin | None]) -> None:
        """`pvs` serves `wiring.direct`."""
        assert wiring.upstream
        self._wiring, self._upstream = wiring, wiring.upstream
        self._pvs, self._latest = pvs, latest
        self.bulletins: dict[float, Bulletin] = {}
        """The recent bulletins, by their `taken_s`."""

    def read(self) -> Snapshot:
        snapshot, (state, bulletin) = self._pvs.read(), self._bulletin()
        measured = bulletin.measured if bulletin else {}
        pairs = [measured.get(one.name, (math.nan, math.nan)) for one in self._wiring.sensors]
        values, stamps_s = np.array(pairs).T
        numbers = np.zeros(len(self._upstream.signals))
        if bulletin:
            numbers[:] = state, bulletin.taken_s, *bulletin.latent
            self.bulletins[bulletin.taken_s] = bulletin
            if len(self.bulletins) > KEPT_BULLETINS:
                del self.bulletins[next(iter(self.bulletins))]
        else:
            numbers[0] = state
        severities = np.where(np.isnan(values), INVALID, NO_ALARM)
        return replace(
            snapshot,
            values=self._merged(snapshot.values, values, numbers),
            severities=self._merged(snapshot.severities, severities, np.zeros_like(numbers)),
            stamps_s=self._merged(snapshot.stamps_s, stamps_s, np.zeros_like(numbers)),
        )

    def _bulletin(self) -> tuple[UpstreamState, Bulletin | None]:
        if (bulletin := self._latest()) is None:
            return UpstreamState.SILENT, None
        if bulletin.model_hash != self._upstream.model_hash:
            return UpstreamState.OTHER_MODEL, None
        return UpstreamState.ALARM if bulletin.alarm else UpstreamState.OK, bulletin

    def _merged(self, pvs: NDArray[Any], sensors: NDArray[Any], last: NDArray[Any]) -> NDArray[Any]:
        at = self._wiring.sensor_rows.start
        return np.concatenate([pvs[:at], sensors, pvs[at:], last]).astype(pvs.dtype)

    def write(self, approved: Approved) -> None:
        self._pvs.write(approved)

    def describe(self) -> Mapping[str, ChannelInfo]:
        return self._pvs.describe()
