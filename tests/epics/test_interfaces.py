"""Hosts with several interfaces. Each test runs again in a network namespace of its own."""

import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from functools import wraps
from tempfile import TemporaryDirectory

import caproto
import pytest

from beamhelm.core.loopback import loopback_environment
from beamhelm.core.wiring import Sensor, Wiring
from beamhelm.epics.duplicates import same_server
from beamhelm.epics.machine import EpicsMachine
from rig.ioc import Ioc, record
from rig.stand_in import StandIn, serving_pvs
from rig.waiting import until

NETWORK = """
ip link set lo up
for n in 1 2; do
    ip link add name net$n type bridge && ip address add 10.0.$n.1/24 dev net$n
    ip link set net$n up
done
"""
PORT = 5064
ADDRESSES = ("10.0.1.1", "10.0.2.1")


def sealed(test):
    @wraps(test)
    def run(**fixtures):
        if os.environ.get("SEALED_NETWORK"):
            assert [name for _, name in socket.if_nameindex() if "net" in name] == ["net1", "net2"]
            os.environ.update(loopback_environment(PORT))
            return test(**fixtures)
        inside = ["unshare", "--net", "--map-root-user", "sh", "-ec"]
        with suppress(FileNotFoundError), TemporaryDirectory() as folder:
            if not subprocess.run([*inside, NETWORK], check=False).returncode:
                # In its usual folder pytest clears out old runs, some of whose files it may not
                # touch from inside.
                pytest_run = [sys.executable, "-m", "pytest", "-q", f"--basetemp={folder}"]
                pytest_run += ["-p", "no:cacheprovider", f"{__file__}::{test.__name__}"]
                command = [*inside, f'{NETWORK} exec "$@"', "sh", *pytest_run]
                subprocess.run(command, env=os.environ | {"SEALED_NETWORK": "1"}, check=True)
                return None
        return pytest.skip("network namespaces are not available")

    return run


def answers(address, name):
    """The addresses from which a search is answered."""
    found = []
    with socket.socket(type=socket.SOCK_DGRAM) as udp, suppress(TimeoutError):
        udp.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        udp.settimeout(0.3)
        request = bytes(caproto.VersionRequest(0, 13)) + bytes(caproto.SearchRequest(name, 1, 13))
        udp.sendto(request, (address, PORT))
        while True:
            found.append(udp.recvfrom(100)[1][0])
    return found


@sealed
def test_the_service_answers_a_broadcast_once_on_each_of_its_interfaces():
    os.environ["EPICS_CAS_INTF_ADDR_LIST"] = " ".join(ADDRESSES)
    with serving_pvs(StandIn()):
        for own in ADDRESSES:
            for address in (own, own.removesuffix("1") + "255"):
                assert until(lambda a=address: answers(a, "BH:Heartbeat")) == [own]
        assert same_server("BH:orbit:Mode-Sts", *(f"{own}:{PORT}" for own in ADDRESSES))


@sealed
def test_one_ioc_on_two_interfaces_is_no_duplicate_but_two_iocs_are(tmp_path):
    def start(port, interface, name):
        (folder := tmp_path / f"{interface}-{port}").mkdir()
        ioc = Ioc(folder, record("ao", name))
        ioc.port = port
        stack.callback(ioc.stop)
        ioc.start(EPICS_CAS_INTF_ADDR_LIST=interface)

    def duplicated():
        machine.read()
        time.sleep(0.05)
        return {name: bool(info.also_served_by) for name, info in machine.describe().items()}

    with ExitStack() as stack:
        start(PORT, "0.0.0.0", "SINGLE")
        for address in ADDRESSES:
            start(6000, address, "TWICE")
        searched = [f"{address}:{port}" for address in ADDRESSES for port in (PORT, 6000)]
        os.environ["EPICS_CA_ADDR_LIST"] = " ".join(searched)
        assert same_server("SINGLE", searched[0], searched[2])
        assert not same_server("TWICE", searched[1], searched[3])
        machine = EpicsMachine(Wiring((Sensor("a", "SINGLE"), Sensor("b", "TWICE"))), 1.0)
        stack.callback(machine.close)
        until(lambda: duplicated().get("TWICE"))
        until(lambda: all(duplicated() == {"SINGLE": False, "TWICE": True} for _ in range(10)))
