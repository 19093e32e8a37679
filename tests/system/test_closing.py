"""The loop closes on a real IOC, from nothing but the three documented files."""

import json

import httpx
import numpy as np
import pytest

from rig.ioc import Ioc, record
from rig.ring_loop import corrected
from rig.service import Service
from rig.toy_ring import ToyRing
from rig.waiting import until

MINIMAL = """
[loops.orbit]
kind = "orbit"
period_s = 0.1
controller = "least-squares"
devices = "devices.csv"
response = "response.csv"
permits = [{ pv = "SR:CURRENT", min = 5.0 }]
"""


def test_the_documented_files_close_the_loop_on_a_real_ioc(tmp_path):
    ring = ToyRing()
    ring.write_tables(tmp_path)
    with Ioc(tmp_path, ring.database()) as ioc, Service(tmp_path, MINIMAL, [ioc]) as service:
        assert service.cli("check").returncode == 0
        assert service.ticks(5).mode == "shadow"
        assert ring.puts(ioc) == 0

        url = f"{service.client.url}/api/loops/orbit/mode"
        assert (
            httpx.put(url, json={"mode": "closed"}, trust_env=False, timeout=60).status_code == 401
        )
        closing = service.cli("mode", "orbit", "closed")
        assert "the orbit rms should go in x from" in closing.stdout, closing.stderr
        service.wait(corrected)

        np.testing.assert_allclose(ring.setpoints(ioc), ring.cure_mrad, atol=1e-3)
        status = json.loads(service.cli("status", "--json").stdout)["orbit"]
        assert (status["mode"], status["trips"]) == ("closed", 0)
        metrics = httpx.get(f"{service.client.url}/metrics", trust_env=False, timeout=60).text
        assert 'beamhelm_orbit_rms_meters{loop="orbit",plane="x"}' in metrics
        assert not any("torch" in m.path for w in service.workers() for m in w.memory_maps())
        assert service.stop() == 0
    assert (tmp_path / "state" / "token").read_text().strip() not in service.log


@pytest.mark.parametrize("pva", [False, True], ids=["ca", "pva"])
def test_waveform_elements_are_read_and_written(site, pva):
    ring = ToyRing()
    extra = record("waveform", "SR:SPARE", FTVL="DOUBLE", NELM=4, EGU="mrad", FLNK="SR:PICK")
    extra += record(
        "subArray", "SR:PICK", FTVL="DOUBLE", MALM=4, NELM=1, INDX=2, INP="SR:SPARE", FLNK="SR:PASS"
    )
    extra += record("ao", "SR:PASS", OMSL="closed_loop", DOL="SR:PICK", OUT="SR:COR001:X:SP PP")
    extra += record(
        "compress", "SR:ORBIT", ALG="Circular Buffer", NSAM=2, INP="SR:BPM001:X", EGU="mm"
    )
    extra += record("calc", "SR:BPM001:X", FLNK="SR:ORBIT")
    s = site(ring, extra=extra, pva=pva, run=False)
    s.ioc.put("SR:SPARE", [0.7, 0.8, 0.0])
    table = s.folder / "devices.csv"
    text = table.read_text().replace("SR:COR001:X:SP", "SR:SPARE[2]")
    # The second of these is beyond the elements that the waveform holds, though not its capacity.
    table.write_text(
        text.replace("SR:BPM001:X,", "SR:ORBIT[1],").replace("SR:BPM001:Y,,mm", "SR:SPARE[3],,mm")
    )
    s.ioc.put("SR:SPARE.EGU", "")
    s.service.start().close_loop()
    status = s.service.wait(corrected)
    assert status.masked == {"BPM001Y": "has too few elements"}
    assert s.ioc.get_all("SR:SPARE") == pytest.approx([0.7, 0.8, ring.cure_mrad[0]], abs=1e-3)


def test_arming_starts_from_the_present_setpoints_and_restore_returns_without_beam(site):
    s = site()
    s.ioc.put("SR:COR002:X:SP", 0.08)
    s.service.close_loop()
    s.service.wait(corrected)
    received = s.ring.received(s.ioc)["COR002X"]
    assert received[1] == pytest.approx(0.08, abs=1e-3)

    s.ioc.put("SR:CURRENT", 0)
    s.service.wait(lambda status: status.mode == "tripped")
    assert "reset it first" in s.service.cli("restore", "orbit").stderr
    assert s.service.cli("reset", "orbit").returncode == 0
    restored = s.service.cli("restore", "orbit")
    assert "were saved 0:00:" in restored.stdout
    assert "with beam the orbit would change by" in restored.stdout
    assert restored.returncode == 0
    np.testing.assert_allclose(s.ring.setpoints(s.ioc), [0, 0.08, 0, 0, 0, 0, 0, 0], atol=1e-9)
    assert np.abs(np.diff(s.ring.received(s.ioc)["COR002X"])).max() <= 0.05
    assert s.service.status().mode == "shadow"


def test_step_makes_exactly_the_previewed_correction(site):
    s = site()
    until(lambda: s.service.submit("preview").ok)
    previewed = json.loads(s.service.cli("preview", "orbit", "--json").stdout)["step"]
    assert s.service.cli("step", "orbit").returncode == 0
    assert s.service.ticks(5).mode == "shadow"
    assert s.ring.puts(s.ioc) == 1
    np.testing.assert_allclose(
        s.ring.setpoints(s.ioc), 1e3 * np.array([*previewed.values()]), atol=5e-4
    )
    np.testing.assert_allclose(s.ring.setpoints(s.ioc), s.ring.cure_mrad / 2, atol=1e-3)


def test_a_large_move_needs_confirming_and_holding_the_present_orbit_does_not(site):
    s = site(ToyRing(kick_mrad=0.45))
    refused = s.service.cli("mode", "orbit", "closed")
    assert refused.returncode == 1
    assert "large move" in refused.stderr
    assert "--yes" in refused.stderr
    assert (s.service.status().mode, s.ring.puts(s.ioc)) == ("shadow", 0)

    assert s.service.cli("golden", "orbit").returncode == 0
    assert s.service.cli("mode", "orbit", "closed").returncode == 0
    s.service.wait(lambda status: status.writes > 8)
    assert np.abs(s.ring.setpoints(s.ioc)).max() < 1e-3


def test_check_reports_every_kind_of_mismatch_and_arming_agrees(site):
    ring = ToyRing()
    extra = record("calc", "SR:BPM002:X", EGU="um")
    extra += record("calc", "SR:BPM003:X", HIHI=-99, HHSV="INVALID")
    extra += record("ao", "SR:COR001:X:SP", ASG="LOCKED")
    extra += record("ao", "SR:COR002:X:SP", DRVL=-0.5, DRVH=0.5)
    extra += record("calc", "SR:COR003:X:RB", CALC="A+0.2")
    extra += record("ao", "SR:COR004:X:SP", PINI="NO")
    extra += record("waveform", "SR:BPM004:X", FTVL="DOUBLE", NELM=5)
    access = "ASG(DEFAULT) { RULE(1, WRITE) }\nASG(LOCKED) { RULE(1, READ) }\n"
    s = site(ring, ring.database(without=["BPM001X", "BPM004X"]), extra, access=access)
    result = s.service.cli("check")
    assert result.returncode == 1
    lines = {line.split()[2]: line for line in result.stdout.splitlines()}
    for pv, text in {
        "SR:BPM001:X": "is not connected",
        "SR:BPM002:X": "has EGU 'um', but the table says 'mm'",
        "SR:BPM003:X": "is in INVALID alarm",
        "SR:BPM004:X": "is an array of 5",
        "SR:COR001:X:SP": "gives no write access",
        "SR:COR002:X:SP": "tighter limits in DRVL/DRVH, which apply: -0.5 mrad to 0.5 mrad",
        "SR:COR003:X:RB": "reads 0.2 mrad for a setpoint of 0 mrad",
        "SR:COR004:X:RB": "is in INVALID alarm",
        "SR:BPM005:X": f":{s.ioc.port}",
    }.items():
        assert text in lines[pv]
    assert 5 <= float(lines["SR:BPM005:X"].split()[4]) <= 12
    assert "gives no write access" in s.service.submit("mode", mode="closed", confirm=True).message
    assert s.ring.puts(s.ioc) == 0
