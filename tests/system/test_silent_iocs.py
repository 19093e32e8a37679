"""BPMs and IOCs that fall silent, freeze or restart. Each test looks at what the IOC received."""

import time

import numpy as np

from beamhelm.store.flight.recording import Recording
from rig.ioc import Ioc, record
from rig.ring_loop import both_protocols, closed, corrected, rearm, shift, tripped
from rig.toy_ring import ToyRing
from rig.waiting import until

# For the tests of which reads run to their deadline.
SLOW_READS = {"read_timeout_s": 2}


def records(s, since_s=0.0, until_s=np.inf):
    """Those of the ticks that began in this time."""
    recorded = Recording(s.folder / "state" / "orbit").records()
    return [record for record in recorded if since_s < record.wall_s <= until_s]


@both_protocols
def test_bad_bpms_are_masked_until_too_few_remain(site, pva):
    ring = ToyRing()
    s = site(ring, ring.database(without=["BPM001Y"]), pva=pva, guard=SLOW_READS)
    status = closed(s).service.status()
    assert status.masked == {"BPM001Y": "is not connected"}
    assert "SR:BPM001:Y" in status.reason
    # The PV that never connects is not waited for: a read would take the whole 2 s.
    assert status.tick_sum_s / status.ticks < 0.5

    s.ioc.put("SR:BPM002:X.SCAN", "Passive")
    s.ioc.put("SR:BPM003:X:ERR", float("nan"))
    s.ioc.put("SR:BPM004:Y.HIHI", -99)
    s.ioc.put("SR:BPM004:Y.HHSV", "MAJOR")
    status = s.service.wait(lambda status: len(status.masked) == 4)
    assert status.masked["BPM002X"] == "has not updated for 3 s"
    assert status.masked["BPM003X"] == "is in INVALID alarm"
    assert status.masked["BPM004Y"] == "is in MAJOR alarm"
    ring.disturb(s.ioc, ring.error_mm)
    until(lambda: np.allclose(ring.setpoints(s.ioc), 2 * ring.cure_mrad, atol=1e-3))

    s.ioc.put("SR:BPM005:X:ERR", float("nan"))
    tripped(s, "too few x BPMs remain, with 3 of 12 masked")


@both_protocols
def test_a_frozen_ioc_stops_the_writes_at_the_first_read_and_trips_if_it_lasts(site, pva):
    def freeze_until(condition):
        s.ioc.freeze()
        frozen_s = time.time()
        status = s.service.wait(lambda status: status.wall_s > frozen_s and condition(status))
        outages.append((frozen_s, status.wall_s))
        return status

    s, outages = closed(site(pva=pva, guard={"read_timeout_s": 0.5, "max_silence_s": 4})), []
    paused = freeze_until(lambda status: True)
    s.ioc.thaw()
    assert (paused.mode, paused.verdict) == ("closed", "held")
    assert "SR:CURRENT does not answer" in paused.reason
    shift(s)
    s.service.wait(lambda status: status.writes > paused.writes + 4 and corrected(status))

    status = freeze_until(lambda status: status.mode == "tripped")
    assert "SR:CURRENT does not answer, for over 4 s" in status.reason
    s.ioc.thaw()
    tripped(s)
    assert s.ring.puts(s.ioc) == status.writes
    rearm(s)

    s.service.stop()
    short, long = (records(s, *outage) for outage in outages)
    assert short
    assert not any(record.sent for record in short + long)
    # The IOC is no longer polled, or every read would run to its deadline.
    assert np.median([record.timings_s["read"] for record in long]) < 0.25


@both_protocols
def test_after_an_ioc_restart_readings_are_live_and_the_loop_waits(site, pva):
    s = closed(site(pva=pva))
    s.ioc.stop()
    assert "SR:" in s.service.wait(lambda status: status.mode == "tripped").reason
    s.ioc.start()
    s.service.ticks(1)
    status = s.service.wait(lambda status: not status.masked and not status.unconnected)
    np.testing.assert_allclose(status.sensors, 1e-3 * s.ring.error_mm, atol=2e-6)
    tripped(s)
    assert s.ring.puts(s.ioc) == 0
    rearm(s)


def test_a_frozen_ioc_of_a_few_bpms_is_masked_and_not_polled(site, stack, tmp_path):
    ring = ToyRing()
    spare = record("calc", "SR:BPM001:X", SCAN=".1 second", CALC="0", EGU="mm")
    other = stack.enter_context(Ioc(tmp_path, spare))
    guard = SLOW_READS | {"max_age_s": 9}
    s = site(ring, ring.database(without=["BPM001X"]), others=[other], guard=guard)
    s.service.wait(lambda status: status.sensors and not status.masked)
    other.freeze()
    s.service.wait(lambda status: status.masked == {"BPM001X": "does not answer"})
    before = s.service.ticks(2)
    after = closed(s).service.status()
    assert (after.tick_sum_s - before.tick_sum_s) / (after.ticks - before.ticks) < 0.5
    other.thaw()
    s.service.wait(lambda status: "answer" not in status.masked.get("BPM001X", ""))


def test_no_write_follows_a_read_that_took_long(site, stack, tmp_path):
    ring = ToyRing()
    spare = record("calc", "SR:BPM001:X", SCAN=".1 second", CALC="0", EGU="mm")
    other = stack.enter_context(Ioc(tmp_path, spare))
    s = site(ring, ring.database(without=["BPM001X"]), others=[other], guard=SLOW_READS)
    s.service.wait(lambda status: status.sensors and not status.unconnected)
    s.service.close_loop()
    s.service.wait(lambda status: status.writes > 5)
    other.freeze()
    s.service.wait(lambda status: status.masked.get("BPM001X") == "does not answer")
    s.service.stop()
    slow = [record for record in records(s) if record.timings_s["read"] > 1]
    assert slow
    assert not any(record.sent for record in slow)
