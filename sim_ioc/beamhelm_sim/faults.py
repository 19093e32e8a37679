"""One PV for each fault. It reads `off`, `on`, or the names of the devices that have the fault."""

from collections.abc import Collection
from typing import Any

import caproto
from caproto import CAStatus, ChannelType

from beamhelm_sim.fault_names import FAULTS_PV, OFF, ON, Fault
from beamhelm_sim.records import Database


class _List(caproto.ChannelString):  # type: ignore[misc]
    def check_access(self, hostname: str, username: str) -> Any:
        return caproto.AccessRights.READ


class FaultSwitch(caproto.ChannelString):  # type: ignore[misc]
    def __init__(self, devices: Collection[str]) -> None:
        super().__init__(value=OFF)
        self.affected: frozenset[str] = frozenset()
        """The devices that have the fault; for a fault of the whole machine, `on`."""
        self._names = {name.casefold(): name for name in devices} or {ON: ON, "1": ON}

    async def auth_write(
        self, hostname: str, username: str, data: Any, data_type: Any, *_: Any, **__: Any
    ) -> Any:
        """A name that is not known fails the put, and changes nothing."""
        if data_type > ChannelType.DOUBLE or len(data) != 1:
            return CAStatus.ECA_PUTFAIL
        text = data[0].decode("latin-1") if data_type == ChannelType.STRING else f"{data[0]:g}"
        words = set(text.casefold().replace(",", " ").split()) - {OFF, "0"}
        if not words <= self._names.keys():
            return CAStatus.ECA_PUTFAIL
        self.affected = frozenset(self._names[word] for word in words)
        await self.write(",".join(sorted(self.affected)) or OFF)
        return CAStatus.ECA_NORMAL


def switch(database: Database, fault: Fault, devices: Collection[str] = ()) -> FaultSwitch:
    added: FaultSwitch = database.add(fault.pv, FaultSwitch(devices))
    return added


def list_faults(database: Database) -> None:
    """Serve the names of the faults that these machines have."""
    names = [str(fault) for fault in Fault if fault.pv in database]
    database.add(FAULTS_PV, _List(value=names))
