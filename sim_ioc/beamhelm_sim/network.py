"""Where the simulator serves."""

import ipaddress
import os
from collections.abc import Iterable

from beamhelm.core.errors import BeamhelmError
from beamhelm.core.loopback import loopback_environment
from beamhelm.epics.hosting import SPARE_PORTS
from beamhelm_sim.fault_client import offered_faults
from beamhelm_sim.fault_names import PREFIX

SERVICE_PORT_OFFSET = SPARE_PORTS[0]
"""The service's own PVs go this far above the simulator's port."""
SERVING = "serving"


def simulator_ports() -> list[int]:
    """The port on which an IOC would serve, and then any other on which a client would search."""
    ports = []
    for name in ("EPICS_CAS_SERVER_PORT", "EPICS_CA_SERVER_PORT"):
        if text := os.environ.get(name, "").strip():
            if not (text.isdecimal() and 1024 <= int(text) <= 65535 - SERVICE_PORT_OFFSET):
                raise BeamhelmError(f"{name} is {text!r}, which is not a port that can be used")
            ports.append(int(text))
    return list(dict.fromkeys(ports)) or [5064]


def claim_environment(interface: str, port: int) -> None:
    """Serve on this interface alone. A control room's EPICS_* settings must not move us off it."""
    try:
        ipaddress.IPv4Address(interface)
    except ValueError as error:
        raise BeamhelmError(f"--interface: {error}") from error
    os.environ.update(loopback_environment(port), EPICS_CAS_INTF_ADDR_LIST=interface)
    if offered_faults(timeout_s=0.1) is not None:
        raise BeamhelmError(f"a simulator is already on port {port}; stop it, or give --port")


def check_names(names: Iterable[str], interface: str) -> None:
    """A client that finds a name on two IOCs picks one, and says nothing."""
    if ipaddress.IPv4Address(interface).is_loopback:
        return
    for name in names:
        if not name.startswith(PREFIX):
            raise BeamhelmError(
                f"{name} may be a real PV; off loopback, every name must begin with {PREFIX}"
            )


def greeting(count: int, interface: str, port: int) -> str:
    host = "127.0.0.1" if ipaddress.IPv4Address(interface).is_unspecified else interface
    own = port + SERVICE_PORT_OFFSET
    return (
        f"{SERVING} {count} PVs on {interface}:{port}. For `beamhelm run` and other clients:\n"
        f'  export EPICS_CA_AUTO_ADDR_LIST=NO EPICS_CA_ADDR_LIST="{host}:{port} 127.0.0.1:{own}"\n'
        f"  export EPICS_CA_SERVER_PORT={port}\n"
        f"  export EPICS_CAS_INTF_ADDR_LIST=127.0.0.1 EPICS_CAS_SERVER_PORT={own}"
    )
