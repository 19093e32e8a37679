"""The service's PVs, read over the wire by a client that shares no code with their server."""

import asyncio
import contextlib
import os
import shutil
import socket
import subprocess
import sys

import caproto
import pytest

from beamhelm.core.commands import Reset, SetMode
from beamhelm.core.config.service import ServiceConfig
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.loopback import free_port, loopback_environment
from beamhelm.core.setting import Setting
from beamhelm.epics import hosting
from beamhelm.epics.repeater import repeat
from beamhelm.epics.server import serve
from rig.ioc import Ioc, record
from rig.pv_client import pyepics
from rig.stand_in import StandIn, estimate, in_background, serving_pvs
from rig.waiting import until


@pytest.fixture
def port(monkeypatch):
    port = free_port()
    for name, value in loopback_environment(port).items():
        monkeypatch.setenv(name, value)
    return port


def test_pvs_carry_units_alarms_and_the_measurements_time(port):
    console = StandIn()
    console.update("orbit", stamp_s=1_700_000_000.5)
    console.update("latent", estimate=estimate(1_700_000_001.25))
    with serving_pvs(console), pyepics() as call:
        rms = call("read", "BH:orbit:RmsX-Mon")
        assert (rms["value"], rms["units"], rms["precision"], rms["severity"]) == (12, "um", 2, 0)
        assert (rms["timestamp"], rms["writable"]) == (1_700_000_000.5, False)
        latent = call("read", "BH:latent:latent")
        assert (latent["value"], latent["timestamp"]) == ([0.1, -0.2, 0.3], 1_700_000_001.25)
        assert call("read", "BH:latent:IP:bunch_length:Low")["value"] == 1.9e-5
        assert call("read", "BH:latent:IP:bunch_length:Label")["value"] == "inferred"
        assert call("read", "BH:latent:residual:Low")["severity"] == 3

        console.update("orbit", mode="tripped", reason="the orbit grew by 80 µm " + "é" * 600)
        until(lambda: call("read", "BH:orbit:Mode-Sts")["value"] == "tripped")
        assert call("read", "BH:orbit:Mode-Sts")["severity"] == 2
        assert call("read", "BH:orbit:Reason-Sts")["value"].startswith("the orbit grew by 80 um")
        assert call("read", "BH:orbit:RmsX-Mon")["severity"] == 0

        console.update("orbit", alive=False)
        until(lambda: call("read", "BH:orbit:RmsX-Mon")["severity"] == 3)
        for doubt in ({"stale": True}, {}, {"alarm": "unexplained"}):
            console.update("latent", estimate=estimate(1_700_000_002, **doubt))
            severity = 3 if doubt else 0
            until(lambda s=severity: call("read", "BH:latent:latent")["severity"] == s)
        until(lambda: call("read", "BH:Heartbeat")["value"] > 0)


def test_a_monitor_starts_from_the_present_value_and_gets_each_later_one(port):
    console, stamps_s = StandIn(), [1_700_000_001, 1_700_000_002, 1_700_000_003]
    console.update("orbit", stamp_s=1_700_000_000)
    with serving_pvs(console), pyepics() as call:
        call("read", "BH:orbit:RmsX-Mon")
        for count, stamp_s in enumerate(stamps_s, 1):
            console.update("orbit", stamp_s=stamp_s)
            until(lambda s=stamp_s: call("read", "BH:orbit:RmsY-Mon")["timestamp"] == s)
            until(lambda n=count: call("stamps", "BH:orbit:RmsX-Mon") == stamps_s[:n])


@pytest.mark.parametrize("allowed", [False, True])
def test_a_pv_stops_a_loop_but_arms_one_only_where_the_site_allows(port, allowed):
    console = StandIn()
    with serving_pvs(console, arm_from_pvs=allowed), pyepics() as call:
        call("put", "BH:orbit:Mode-Sel", "closed")
        assert call("read", "BH:orbit:Mode-Sel")["value"] == ("closed" if allowed else "shadow")
        assert ("may only stop" in call("read", "BH:orbit:Reply-Sts")["value"]) != allowed
        call("put", "BH:orbit:Reset-Cmd", 1)
        call("put", "BH:orbit:Mode-Sel", 7)
        call("put", "BH:orbit:Mode-Sel", 0)
        assert call("read", "BH:orbit:Mode-Sts")["value"] == "off"
    arming = [SetMode(mode="closed"), Reset()] if allowed else []
    assert [command for _, command, _ in console.submitted] == [*arming, SetMode(mode="off")]
    assert console.submitted[-1][2].startswith("pv 127.0.0.1")


@pytest.mark.parametrize("allowed", [False, True])
def test_changes_have_a_switch_of_their_own(port, allowed):
    console = StandIn()
    switches = {"set_from_pvs": True} if allowed else {"arm_from_pvs": True}
    with serving_pvs(console, **switches), pyepics() as call:
        call("put", "BH:orbit:Mask-Cmd", "BPM1X")
        assert ("set_from_pvs" in call("read", "BH:orbit:Reply-Sts")["value"]) != allowed
    assert len(console.submitted) == allowed


@pytest.mark.skipif(not shutil.which("caget"), reason="EPICS base's caget is not on the PATH")
def test_epics_base_reads_and_stops_a_loop(port):
    def run(*command):
        return subprocess.run(command, capture_output=True, text=True, check=False)

    with serving_pvs(StandIn()):
        assert run("caget", "-w20", "-tS", "BH:orbit:Reason-Sts").stdout == "started\n"
        assert "failed" in run("caput", "-w20", "-c", "BH:orbit:Mode-Sel", "closed").stderr
        run("caput", "-w20", "-c", "BH:orbit:Mode-Sel", "off")
        assert run("caget", "-w20", "-t", "BH:orbit:Mode-Sts").stdout == "off\n"


def search(port, name, timeout_s=0.5):
    """Whether a unicast search, from a fresh source port, is answered."""
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.settimeout(timeout_s)
        request = bytes(caproto.VersionRequest(0, 13)) + bytes(caproto.SearchRequest(name, 1, 13))
        udp.sendto(request, ("127.0.0.1", port))
        with contextlib.suppress(TimeoutError):
            return bool(udp.recv(100))
    return False


@pytest.mark.parametrize("ioc_first", [True, False])
def test_a_real_ioc_on_the_same_port_keeps_every_search(port, tmp_path, ioc_first):
    (tmp_path / "ioc.db").write_text('record(ai, "TEST:BPM") {}')

    @contextlib.contextmanager
    def ioc():
        command = [sys.executable, "-m", "epicscorelibs.ioc", "-d", tmp_path / "ioc.db"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL):
            until(lambda: search(port, "TEST:BPM"))
            yield

    @contextlib.contextmanager
    def service():
        with serving_pvs(StandIn()):
            until(lambda: search(port + 2 if ioc_first else port, "BH:Heartbeat"))
            yield

    first, second = (ioc, service) if ioc_first else (service, ioc)
    with first(), second():
        assert all(search(port, "TEST:BPM", timeout_s=10) for _ in range(30))


def test_the_repeater_passes_on_a_real_iocs_beacons(port, tmp_path, monkeypatch):
    repeater = ("127.0.0.1", free_port())
    monkeypatch.setenv("EPICS_CA_REPEATER_PORT", str(repeater[1]))
    monkeypatch.setattr(shutil, "which", lambda _: None)
    ioc, heard = Ioc(tmp_path, record("ai", "TEST:BPM")), []

    def hears(kind, **fields):
        with contextlib.suppress(TimeoutError):
            heard.extend(caproto.Broadcaster(caproto.CLIENT).recv(*udp.recvfrom(100)))
        return any(
            isinstance(one, kind) and all(getattr(one, k) == v for k, v in fields.items())
            for one in heard
        )

    def registered():
        udp.sendto(bytes(caproto.RepeaterRegisterRequest("127.0.0.1")), repeater)
        return hears(caproto.RepeaterConfirmResponse)

    async def repeating(stop):
        task = asyncio.create_task(repeat())
        await stop.wait()
        task.cancel()

    with in_background(repeating), socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        udp.settimeout(0.2)
        until(registered)
        udp.sendto(b"not Channel Access", repeater)
        try:
            ioc.start(EPICS_CAS_BEACON_PORT=str(repeater[1]))
            until(lambda: hears(caproto.Beacon, server_port=ioc.port, address="127.0.0.1"))
        finally:
            ioc.stop()


@pytest.mark.parametrize("user", [None, "", "a\nb"])
def test_a_client_stops_a_loop_whatever_its_user_name(port, user):
    console = StandIn()
    with serving_pvs(console), socket.socket() as tcp:
        circuit, channel = open_channel(tcp, port, "BH:orbit:Mode-Sel", user)
        tcp.sendall(b"".join(circuit.send(channel.write([0]))))
        until(lambda: console.submitted)
    assert console.submitted[0][2] == "pv 127.0.0.1" + (" (a b)" if user else "")


@pytest.mark.parametrize(("suffix", "text"), [("Mask-Cmd", "BPM1*"), ("gain:x-SP", "auto")])
def test_a_put_may_come_as_a_string_as_from_caput(port, suffix, text):
    console = StandIn()
    console.layouts["orbit"].settings = {"gain.x": Setting(configured=0.5, words=("auto",))}
    with serving_pvs(console, set_from_pvs=True), socket.socket() as tcp:
        circuit, channel = open_channel(tcp, port, f"BH:orbit:{suffix}")
        tcp.sendall(b"".join(circuit.send(channel.write([text], caproto.ChannelType.STRING, 1))))
        until(lambda: console.submitted)
    assert text in console.submitted[0][1].model_dump_json()


def open_channel(tcp, port, name, user=None):
    tcp.connect(("127.0.0.1", port))
    circuit = caproto.VirtualCircuit(caproto.CLIENT, ("127.0.0.1", port), priority=0)
    channel = caproto.ClientChannel(name, circuit)
    named = [] if user is None else [caproto.ClientNameRequest(user)]
    tcp.sendall(b"".join(circuit.send(caproto.VersionRequest(0, 13), *named, channel.create())))
    while channel.states[caproto.CLIENT] is not caproto.CONNECTED:
        for command in circuit.recv(tcp.recv(1024))[0]:
            circuit.process_command(command)
    return circuit, channel


def test_a_stalled_monitor_is_dropped_and_holds_up_no_one(port, monkeypatch):
    monkeypatch.setattr(hosting, "MAX_TOTAL_SUBSCRIPTION_BACKLOG", 200)
    console = StandIn()

    def dropped():
        console.update("orbit", reason=f"{console.statuses['orbit'].ticks:500}")
        try:
            stalled.sendall(bytes(caproto.EchoRequest()))
        except ConnectionError:
            return True
        return False

    with serving_pvs(console), socket.socket() as stalled, pyepics() as call:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        circuit, channel = open_channel(stalled, port, "BH:orbit:Reason-Sts")
        stalled.sendall(b"".join(circuit.send(*(channel.subscribe() for _ in range(150)))))
        until(dropped)
        console.update("orbit", mode="tripped")
        until(lambda: call("read", "BH:orbit:Mode-Sts")["value"] == "tripped")


@pytest.mark.usefixtures("port")
def test_an_empty_beacon_list_does_not_become_a_broadcast(monkeypatch):
    monkeypatch.setenv("EPICS_CAS_BEACON_ADDR_LIST", "")
    monkeypatch.setenv("EPICS_CAS_AUTO_BEACON_ADDR_LIST", "YES")
    hosting._aim_beacons(["127.0.0.1"])
    beacon_port = int(os.environ["EPICS_CAS_BEACON_PORT"])
    assert caproto.get_beacon_address_list() == [("127.0.0.1", beacon_port)]


@pytest.mark.usefixtures("port")
def test_a_bad_setting_is_named(monkeypatch):
    monkeypatch.setenv("EPICS_CAS_SERVER_PORT", "many")
    with pytest.raises(BeamhelmError, match="EPICS_CAS_SERVER_PORT"):
        asyncio.run(serve(StandIn(), ServiceConfig()))
