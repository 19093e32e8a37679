"""What healthy IOCs do that a simulator does not, over the wire."""

import re

import numpy as np

from rig.ioc import record
from rig.ring_loop import corrected
from rig.toy_ring import ToyRing
from rig.waiting import until

DAC_MRAD = 0.0005


def settled(status):
    return corrected(status, within_m=5e-6)


def test_bpms_that_post_only_on_change_and_setpoints_that_round(site):
    ring = ToyRing(noise_mm=0)
    monitors = ring.monitors().replace(".1 second", "Passive")
    monitors = re.sub(r'(field\(INP[A-L], "[^"]+)', r"\1 CP", monitors)
    rounding = {"CALC": f"NINT(A/{DAC_MRAD})*{DAC_MRAD}"}
    extra = "".join(
        record("calcout", f"{pv}:SUPPLY", OUT=f"{pv}:SP.VAL NPP", **rounding)
        for pv in map(ring.pv, ring.correctors)
    )
    s = site(ring, ring.supplies() + monitors, extra, guard={"max_age_s": 3600})
    checked = s.service.cli("check")
    assert checked.returncode == 0
    assert "taken to post only on change" in checked.stdout
    until(lambda: s.service.submit("mode", mode="closed").ok)
    s.service.wait(settled)
    ring.disturb(s.ioc, ring.response @ np.full(8, 0.02))
    until(lambda: np.allclose(ring.setpoints(s.ioc), ring.cure_mrad - 0.02, atol=2e-3))
    counts = ring.setpoints(s.ioc) / DAC_MRAD
    np.testing.assert_allclose(counts, counts.round(), atol=1e-6)
    assert s.service.status().trips == 0


def test_a_status_pv_a_feed_forward_and_a_hand_over(site):
    extra = record("mbbo", "SR:STATE", VAL=1, PINI="YES", ZRST="Off", ONST="On")
    extra += record("ao", "SR:FF", VAL=0.02, PINI="YES", EGU="mrad", FLNK="SR:COR002:X:RB")
    extra += record("calc", "SR:COR002:X:RB", INPB="SR:FF", CALC="A+B")
    s = site(extra=extra, run=False)
    table = s.folder / "devices.csv"
    cells = {"name": "status_pv,status_value,offset_pv", "COR001X": "SR:STATE,on,"}
    cells["COR002X"] = ",,SR:FF"
    rows = table.read_text().splitlines()
    table.write_text("".join(f"{row},{cells.get(row.split(',')[0], ',,')}\n" for row in rows))
    config = s.service.config
    config.write_text(config.read_text().replace('"Idle"', '"Idle", hands_over = true'))
    s.service.start().close_loop()
    s.service.wait(settled)

    s.ioc.put("SR:STATE", "Off")
    out = {"COR001X": "is out, as SR:STATE reads Off and must be = on"}
    status = s.service.wait(lambda status: status.masked == out)
    puts = len(s.ring.received(s.ioc)["COR001X"])
    s.service.wait(lambda later: later.writes > status.writes + 3)
    assert len(s.ring.received(s.ioc)["COR001X"]) <= puts + 1
    s.ioc.put("SR:STATE", "On")
    s.service.wait(lambda status: not status.masked)

    s.ioc.put("SR:INJECTION", "Top-up")
    s.service.wait(lambda status: "SR:INJECTION" in status.reason)
    s.ioc.put("SR:COR003:Y:SP", 0.3)
    s.ioc.put("SR:INJECTION", "Idle")
    s.service.wait(lambda status: "others moved COR003Y" in status.reason)
    assert s.ioc.get("SR:COR003:Y:SP") == 0.3
    assert s.service.submit("mode", mode="closed").needs_confirmation
    s.service.close_loop()
    assert s.service.wait(settled).trips == 0
