"""Steps that the tests of faults take on a site's orbit loop."""

import numpy as np
import pytest

from rig.waiting import until

both_protocols = pytest.mark.parametrize("pva", [False, True], ids=["ca", "pva"])


def corrected(status, within_m=2e-6):
    planes_m = status.rms_m.values()
    return status.mode == "closed" and len(planes_m) == 2 and max(planes_m) < within_m


def writing(s, writes=2):
    s.service.close_loop()
    start = s.service.status().writes
    s.service.wait(lambda status: status.writes >= start + writes)
    return s


def closed(s):
    s.service.close_loop()
    s.service.wait(corrected)
    return s


def tripped(s, *reasons):
    """The trip has these reasons, latches, and ends the writes."""
    status = s.service.wait(lambda status: status.mode == "tripped")
    for reason in reasons:
        assert reason in status.reason
    s.service.ticks(1)
    puts = s.ring.puts(s.ioc)
    assert s.service.ticks(3).mode == "tripped"
    assert s.ring.puts(s.ioc) == puts
    return status


def shift(s, mrad=0.03):
    """A disturbance that every corrector is needed for."""
    s.ring.disturb(s.ioc, s.ring.response @ np.full(len(s.ring.correctors), mrad))


def rearm(s):
    s.service.order("reset")
    until(lambda: s.service.submit("mode", mode="closed", confirm=True).ok)
    s.service.wait(corrected)
