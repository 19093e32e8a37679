"""Self-tuning gains on a real IOC: switched on with `set`, shown by `modes`, and replayed."""

import json

from rig.ring_loop import corrected


def test_gains_fall_on_a_quiet_ring_and_the_recording_replays(site):
    service = site().service
    service.close_loop()
    service.wait(corrected)
    assert service.cli("set", "orbit", "gain=auto", "cut.y=0.5").returncode == 0
    service.wait(lambda status: max(status.spectrum["x"].gains) < 0.2 and status.mode == "closed")
    shown = service.cli("modes", "orbit").stdout
    assert "x: 4 of 4 modes are above the cut of 0.0001" in shown
    assert shown.count("-- cut --") == 1
    spectrum = json.loads(service.cli("modes", "orbit", "--json").stdout)["spectrum"]
    assert spectrum["y"]["gains"][-1] == 0
    service.stop()
    assert "; 0 ticks differ" in service.cli("replay", "orbit").stdout
