"""What real sites' IOCs do, and our simulator does not."""

import shutil
import subprocess

import pytest

from rig.ioc import record
from rig.service import BEAMHELM
from rig.toy_ring import ToyRing

KNOB = """
[loops.{name}]
kind = "feedback"
devices = "{name}.csv"
response = "knob-response.csv"
permits = [{{ pv = "{prefix}SR:CURRENT", min = 5.0 }}]
"""


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize("pva", [False, True])
def test_text_pvs_and_a_sites_units_serve_a_closed_loop(site, pva):
    ring, prefix = ToyRing(), "pva://" * pva
    database = ring.database().replace('"mm"', '"millimeter"').replace('"mrad"', '"[mrad]"')
    extra = record("stringin", "SR:MODE", VAL="Opération", PINI="YES")
    extra += record("stringin", "SR:ENERGY", VAL="2.4", PINI="YES")
    extra += record("waveform", "SR:STATE", FTVL="CHAR", NELM=80)
    extra += record("ai", "SR:SIZE", VAL=30, PINI="YES", EGU="µm")
    s = site(ring, database, extra, pva, run=False)
    permits = ['MODE", equals = "OPÉRATION"', 'ENERGY", min = 2', 'SIZE", max = 50']
    listed = "".join(f'{{ pv = "{prefix}SR:{one} }}, ' for one in permits)
    edit(s.service.config, "permits = [", f"permits = [{listed}")
    edit(s.service.config, 'INJECTION", equals = "Idle"', 'STATE", equals = "Stored"')
    s.ioc.put("SR:STATE", list(b"Stored\0"))

    checked = s.service.cli("check")
    assert checked.returncode == 0, checked.stdout + checked.stderr
    assert "µm" in checked.stdout
    s.service.start().close_loop()
    s.service.wait(lambda status: status.writes > 1)
    s.ioc.put("SR:STATE", list(b"Filling\0"))
    assert s.service.wait(lambda status: "reads 'Filling'" in status.reason).mode == "closed"
    s.ioc.put("SR:MODE", "Studies")
    assert "reads 'Studies'" in s.service.wait(lambda status: status.mode == "tripped").reason


def test_check_takes_loops_of_both_protocols_in_turn(site):
    prefixes = {"second": "pva://", "third": ""}
    more = "".join(KNOB.format(name=name, prefix=prefix) for name, prefix in prefixes.items())
    s = site(pva=True, more=more, run=False)
    edit(s.service.config, s.loops.removesuffix(more), KNOB.format(name="first", prefix=""))
    (s.folder / "knob-response.csv").write_text("name,K\nB,1\n")
    for name, prefix in (prefixes | {"first": ""}).items():
        (s.folder / f"{name}.csv").write_text(
            f"name,kind,pv,min,max,max_step,target\nB,sensor,{prefix}SR:BPM001:X,,,,0\n"
            f"K,actuator,{prefix}SR:COR001:X:SP,-1,1,0.05,\n"
        )
    checked = s.service.cli("check")
    assert "9 PVs: 0 failures" in checked.stdout, checked.stdout + checked.stderr


def test_check_says_when_the_iocs_see_no_user_name(site):
    as_nobody = ["unshare", "--map-user=54321"]
    if not shutil.which("unshare") or subprocess.run([*as_nobody, "true"], check=False).returncode:
        pytest.skip("user namespaces are not available")
    rules = "UAG(ops) {operator} ASG(DEFAULT) { RULE(1, READ) RULE(1, WRITE) { UAG(ops) } }\n"
    service = site(access=rules, run=False).service
    command = [*as_nobody, *BEAMHELM, "check", "--config", service.config]
    checked = subprocess.run(command, env=service.environment, capture_output=True, check=False)
    assert b"gives no write access" in checked.stdout
    assert b"uid 54321 is not in /etc/passwd" in checked.stdout
