"""What operators change and ask for while the service runs."""

import csv
import shutil
from contextlib import suppress

import h5py
import numpy as np
import pytest

from beamhelm.store.devices import read_devices
from beamhelm.store.flight.recording import Recording
from beamhelm.store.response import read_response
from rig.ring_loop import corrected
from rig.toy_ring import ToyRing
from rig.waiting import until


def succeed(s, *arguments):
    result = s.service.cli(*arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_changes_and_the_last_trip_survive_a_restart_with_their_history(site):
    s = site()
    succeed(s, "mask", "orbit", "BPM002X", "COR004Y", "--why", "cable swapped")
    succeed(s, "weight", "orbit", "BPM003X=4")
    succeed(s, "golden", "orbit")
    succeed(s, "bump", "orbit", "ID1", "BPM006X=0.05")
    assert "no device named 'BPM9'" in s.service.cli("mask", "orbit", "BPM9").stderr
    s.service.close_loop()
    until(lambda: abs(s.ioc.get("SR:BPM006:X") - s.ring.error_mm[5] - 0.05) < 0.002)
    assert s.ring.received(s.ioc)["COR004Y"] == []
    s.ioc.put("SR:COR004:Y:GAIN", 0)
    s.ioc.put("SR:COR004:Y:RB.CALC", "A+1")
    s.ioc.put("SR:COR004:Y:RB.PROC", 1)
    s.service.ticks(2)
    assert "for a setpoint of" in s.service.cli("unmask", "orbit", "COR004Y").stderr
    s.ioc.put("SR:CURRENT", 0)
    target = s.service.wait(lambda status: status.mode == "tripped").target

    s.service.kill()
    status = s.service.start().status()
    assert (status.mode, status.target) == ("shadow", target)
    shown = succeed(s, "status")
    assert "changed: enabled BPM002X is false, configured true" in shown
    assert "http 127.0.0.1) cable swapped" in shown
    assert "last tripped: permit SR:CURRENT reads 0" in shown
    succeed(s, "restore", "orbit")
    assert np.abs(s.ring.setpoints(s.ioc)).max() < 1e-9
    succeed(s, "revert", "orbit")
    assert s.service.status().changes == []


def test_a_rehearsal_is_not_restored_onto_other_pvs(site):
    s = site()
    s.service.ticks(3)
    s.service.order("golden")
    s.service.close_loop()
    s.service.stop()
    memo = s.folder / "state" / "orbit" / "memo.json"
    memo.write_text(memo.read_text().replace('"SR:', '"SIM:'))

    assert s.service.start().status().changes == []
    assert "nothing to restore" in s.service.submit("restore", confirm=True).message
    (copy,) = memo.parent.glob("memo-*.json")
    assert "golden orbit" in copy.read_text()


def test_a_bad_matrix_leaves_the_old_one_and_a_candidate_never_writes(site):
    s = site()
    s.service.close_loop()
    before = s.service.wait(corrected)
    (s.folder / "bad.csv").write_text("bpm,COR001X\nBPM001X,1\n")
    refused = s.service.cli("load", "orbit", "--response", s.folder / "bad.csv")
    assert refused.returncode == 1
    assert "bad.csv" in refused.stderr
    assert s.service.status().model_hash == before.model_hash

    s.ring.write_response(s.folder / "reversed.csv", -1)
    succeed(s, "load", "orbit", "--response", s.folder / "reversed.csv", "--candidate")
    status = s.service.wait(lambda status: status.candidate.ticks > 5 and status.rms_m)
    assert corrected(status)
    assert status.candidate.step_difference > 0

    s.ring.write_response(s.folder / "new.csv", 1.1)
    succeed(s, "load", "orbit", "--response", s.folder / "new.csv", "--controller", "svd")
    status = s.service.wait(lambda status: status.actor == "svd")
    assert (status.mode, status.trips) == ("closed", 0)
    assert status.model_hash != before.model_hash
    assert {change.what for change in status.changes} == {"controller", "response"}
    succeed(s, "revert", "orbit", "controller")
    status = s.service.wait(lambda status: status.actor == "least-squares")
    assert [change.what for change in status.changes] == ["response"]
    s.service.order("mode", mode="shadow")
    succeed(s, "revert", "orbit")
    assert (s.service.status().changes, s.service.status().model_hash) == ([], before.model_hash)
    assert " 0 ticks differ" in succeed(s, "replay", "orbit")


def test_the_response_is_measured_and_every_corrector_put_back(site):
    s = site(ToyRing(correctors=2), factor=0.5)
    s.ioc.put("SR:COR001:X:SP", 0.995)
    start = s.ring.setpoints(s.ioc)
    s.ioc.put("SR:INJECTION", "Top-up")
    assert "hold SR:INJECTION" in s.service.cli("response", "measure", "orbit").stderr
    s.ioc.put("SR:INJECTION", "Idle")

    out = s.folder / "measured.csv"
    succeed(s, "response", "measure", "orbit", "--out", out, "--average", 1, "--kick", 1)
    measured = read_response(out, read_devices(s.folder / "devices.csv"))
    np.testing.assert_allclose(measured, s.ring.response, atol=0.06)
    np.testing.assert_allclose(s.ring.setpoints(s.ioc), start, atol=1e-9)
    for values in s.ring.received(s.ioc).values():
        assert np.abs(np.diff(values)).max() <= 0.05
        assert max(values) <= 1

    for interrupt in (lambda: s.service.order("abort"), s.service.stop):
        s.service.order("measure", average=1000)
        until(lambda: s.ring.setpoints(s.ioc) != pytest.approx(start, abs=1e-9))
        interrupt()
        until(lambda: s.ring.setpoints(s.ioc) == pytest.approx(start, abs=1e-9))
        if s.service.process:
            assert "aborted" in s.service.wait(lambda status: status.outcome).outcome.message
    assert " 0 ticks differ" in succeed(s, "replay")


def test_a_recording_is_bounded_keeps_its_trip_replays_alone_and_exports(site):
    s = site(period_s=0.003, service="recording_mb = 1.5")
    s.service.order("mode", mode="closed", why="=HYPERLINK(1)")
    s.service.wait(corrected)
    s.ioc.put("SR:CURRENT", 0)
    s.service.wait(lambda status: status.mode == "tripped")
    folder = s.folder / "state" / "orbit" / "recording"
    s.service.order("reset")
    s.ioc.put("SR:CURRENT", 200)
    until(lambda: s.service.submit("mode", mode="closed").ok)
    sizes, first = [], int(Recording(folder).segments[-1].stem)

    def rolled_over():
        # The recorder may delete a file between the listing and the look at its size.
        with suppress(FileNotFoundError):
            sizes.append(sum(entry.stat().st_size for entry in folder.iterdir()))
        return int(Recording(folder).segments[-1].stem) > first + 20

    until(rolled_over)
    s.service.stop()
    assert max(sizes) < 1.5e6
    recording = Recording(folder)
    assert [record.reason for record in recording.records() if record.verdict == "tripped"]
    assert any(event.origin == "the service's shutdown" for event in recording.events())

    alone = shutil.copy(recording.segments[-2], s.folder / "alone.sqlite")
    (s.folder / "devices.csv").unlink()
    (s.folder / "response.csv").unlink()
    assert " 0 ticks differ" in succeed(s, "replay", alone)
    s.ring.write_response(s.folder / "other.csv", 2)
    assert "was proposed at" in succeed(s, "replay", "orbit", "--response", s.folder / "other.csv")

    succeed(s, "export", "orbit", s.folder / "out.csv")
    succeed(s, "export", "orbit", s.folder / "out.h5")
    assert "exists already" in s.service.cli("export", "orbit", s.folder / "out.h5").stderr
    with (s.folder / "out.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["sent"] == "yes"]
    with h5py.File(s.folder / "out.h5") as file:
        written = file["written"][:][file["sent"].asstr()[:] == "yes"]
        assert len(file["tick"]) == len(recording)
    assert [float(row["written:COR001X"]) for row in rows] == written[:, 0].tolist()
    assert 1e3 * written[-1] == pytest.approx(s.ring.setpoints(s.ioc))


def test_a_setting_survives_a_restart_until_the_file_is_edited(site):
    s = site()
    succeed(s, "set", "orbit", "plane.y=off", "--by", "Ada")
    succeed(s, "weight", "orbit", "BPM003X=4")
    assert "plane.y = off (configured on)" in succeed(s, "set", "orbit")
    s.service.stop()
    table = s.folder / "devices.csv"
    header, *rows = table.read_text().splitlines()
    rows = [f"{row},{2 if row.startswith('BPM003X') else ''}" for row in rows]
    table.write_text("\n".join([f"{header},weight", *rows]))

    status = s.service.start().wait(lambda status: status.events)
    assert [(one.what, one.value, one.by) for one in status.changes] == [("plane.y", "off", "Ada")]
    assert "edited, and now applies to weight BPM003X" in status.events[0].message
