"""Which permits and holds must keep updating."""

import numpy as np
import pytest

from beamhelm.core.config.guard import Condition, GuardConfig
from beamhelm.core.snapshot import Snapshot
from beamhelm.core.wiring import Wiring
from beamhelm.engine.guard.conditions import Conditions
from beamhelm.engine.guard.freshness import Freshness


def failure_after(kind, period_s, updating, **keys):
    wiring = Wiring(**{kind: (Condition(pv="PV", min=0, **keys),)})
    conditions, freshness, stamp_s = Conditions(wiring, GuardConfig()), Freshness(1), 0.0
    for time_s in np.arange(0, 200, period_s).tolist():
        stamp_s += updating(time_s)
        snapshot = Snapshot(time_s, time_s, np.ones(1), np.zeros(1, np.int8), np.array([stamp_s]))
        freshness.observe(snapshot)
        conditions.observe(snapshot, freshness.advanced_s, {})
    return conditions.failures[0]


@pytest.mark.parametrize("period_s", [0.1, 2, 4])
def test_a_beam_current_that_freezes_fails_at_any_period(period_s):
    assert failure_after("permits", period_s, lambda time_s: True) == ""
    assert "not updated" in failure_after("permits", period_s, lambda time_s: time_s < 100)


@pytest.mark.parametrize("kind", ["permits", "holds"])
def test_a_gap_that_moves_and_then_rests_does_not(kind):
    assert failure_after(kind, 0.1, lambda time_s: 20 < time_s < 30) == ""
    assert "not updated" in failure_after(kind, 0.1, lambda time_s: time_s < 30, max_age_s=5)
