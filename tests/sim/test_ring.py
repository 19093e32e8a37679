import math
import socket
import subprocess

import caproto
import numpy as np
import psutil
import pytest
from caproto.sync.client import subscribe
from typer.testing import CliRunner

from beamhelm.cli.main import command_tree
from beamhelm.core.commands import SetMode
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.loopback import free_port
from beamhelm.web.client import Client
from beamhelm_sim.fault_client import switch_fault
from beamhelm_sim.fault_names import Fault
from beamhelm_sim.network import check_names
from rig.processes import has_exited
from rig.service import BEAMHELM
from rig.waiting import PATIENCE_S, until

DEVICES = """\
name,kind,plane,pv,readback_pv,unit,min,max,max_step,calibration
B1,bpm,x,T:B1,,mm,,,,
B2,bpm,x,T:B2,,um,,,,
B3,bpm,x,T:ORBIT[0],,mm,,,,
B4,bpm,x,T:ORBIT[2],,mm,,,,
C1,corrector,x,T:C1:SP,T:C1:RB,mrad,-1,1,0.05,
C2,corrector,x,T:C2:SP,T:C2:RB,A,-10,10,0.5,1e-4
"""
RESPONSE = ",C1,C2\nB1,10,2\nB2,-4,8\nB3,6,-6\nB4,1,9\n"
CONFIG = """\
[service]
http_port = {port}
[loops.orbit]
kind = "orbit"
devices = "devices.csv"
response = "response.csv"
permits = [{{ pv = "T:CURRENT", min = 5.0 }}, {{ pv = "T:MODE", equals = "User beam" }}]
holds = [{{ pv = "T:TOPUP", equals = 0 }}, {{ pv = "T:FOFB", equals = 0, hands_over = true }}]
"""


@pytest.fixture(scope="module")
def simulator(simulate, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ring")
    (folder / "devices.csv").write_text(DEVICES)
    (folder / "response.csv").write_text(RESPONSE)
    (folder / "beamhelm.toml").write_text(CONFIG.format(port=free_port()))
    with simulate(folder / "beamhelm.toml", pulse_pv="T:C1:RB") as started:
        yield started


def kick(sim, name, by):
    """The change at B1 (mm), once the readback shows the step."""
    before, wanted = sim.next("T:B1").data[0], sim.get(f"T:{name}:SP") + by
    assert sim.put(f"T:{name}:SP", wanted)
    until(lambda: abs(sim.get(f"T:{name}:RB") - wanted) < 0.01 * abs(by))
    return sim.get("T:B1") - before


def test_correctors_move_the_orbit_no_later_than_their_readbacks(sim):
    assert kick(sim, "C1", 0.05) == pytest.approx(0.5, abs=0.03)
    assert kick(sim, "C2", -1.0) == pytest.approx(-0.2, abs=0.03)


def test_puts_behave_as_on_an_ioc(sim):
    control = sim.read("T:C2:SP", "control").metadata
    assert (control.units, control.lower_ctrl_limit, control.upper_ctrl_limit) == (b"A", -10, 10)
    assert sim.put("T:C2:SP", 50.0)
    assert not sim.put("T:C2:SP", math.nan)
    assert sim.get("T:C2:SP") == 10
    assert sim.put("T:C2:SP", 0.0)
    until(lambda: abs(sim.get("T:C2:RB")) < 1e-4)


def test_requests_cut_anywhere_are_answered_in_order_and_as_caproto_would(sim):
    circuit = caproto.VirtualCircuit(caproto.CLIENT, ("127.0.0.1", sim.port), 0)
    channel = caproto.ClientChannel("T:C1:SP", circuit)

    def exchange(wire, requests, count, piece):
        data, replies = b"".join(circuit.send(*requests)), []
        for start in range(0, len(data), piece):
            wire.sendall(data[start : start + piece])
        while len(replies) < count:
            for reply in circuit.recv(wire.recv(4096))[0]:
                circuit.process_command(reply)
                replies.append(reply)
        return replies

    with socket.create_connection(circuit.address, 10) as wire:
        wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        exchange(wire, [channel.version(), channel.create()], 3, 1)
        for piece, value in enumerate((0.01, -0.02, 0.0)):
            put = channel.write([value], notify=True)
            reads = [
                channel.read(data_type=kind) for kind in ("time", caproto.ChannelType.TIME_FLOAT)
            ]
            _, quick, usual = exchange(wire, [put, *reads], 3, 7 ** (piece + 1))
            assert quick.data[0] == value == pytest.approx(usual.data[0])
            assert quick.metadata.timestamp == pytest.approx(usual.metadata.timestamp, abs=1e-5)
            assert quick.status == usual.status


def test_a_monitor_gets_new_values(sim):
    stamps, subscription = set(), subscribe("T:B1")

    def note(_, event):
        stamps.add(event.data[0])
        if len(stamps) == 3:
            subscription.interrupt()

    subscription.add_callback(note)
    subscription.block(duration=PATIENCE_S, timeout=10, repeater=False)
    assert len(stamps) >= 3


def test_beam_loss_fails_the_permits_and_the_bpms(sim):
    assert (sim.get("T:CURRENT"), sim.read("T:MODE", caproto.ChannelType.STRING).data[0]) == (
        400,
        b"User beam",
    )
    assert sim.put("SIM:FAULT:BEAM_LOSS", "1")
    assert sim.next("T:B1").metadata.severity == 3
    assert (sim.get("T:CURRENT"), sim.get("T:MODE")) == (0, 1)


def test_top_up_raises_the_hold(sim):
    assert sim.get("T:TOPUP") == 0
    arguments = ["fault", "top-up", "--port", str(sim.port)]
    assert CliRunner().invoke(command_tree(), arguments).stdout.split() == ["top-up", "on"]
    assert sim.next("T:TOPUP").data[0] == 1


def test_bpm_faults_strike_only_the_bpms_named(sim):
    before = sim.next("T:ORBIT").data
    switch_fault(Fault.DEAD_BPM, ["b1", "B3"])
    switch_fault(Fault.FROZEN_BPM, ["B2"])
    switch_fault(Fault.OFFSET_BPM, ["B4"])
    orbit, frozen = sim.next("T:ORBIT"), sim.read("T:B2")
    assert (sim.read("T:B1").metadata.severity, frozen.metadata.severity) == (3, 0)
    assert np.isnan(orbit.data[0])
    assert orbit.data[2] - before[2] == pytest.approx(2.0, abs=0.03)
    sim.next("T:ORBIT")
    assert sim.read("T:B2").metadata.timestamp == frozen.metadata.timestamp
    with pytest.raises(BeamhelmError, match="names of BPMs"):
        switch_fault(Fault.DEAD_BPM, ["C1"])


def test_corrector_faults(sim):
    switch_fault(Fault.REVERSED_CORRECTOR, ["C1"])
    assert kick(sim, "C1", 0.02) == pytest.approx(-0.2, abs=0.03)
    switch_fault(Fault.STUCK_CORRECTOR, ["C2"])
    before = sim.next("T:C2:RB").data[0]
    assert sim.put("T:C2:SP", before + 0.3)
    assert sim.next("T:C2:RB").data[0] == before


def test_a_fast_feedback_takes_the_correctors_during_a_gap_move(sim):
    before = sim.get("T:C1:SP")
    switch_fault(Fault.FAST_FEEDBACK, ["on"])
    until(lambda: sim.get("T:FOFB"))
    switch_fault(Fault.GAP_MOVE, ["on"])
    until(lambda: sim.get("T:C1:SP") < before - 0.001)
    assert not sim.get("T:TOPUP")


def test_a_service_with_the_same_settings_closes_and_is_found(sim):
    service = subprocess.Popen([*BEAMHELM, "run", "--config", sim.config], env=sim.environment)
    try:
        client = Client.from_config(sim.config)
        until(client.ready)
        until(lambda: client.submit("orbit", SetMode(mode="closed", confirm=True)).ok)
        until(lambda: client.status("orbit").rms_m.get("x", 1) < 40e-6, what=client.statuses)
        until(
            lambda: sim.read("BH:orbit:Mode-Sts", caproto.ChannelType.STRING).data[0] == b"closed"
        )
    finally:
        service.terminate()
        service.wait(PATIENCE_S)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda sim: [], "already on port"),
        (lambda sim: ["--port", str(free_port()), "--interface", "localhost"], "--interface"),
    ],
)
def test_refusals(sim, options, message):
    arguments = [*BEAMHELM, "sim", "--config", sim.config, *options(sim)]
    result = subprocess.run(arguments, env=sim.environment, capture_output=True, text=True)
    assert result.returncode == 1
    assert message in result.stderr


def test_names_that_may_be_real_stay_on_loopback():
    with pytest.raises(BeamhelmError, match="T:B1 may be a real PV"):
        check_names(["SIM:B1", "T:B1"], "192.0.2.1")


def test_a_killed_simulator_leaves_no_plant(simulate, simulator):
    with simulate(simulator.config) as doomed:
        plants = psutil.Process(doomed.process.pid).children()
        assert plants
        doomed.process.kill()
        until(lambda: all(map(has_exited, plants)))
