"""A worker's loop with all that surrounds it, on a ring in memory."""

from dataclasses import replace

import pytest

from beamhelm.core.commands import Load, MeasureResponse, Preset, Preview, SetMode
from beamhelm.core.config.file import load_config
from beamhelm.daemon.runtime import LoopRuntime
from beamhelm.engine.measurement import ResponseMeasurement
from beamhelm.engine.memory import MemoryMachine
from rig.recorded import ORBIT
from rig.toy_ring import ToyRing

CLOSE = SetMode(mode="closed", confirm=True)


@pytest.fixture
def runtime(tmp_path, monkeypatch):
    ring = ToyRing()

    def machine(wiring, _):
        made = MemoryMachine(wiring, lambda k, _: (1e-3 * ring.error_mm + ring.response @ k, {}))
        made.close = lambda: None
        return made

    monkeypatch.setattr("beamhelm.daemon.runtime.EpicsMachine", machine)
    ring.write_tables(tmp_path)
    (tmp_path / "beamhelm.toml").write_text(ORBIT)
    config = load_config(tmp_path / "beamhelm.toml")
    runtime = LoopRuntime(
        "orbit", config.loop("orbit"), config.service, lambda event: None, None, {}
    )
    run(runtime, 4)
    yield runtime
    runtime.close()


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
