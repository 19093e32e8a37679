import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

from beamhelm.core.commands import MeasureResponse, Reset, Restore, SetMode
from beamhelm.store.flight.recording import Recording
from beamhelm.studies.replay import replay
from rig.recorded import RecordedLoop

PATHS = {"PYTHONPATH": os.pathsep.join(sys.path)}


def write_for_ever(folder):
    """Prints each tick that reaches the machine."""
    run = RecordedLoop(folder, budget=3e6).closed()
    run.machine.write = lambda approved, write=run.machine.write: (
        print(run.loop.number, flush=True),
        write(approved),
    )
    run.ticks(20_000)


def test_after_kill_9_every_write_is_on_record_and_the_next_start_finishes_the_segment(tmp_path):
    with subprocess.Popen(
        [sys.executable, __file__, "write_for_ever", tmp_path],
        env=os.environ | PATHS,
        stdout=subprocess.PIPE,
    ) as process:
        lines = [process.stdout.readline() for _ in range(150)]
        process.kill()
        written = {int(line) for line in [*lines, *process.stdout]}
    folder = tmp_path / "state" / "orbit" / "recording"

    def on_record():
        return {one.number for one in Recording(folder).records() if one.written is not None}

    assert {number for number in written if number >= min(on_record())} <= on_record()
    with RecordedLoop(tmp_path):
        pass
    assert max(written) in on_record()
    assert {path.suffix for path in folder.iterdir()} == {".sqlite", ""}


def test_a_log_that_ends_in_mid_entry_loses_only_that_entry(tmp_path):
    with RecordedLoop(tmp_path) as run:
        copy = shutil.copytree(run.ticks(5).folder, tmp_path / "copy")
    log = copy / "00000001.sqlite-log"
    data, counts = log.read_bytes(), []
    for size in range(len(data), 0, -97):
        log.write_bytes(data[:size])
        counts.append(len(list(Recording(copy).records())))
    assert counts == sorted(counts, reverse=True)
    assert set(counts) == set(range(6))


def test_a_tick_that_is_cut_off_from_its_outcome_replays_and_claims_no_false_write(tmp_path):
    """A kill, or a reader of the growing log, may come between the two entries of any tick."""
    with RecordedLoop(tmp_path) as run:
        log, verdicts = run.closed().folder / "00000001.sqlite-log", set()
        for number in range(3):
            tick = run.loop.tick()
            copy = shutil.copytree(run.folder, tmp_path / f"copy{number}")
            (copy / log.name).write_bytes(log.read_bytes()[:-1])
            *_, last = Recording(copy).records()
            assert (last.number, last.sent) == (tick.number, None if tick.sent else False)
            assert replay(Recording(copy)).first == []
            verdicts.add(tick.verdict)
    assert verdicts == {"waiting", "approved"}


def test_it_needs_no_shared_memory_which_nfs_lacks(tmp_path):
    with RecordedLoop(tmp_path) as run:
        names = {path.name for path in run.closed().ticks(30).folder.iterdir()}
        assert len(Recording(run.folder)) == 33
    assert names == {"00000001.sqlite", "00000001.sqlite-log", "reserve"}
    with closing(sqlite3.connect(run.folder / "00000001.sqlite")) as db:
        assert db.execute("PRAGMA journal_mode").fetchone() == ("delete",)
        assert db.execute("SELECT count(*) FROM ticks").fetchone() == (33,)


def test_a_reader_that_keeps_its_lock_stops_nothing(tmp_path):
    with RecordedLoop(tmp_path, budget=2e6) as run:
        run.closed().ticks(25)
        with closing(sqlite3.connect(run.folder / "00000001.sqlite")) as db:
            unfinished = db.execute("SELECT * FROM ticks")
            assert run.ticks(150).loop.mode == "closed"
            unfinished.close()
        run.ticks(100)
    assert [record.number for record in Recording(run.folder).records()] == list(range(1, 279))
    assert not list(run.folder.glob("*-log"))


def fill_the_disk(folder):
    """`folder / "disk"` is a small file system."""
    disk, seen = folder / "disk", {}

    def fill():
        with suppress(OSError), (disk / "filler").open("ab", buffering=0) as file:
            for _ in range(10_000):
                file.write(bytes(4096))

    def restore(run):
        assert run.recorder.problem
        assert run.recorder.has_reserve
        run.command(Restore(confirm=True)).until(lambda loop: not loop.procedure)
        return run.loop.outcome.message, float(abs(run.machine.setpoints).max())

    with RecordedLoop(folder, into=disk / "restore") as run:
        run.closed().ticks(20)
        fill()
        seen["trip"] = run.until(lambda loop: loop.mode == "tripped").loop.reason
        seen["restore"] = restore(run.ticks(30).command(Reset()))
        run.ticks(30).machine.setpoints += 2e-4
        seen["second restore"] = restore(run.ticks(3))
        (disk / "filler").unlink()
        seen["recovered"] = not run.ticks(15).recorder.problem and run.recorder.has_reserve
        seen["writes"] = run.loop.writes
    seen["recorded"] = sum(one.written is not None for one in Recording(run.folder).records())

    fill()
    with RecordedLoop(folder, into=disk / "restore") as run:
        run.ticks(3).loop.save_setpoints()
        run.machine.setpoints += 2e-4
        seen["after a restart"] = restore(run.ticks(3))
    last = replay(Recording(Recording(run.folder).segments[-1]))
    seen["replayed"] = last.writes == run.loop.writes, last.differing

    (disk / "filler").unlink()
    with RecordedLoop(folder, into=disk / "return") as run:
        run.ticks(3).command(MeasureResponse(confirm=True)).until(lambda loop: loop.writes)
        run.command(SetMode(mode="off"))
        fill()
        run.loop.note("info", "This uses up what is left of the log's last block. " * 100)
        run.recorder.note(run.loop.events)
        run.until(lambda loop: not loop.procedure)
        seen["way back"] = bool(run.recorder.problem), float(abs(run.machine.setpoints).max())
    print(json.dumps(seen))


def test_a_full_disk_trips_the_loop_but_leaves_room_for_a_restore_and_a_way_back(tmp_path):
    (tmp_path / "disk").mkdir()
    mount = ["unshare", "-Urm", "sh", "-c", 'mount -t tmpfs -o size=8m none "$0" && exec "$@"']
    mount.append(tmp_path / "disk")
    if not shutil.which("unshare") or subprocess.run([*mount, "true"], check=False).returncode:
        pytest.skip("this user cannot mount a small file system")
    command = [*mount, sys.executable, __file__, "fill_the_disk", tmp_path]
    seen = json.loads(subprocess.check_output(command, env=os.environ | PATHS))
    assert "the flight recorder cannot write" in seen["trip"]
    for case in ("restore", "second restore", "after a restart"):
        assert seen[case] == ["the saved setpoints are restored", pytest.approx(0, abs=1e-12)]
    assert seen["recovered"]
    assert seen["recorded"] == seen["writes"]
    assert seen["replayed"] == [True, 0]
    assert seen["way back"] == [True, pytest.approx(0, abs=1e-12)]


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
