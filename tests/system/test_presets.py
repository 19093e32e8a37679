"""Loading files and presets into a running loop, and what a restart keeps of them."""

import json
import os
from pathlib import Path

import numpy as np


def state(s):
    status = s.service.status()
    changes = {change.what for change in status.changes}
    weights = {c.what: c.value for c in status.changes if c.what.startswith("weight")}
    masked = {name for name, who in status.excluded.items() if who in ("operator", "plane")}
    return (status.model_hash, status.target, masked, weights, status.settings), changes


def test_a_preset_switches_as_a_whole_outlives_a_restart_and_is_reverted(site):
    s = site()
    s.service.wait(lambda status: status.verdict == "approved")
    configured, _ = state(s)
    s.service.order("preset", do="save", name="plain")
    s.ring.write_response(s.folder / "low-alpha.csv", 1 + 1 / 7)
    s.service.order("load", response=s.folder / "low-alpha.csv")
    s.service.order("golden", orbit_m={"BPM003X": 2e-5}, confirm=True)
    s.service.order("offsets", offsets_m={"BPM004Y": -1e-5}, confirm=True)
    s.service.order("adjust", enabled={"BPM001X": False}, weights={"BPM002X": 3})
    s.service.order("set", values={"plane.y": "off"})
    special, _ = state(s)
    saved = s.service.cli("preset", "save", "orbit", "Low alpha", "--by", "Ada", "--why", "run 4")
    assert "saved as Low alpha@1" in saved.stdout, saved.stderr
    (s.folder / "low-alpha.csv").unlink()

    differences = s.service.order("preset", do="diff", name="plain").data["differences"]
    assert "matrix: differs by 14.3% rms" in differences
    assert "golden orbit: differs by up to 0.02 mm, at BPM003X" in differences
    assert "enabled BPM001X: true in plain@1, false in the loop" in differences
    assert "offsets: differs by up to 0.01 mm, at BPM004Y" in differences

    s.service.close_loop()
    assert s.service.submit("preset", do="load", name="plain", ask=True).needs_confirmation
    assert state(s)[0] == special
    s.service.order("preset", do="load", name="PLAIN", confirm=True)
    assert state(s) == (configured, {"preset", "response"})
    s.service.order("preset", do="load", name="low alpha@1", confirm=True)
    assert (state(s)[0], s.service.ticks(3).mode) == (special, "closed")
    listed = s.service.order("preset", do="list").message.splitlines()
    assert listed[1].endswith("Ada  run 4  (loaded)")

    s.service.kill()
    s.ring.write_response(s.folder / "response.csv", 0.9)
    s.service.start()
    assert (state(s)[0], s.service.status().preset) == (special, "Low alpha@1")
    assert "the preset's stays" in s.service.log
    s.ring.write_response(s.folder / "response.csv")
    s.service.order("adjust", enabled={"BPM007X": False})
    s.service.order("revert", keys=["preset"], confirm=True)
    assert state(s)[1] == {"enabled BPM007X"}
    assert state(s)[0][:2] == configured[:2]
    assert not list((s.folder / "state" / "orbit" / "loaded").iterdir())
    s.service.stop()
    assert " 0 ticks differ" in s.service.cli("replay").stdout


def test_a_restart_keeps_a_loaded_matrix_or_says_that_the_golden_orbit_had_another(site):
    s = site()
    s.ring.write_response(s.folder / "new.csv", 1.1)
    s.service.order("load", response=s.folder / "new.csv")
    s.service.order("golden", orbit_m={"BPM003X": 2e-5}, confirm=True)
    loaded = state(s)
    s.service.stop()
    assert not s.service.start().status().warnings
    assert state(s) == loaded

    s.service.stop()
    s.ring.write_response(s.folder / "response.csv", 0.9)
    (warning,) = s.service.start().status().warnings
    assert "set with another matrix, and still in force: golden orbit" in warning
    assert state(s)[1] == {"golden orbit"}
    s.service.close_loop()
    assert not s.service.status().warnings


def test_a_file_that_cannot_be_read_is_refused_and_the_loop_goes_on(site):
    s = site()
    s.service.close_loop()
    os.mkfifo(s.folder / "pipe.csv")
    for key, path, cause in [
        ("response", "a\0b.csv", "is not a file name"),
        ("response", "/dev/zero", "not a regular file"),
        ("response", s.folder / "pipe.csv", "not a regular file"),
        ("model", "a\0b", "not a model bundle"),
    ]:
        assert cause in s.service.submit("load", **{key: path}).message
    assert "there is no preset '../x'" in s.service.submit("preset", do="load", name="../x").message
    status = s.service.ticks(2)
    assert (status.mode, status.changes) == ("closed", [])

    s.service.order("preset", do="save", name="edited")
    path = s.folder / "state/orbit/presets/edited@1/values.json"
    edited = json.loads(path.read_text())
    edited["values"]["offsets"] = {"BPM01X": 1e-5}
    path.write_text(json.dumps(edited), "utf-8-sig")
    reply = s.service.order("preset", do="load", name="edited", confirm=True)
    assert "no longer has them: offsets at BPM01X" in reply.message


def test_a_memo_with_an_overflowed_bump_loses_only_that_bump(site):
    s = site(run=False)
    memo = json.loads((Path(__file__).parents[1] / "data/version-1/memo.json").read_text())
    event = memo["changes"]["weight BPM002X"]["event"]
    # As the first release wrote it, after a bump of 1e308.
    memo["changes"]["bump huge"] = {"value": {"BPM001X": None, "BPM002X": 1e308}, "event": event}
    memo["changes"]["bump sound"] = {"value": {"BPM001X": 1e-5}, "event": event}
    (folder := s.folder / "state" / "orbit").mkdir(parents=True)
    (folder / "memo.json").write_text(json.dumps(memo))
    status = s.service.start().status()
    assert [change.what for change in status.changes] == ["weight BPM002X", "bump sound"]
    assert np.abs(status.target).max() == 1e-5
    assert "SR:CURRENT" in status.last_trip.message
    assert "impossible numbers: bump huge" in s.service.log
    (copy,) = folder.glob("memo-*.json")
    assert json.loads(copy.read_text()) == memo
    assert (
        json.loads((folder / "memo.json").read_text())["restore_points"]["armed"] == memo["saved"]
    )


def test_a_preset_asks_before_it_uses_a_device_that_the_table_has_since_disabled(site):
    s = site()
    s.service.order("preset", do="save", name="old")
    s.service.stop()
    header, *rows = (s.folder / "devices.csv").read_text().splitlines()
    rows = [f"{row},{not row.startswith('COR002X')}" for row in rows]
    (s.folder / "devices.csv").write_text("\n".join([f"{header},enabled", *rows]))
    reply = s.service.start().submit("preset", do="load", name="old")
    assert reply.needs_confirmation
    assert "it uses what the table disables: COR002X" in reply.message
