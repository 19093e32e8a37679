"""The short form of the simulated week, with its disturbances coming forty times as often."""

import pytest

from rig.operation import EVERY_S, Operation


@pytest.mark.parametrize("gain", [0.5, "auto"])
def test_ordinary_operation_never_trips_or_loses_a_healthy_bpm(ring, gain):
    log = Operation(ring, seed=0, gain=gain, haste=40).run(900)
    assert log.events.keys() == EVERY_S.keys()
    assert log.trips == []
    assert log.longest_out_s < 60
    assert log.longest_idle_s < 20
