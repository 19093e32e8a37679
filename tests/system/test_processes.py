"""One writer, and what is left when a process dies."""

import os
import resource
import shutil
import signal
import time

import numpy as np
import psutil

from beamhelm.store.flight.recording import Recording
from rig.processes import freeze, frozen, has_exited, thaw
from rig.ring_loop import writing
from rig.service import Service
from rig.waiting import PATIENCE_S, until


def test_a_second_beamhelm_cannot_arm_the_same_correctors(site, stack, tmp_path):
    s = writing(site())
    (folder := tmp_path / "second").mkdir()
    s.ring.write_tables(folder)
    second = stack.enter_context(Service(folder, s.loops, [s.ioc]))
    second.wait(lambda status: not status.unconnected)
    refused = second.cli("mode", "orbit", "closed", "--yes")
    assert refused.returncode == 1
    assert "another Beamhelm loop is writing SR:COR001:X:SP" in refused.stderr
    assert "CA Repeater" not in s.service.log
    assert (s.service.status().mode, second.status().writes) == ("closed", 0)
    assert "another Beamhelm is running with this state_dir" in s.service.cli("run").stderr

    s.service.order("mode", mode="shadow")
    second.close_loop()
    second.wait(lambda status: status.writes > 2)


def test_a_worker_stops_writing_when_its_supervisor_is_killed(site):
    s = writing(site())
    (worker,) = s.service.workers()
    s.service.process.kill()
    s.service.process.wait()
    puts = s.ring.puts(s.ioc)
    until(lambda: has_exited(worker))
    assert s.ring.puts(s.ioc) <= puts + 1


def test_a_dead_worker_is_tripped_and_the_other_loop_goes_on(site):
    twin = '[loops.twin]\nkind = "orbit"\ndevices = "devices.csv"\nresponse = "response.csv"\n'
    s = writing(site(more=twin))
    (victim,) = [w for w in s.service.workers() if any("/twin/" in f.path for f in w.open_files())]
    victim.kill()
    status = s.service.wait(lambda status: status.mode == "tripped", "twin")
    assert "the worker died" in status.reason
    puts = s.ring.puts(s.ioc)
    until(lambda: s.ring.puts(s.ioc) > puts + 3)
    assert s.service.status().mode == "closed"
    assert not s.service.client.ready()

    assert s.service.cli("reset", "twin").returncode == 0
    status = s.service.ticks(2, "twin")
    assert status.mode == "shadow"
    assert "the worker died" in status.last_trip.message
    assert (s.folder / "state" / "twin" / "recording" / "00000001.trip").exists()


def test_a_loop_trips_when_its_supervisor_hangs(site):
    s = writing(site())
    with frozen(s.service.process):
        until(lambda: "no one could stop this loop" in s.service.log)
        thawed_s = time.time()
    status = s.service.wait(lambda status: status.mode == "tripped")
    assert status.last_trip.wall_s < thawed_s
    assert s.service.ticks(3).writes == status.writes == s.ring.puts(s.ioc)


def test_a_paused_worker_is_shown_and_reads_again_before_it_goes_on(site):
    s = writing(site())
    (worker,) = s.service.workers()
    freeze(worker)
    assert "stopped reporting" in s.service.wait(lambda status: not status.alive).reason
    assert not s.service.submit("step").ok
    s.ioc.put("SR:CURRENT", 0)
    puts = s.ring.puts(s.ioc)
    thaw(worker)
    s.service.wait(lambda status: status.mode == "tripped")
    assert s.ring.puts(s.ioc) <= puts + 1


def test_a_full_disk_stops_the_writes_and_not_the_service(site):
    s = writing(site())
    (worker,) = s.service.workers()
    unlimited = resource.RLIM_INFINITY
    worker.rlimit(resource.RLIMIT_FSIZE, (0, unlimited))
    status = s.service.wait(lambda status: status.mode == "tripped")
    assert "the flight recorder cannot write" in status.reason
    s.service.order("reset")
    assert "flight recorder" in s.service.submit("mode", mode="closed").message
    assert s.service.ticks(12).mode == "shadow"
    assert s.ring.puts(s.ioc) == status.writes
    s.service.order("adjust", enabled={"BPM001X": False})
    assert "will not survive a restart" in "".join(s.service.status().warnings)

    worker.rlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))
    s.service.wait(lambda status: not status.warnings)
    assert "enabled BPM001X" in (s.folder / "state" / "orbit" / "memo.json").read_text()
    until(lambda: not list((s.folder / "state" / "orbit").glob(".*draft")))
    writing(s, writes=5)
    s.service.order("mode", mode="shadow")
    assert_recorded(s)

    with frozen(worker):
        shutil.rmtree(s.folder / "state" / "orbit" / "recording")
    writing(s, writes=5).service.stop()
    assert sum(record.sent for record in Recording(s.folder / "state" / "orbit").records()) >= 5


def assert_recorded(s):
    """Each setpoint's puts are, in order, among the recorded ones."""
    records = list(Recording(s.folder / "state" / "orbit").records())
    written = np.array([record.written for record in records if record.written is not None])
    for recorded, received in zip(written.T, s.ring.received(s.ioc).values(), strict=True):
        remaining = iter((recorded / 1e-3).tolist())
        assert received
        assert all(value in remaining for value in received)


def test_after_kill_9_the_recording_holds_every_write_and_the_restart_is_in_shadow(site):
    s = site(period_s=0.01, run=False)
    for delay_s in np.random.default_rng(1).uniform(0, 0.3, 5):
        assert s.service.start().status().mode == "shadow"
        writing(s, writes=2)
        time.sleep(delay_s)
        s.service.kill()
        assert_recorded(s)
    assert " 0 ticks differ" in s.service.cli("replay").stdout


def test_sigterm_under_full_traffic_exits_cleanly_twenty_times(site):
    s = site(period_s=0.002, run=False)
    for turn in range(20):
        s.service.start()
        writing(s, writes=1)
        family = psutil.Process(s.service.process.pid).children(recursive=True)
        # systemd signals every process of the unit, and an operator only the first.
        (os.killpg if turn % 2 else os.kill)(s.service.process.pid, signal.SIGTERM)
        assert s.service.process.wait(PATIENCE_S) == 0
        until(lambda family=family: all(map(has_exited, family)))
    assert "Traceback" not in s.service.log
    assert "worker died" not in s.service.log
    assert_recorded(s)
