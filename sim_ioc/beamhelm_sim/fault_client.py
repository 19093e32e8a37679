"""Reads and switches a running simulator's faults, over Channel Access on loopback."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from caproto import CaprotoError, CaprotoTimeoutError
from caproto.sync import client

from beamhelm.core.errors import BeamhelmError
from beamhelm.core.loopback import loopback_environment
from beamhelm_sim.fault_names import FAULTS_PV, ON, Fault

TEXT_CHARACTERS = 39
_NO_SIMULATOR = "no simulator answers on this machine; start `beamhelm sim`, or give its --port"


def search_loopback(ports: Sequence[int]) -> None:
    os.environ.update(loopback_environment(*ports))


def request(call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """One of caproto's `read` or `write`, tried twice.

    Each call searches from a new socket that allows its port to be shared. Now and then the kernel
    gives it the port of an IOC on this machine, which then gets the answer.
    """
    try:
        return call(*arguments, repeater=False, **options)
    except CaprotoTimeoutError:
        return call(*arguments, repeater=False, **options)


def offered_faults(timeout_s: float = 2.0) -> list[Fault] | None:
    """The faults that the running simulator offers; None if no simulator answers."""
    try:
        return [Fault(name) for name in _read(FAULTS_PV, timeout_s)]
    except BeamhelmError:
        return None


def fault_states() -> dict[Fault, str]:
    return {fault: _read(fault.pv)[0] for fault in _offered()}


def switch_fault(fault: Fault, devices: Sequence[str]) -> str:
    """Returns the fault's new state. With no devices, it is switched on."""
    if fault not in _offered():
        raise BeamhelmError(f"the simulated machine has nothing that {fault} could affect")
    wanted = ",".join(devices) or ON
    if len(wanted) > TEXT_CHARACTERS or not wanted.isascii():
        raise BeamhelmError(f"a fault's PV holds at most {TEXT_CHARACTERS} ASCII characters")
    try:
        reply = request(client.write, fault.pv, [wanted], notify=True)
    except CaprotoError as error:
        raise BeamhelmError(_NO_SIMULATOR) from error
    if not reply.status.success:
        raise BeamhelmError(f"{fault} takes {fault.accepts}, or `off`; not {wanted!r}")
    return _read(fault.pv)[0]


def _offered() -> list[Fault]:
    if (offered := offered_faults()) is None:
        raise BeamhelmError(_NO_SIMULATOR)
    return offered


def _read(pv: str, timeout_s: float = 2.0) -> list[str]:
    try:
        return [text.decode() for text in request(client.read, pv, timeout=timeout_s).data]
    except CaprotoError as error:
        raise BeamhelmError(_NO_SIMULATOR) from error
