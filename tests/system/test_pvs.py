"""A running service, watched and steered through its own PVs by pyepics."""

import numpy as np
import pytest

from rig.pv_client import pyepics
from rig.waiting import until


def test_an_orbit_loop_is_watched_and_set_through_pvs(site):
    s = site(service="set_from_pvs = true")
    s.service.wait(lambda status: status.spectrum)
    with pyepics(s.service.environment) as call:

        def value(suffix):
            return call("read", f"BH:orbit:{suffix}")["value"]

        def put(suffix, given):
            call("put", f"BH:orbit:{suffix}", given)
            return value("Reply-Sts")

        orbit = until(lambda: (got := call("read", "BH:orbit:OrbitY-Mon"))["severity"] == 0 and got)
        assert orbit["units"] == "um"
        np.testing.assert_allclose(orbit["value"], 1e3 * s.ring.error_mm[12:], atol=5)
        singular = np.linalg.svd(s.ring.response[:12, :4], compute_uv=False)
        expected = singular / np.linalg.norm(s.ring.response, 2)
        until(lambda: value("SingularValuesX-Mon") == pytest.approx(expected, rel=1e-3))
        s.service.order("preset", do="save", name="first")

        s.service.close_loop()
        until(lambda: value("KickX-Mon") == pytest.approx(1e3 * s.ring.cure_mrad[:4], abs=1))
        put("gain:x-SP", 0.25)
        until(lambda: value("gain:x-SP") == s.service.status().settings["gain.x"] == 0.25)
        assert "takes a number from" in put("gain:x-SP", 50)
        put("Mask-Cmd", "bpm002*")
        until(lambda: value("BpmUsedY-Mon") == [1, 0] + [1] * 10)
        put("BpmEnableX-SP", [1] * 11 + [0])
        s.service.wait(lambda status: set(status.masked) == {"BPM002Y", "BPM012X"})
        put("Bump-Cmd", "small BPM005X=0.02")
        until(lambda: value("TargetX-Mon")[4] == pytest.approx(20, abs=0.1))
        assert "a PV cannot confirm" in put("Bump-Cmd", "large BPM005X=5")
        assert "may only stop" in put("Mode-Sel", "closed")
        changes = s.service.status().changes
        assert "bump large" not in [change.what for change in changes]
        assert all(change.origin.startswith("pv 127.0.0.1") for change in changes)

        put("Preset-SP", "first")
        until(lambda: value("Preset-SP") == "first@1")
        until(lambda: value("gain:x-SP") == 0.5 and not any(value("TargetX-Mon")))
        assert s.service.status().mode == "closed"
