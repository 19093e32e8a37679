"""A worker's loop with all that surrounds it, on a ring in memory."""

import math
import os
from ctypes import c_double, c_uint64
from dataclasses import replace
from multiprocessing import Pipe
from types import SimpleNamespace

import numpy as np
import pytest

from beamhelm.core.commands import (
    Load,
    MeasureResponse,
    Preset,
    Preview,
    Revert,
    SetMode,
    SetValues,
)
from beamhelm.core.config.file import load_config
from beamhelm.daemon.link import NumberedReply, Request
from beamhelm.daemon.runtime import LoopRuntime
from beamhelm.daemon.worker import _Worker
from beamhelm.engine.measurement import ResponseMeasurement
from beamhelm.engine.memory import MemoryMachine
from beamhelm.loops.orbit.commands import SetBump
from beamhelm.loops.orbit.targets import local_bump
from rig.recorded import ORBIT
from rig.toy_ring import ToyRing
from rig.waiting import until

CLOSE = SetMode(mode="closed", confirm=True)


@pytest.fixture
def service(tmp_path, monkeypatch):
    """Its `start` ends any runtime before. The BPMs add `fault_m` to the orbit."""
    ring, machines = ToyRing(bpms=40, correctors=8), []

    def sense(kicks, time_s):
        return 1e-3 * ring.error_mm + ring.response @ kicks + service.fault_m, {}

    def machine(wiring, _):
        machines.append(MemoryMachine(wiring, sense))
        machines[-1].close, machines[-1].setpoints = lambda: None, machines[0].setpoints
        return machines[-1]

    def start():
        if service.runtime:
            service.runtime.close()
        config = load_config(tmp_path / "beamhelm.toml")
        loop = config.loop("orbit")
        service.runtime = LoopRuntime("orbit", loop, config.service, lambda event: None, None, {})
        run(service.runtime, 4)
        return service.runtime

    monkeypatch.setattr("beamhelm.daemon.runtime.EpicsMachine", machine)
    # The one-writer claim goes by PV name, and other tests run beside these.
    ring.write_tables(tmp_path, f"{os.getpid()}:")
    (tmp_path / "beamhelm.toml").write_text(ORBIT)
    service = SimpleNamespace(start=start, runtime=None, fault_m=np.zeros(80))
    yield service
    service.runtime.close()


@pytest.fixture
def runtime(service):
    return service.start()


def run(runtime, ticks):
    for _ in range(ticks):
        runtime.tick()


def faulty(*_):
    raise IndexError("a bug")


@pytest.mark.parametrize(
    "command",
    [
        Preset(do="save", name="user", ask=True),
        Load(candidate=True, controller="svd", ask=True),
        Load(candidate=True, ask=True),
    ],
)
def test_a_slow_command_that_only_asks_does_nothing(runtime, command):
    reply = runtime.advance(runtime.command(command, "a test"))
    assert reply.needs_confirmation


def test_a_stop_is_carried_out_and_recorded_even_if_it_only_asks(runtime):
    runtime.command(CLOSE, "a test")
    runtime.command(SetMode(mode="off", ask=True, by="Ada"), "a test")
    status = runtime.status()
    assert (status.mode, status.events[-1].by) == ("off", "Ada")


@pytest.mark.parametrize(
    ("command", "mode"), [(Preview(), "closed"), (SetMode(mode="off"), "tripped")]
)
def test_a_bug_in_a_handler_ends_no_worker_and_defeats_no_stop(runtime, command, mode):
    runtime.command(CLOSE, "a test")
    runtime.loop.parts = replace(runtime.loop.parts, handlers={command.action: faulty})
    reply = runtime.command(command, "a test")
    assert (reply.ok, runtime.loop.mode) == (False, mode)
    assert "a bug" in reply.message


def test_a_kick_is_taken_out_even_if_the_result_cannot_be_kept(runtime, monkeypatch):
    monkeypatch.setattr(ResponseMeasurement, "conclude", faulty)
    runtime.command(MeasureResponse(actuators=("COR001X",), average=1), "a test")
    run(runtime, 20)
    assert "a bug" in runtime.loop.outcome.message
    assert (runtime.loop.outcome.ok, runtime.loop.machine.setpoints.any()) == (False, False)


def test_only_the_pvs_of_rows_in_use_count_as_unconnected(runtime):
    loop = runtime.loop
    wiring = loop.parts.wiring
    sensors = (replace(wiring.sensors[0], enabled=False, heartbeat_pv="BEAT"), *wiring.sensors[1:])
    loop.parts = replace(loop.parts, wiring=replace(wiring, sensors=sensors))
    loop.overrides.excluded[sensors[0].name] = "operator"
    lost = {sensor.pv for sensor in sensors[:2]}
    loop.guard.channels = {pv: info for pv, info in loop.guard.channels.items() if pv not in lost}
    assert runtime.status().unconnected == [sensors[1].pv]


def test_rejected_bpms_stay_out_across_a_restart_until_they_are_mended(service, runtime):
    runtime.command(CLOSE, "a test")
    run(runtime, 40)
    service.fault_m[20:24] = 1e-4
    run(runtime, 5)
    rejected = runtime.status().excluded
    assert len(rejected) == 4
    assert service.start().status().excluded == rejected
    service.fault_m[:] = 0.0
    for _ in range(2):
        assert not service.start().status().excluded


@pytest.mark.parametrize("edit", ["order", "solver", "damage"])
def test_a_restart_drops_rejections_that_no_longer_fit(service, runtime, tmp_path, edit):
    service.fault_m[20:24] = 1e-4
    run(runtime, 5)
    assert runtime.status().excluded
    runtime.close()
    service.runtime = None
    if edit == "order":
        header, *rows = (tmp_path / "devices.csv").read_text().splitlines()
        (tmp_path / "devices.csv").write_text("\n".join([header, rows[1], rows[0], *rows[2:]]))
    elif edit == "solver":
        (tmp_path / "beamhelm.toml").write_text(ORBIT + "solver.reject_bpms = false")
    else:
        (tmp_path / "state/orbit/rejected.json").write_text("{")
    assert not service.start().status().excluded


def test_a_bump_is_worked_out_beside_the_tick(runtime):
    job = runtime.command(SetBump(name="one", offsets_m={"BPM005X": 1e-5}), "a test")
    assert not runtime.loop.overrides.target.any()
    assert until(lambda: job.due and runtime.advance(job)).ok
    assert runtime.loop.overrides.target[4] == pytest.approx(1e-5)


def load(runtime, controller):
    job = runtime.command(Load(controller=controller, confirm=True), "a test")
    reply = until(lambda: job.due and runtime.advance(job))
    assert reply.ok, reply.message
    run(runtime, 2)


def test_settings_follow_the_loaded_controller_and_rejections_outlast_it(service, runtime):
    damp = SetValues(values={"damping": 0.3})
    runtime.command(CLOSE, "a test")
    run(runtime, 40)
    service.fault_m[20:24] = 1e-4
    run(runtime, 5)
    rejected = runtime.status().excluded
    runtime.command(SetMode(mode="shadow"), "a test")
    load(runtime, "svd")
    assert "does not use damping" in runtime.command(damp, "a test").message
    load(runtime, "least-squares")
    assert runtime.command(damp, "a test").ok
    assert (runtime.status().excluded, len(rejected)) == (rejected, 4)


def replies_to(runtime, monkeypatch, *commands):
    """Runs a worker on commands that were all sent at once, as puts to PVs may be."""
    monkeypatch.setattr("signal.signal", lambda *_: None)
    (ours, theirs), replies = Pipe(), {}
    for number, command in enumerate(commands):
        theirs.send(Request(number, command, "a test", sent_s=math.inf))

    def send(message):
        if isinstance(message, NumberedReply):
            replies[message.number] = message.reply
        if len(replies) == len(commands):
            raise EOFError

    shared = {"heard_until_s": c_double(math.inf), "stops_sent": c_uint64()}
    args = SimpleNamespace(config=runtime.loop.config, **shared)
    with ours, theirs, pytest.raises(EOFError):
        _Worker(runtime, SimpleNamespace(pipe=ours, send=send), args).run()
    return replies


def bump(size_m):
    return SetBump(name="one", offsets_m={"BPM005X": size_m})


@pytest.mark.parametrize(
    ("last", "target_m"), [(SetBump(name="one"), 0.0), (Revert(), 0.0), (bump(7e-6), 7e-6)]
)
def test_commands_that_follow_a_bump_take_effect_after_it(runtime, monkeypatch, last, target_m):
    replies = replies_to(runtime, monkeypatch, *(bump(1e-6 * n) for n in range(1, 6)), last)
    assert [(number, reply.ok) for number, reply in replies.items()] == [
        (number, True) for number in range(6)
    ]
    assert runtime.loop.overrides.target[4] == pytest.approx(target_m)


def test_a_stop_does_not_wait_for_a_bump_and_cancels_the_arming_behind_it(runtime, monkeypatch):
    def after_the_stop(*arguments):
        until(lambda: runtime.loop.mode == "off")
        return local_bump(*arguments)

    monkeypatch.setattr("beamhelm.loops.orbit.targets.local_bump", after_the_stop)
    replies = replies_to(runtime, monkeypatch, bump(1e-6), CLOSE, SetMode(mode="off"))
    assert [(number, reply.ok) for number, reply in replies.items()] == [
        (1, False),
        (2, True),
        (0, True),
    ]
    assert (runtime.loop.mode, runtime.loop.writes) == ("off", 0)
