import json

import httpx
import pytest

from beamhelm.core.config.file import load_config
from rig.waiting import until


def test_after_kill_9_the_history_shows_who_did_what_and_that_the_service_died(site):
    s = site()

    def get(path, **query):
        url = f"{s.service.client.url}/api/loops/orbit/{path}"
        return httpx.get(url, params=query, trust_env=False, timeout=60)

    assert s.service.cli("mode", "orbit", "closed", "--yes", "--by", "Ana").returncode == 0
    s.service.wait(lambda status: status.writes > 3)
    until(lambda: get("history", kind="command").json())
    s.service.kill()
    assert "mode closed" in s.service.cli("history", "orbit", "--search", "ana").stdout
    s.service.start()
    until(lambda: get("history", kind="trip").json())
    s.service.wait(lambda status: None not in status.setpoints)
    s.service.stop()
    events = json.loads(s.service.cli("history", "orbit", "--since", "1h", "--json").stdout)
    assert [(one["kind"], one["by"]) for one in events if one["kind"] in ("command", "trip")] == [
        ("command", "Ana"),
        ("trip", ""),
    ]
    report = s.service.cli("report", "orbit", "--out", "-").stdout
    assert "the service died" in report
    assert "Ana: mode closed" in report
    assert "no loop" in s.service.cli("history", "orbt").stderr

    s.service.start()
    (crash,) = get("history", search="DIED").json()
    assert "the service died with the loop closed" in crash["message"]
    assert {"key": "sensor:BPM001X", "unit": "mm", "scale": 1e-3} in get("series").json()
    trend = get("series/trend", key="setpoint:COR001X").json()
    # Just after a start, a step of the trend may end before any PV has connected.
    *_, last = (mean for mean in trend["mean"] if mean is not None)
    assert 1e3 * last == pytest.approx(s.ring.setpoints(s.ioc)[0])
    assert get("series/trend", key="rms:x", format="csv").text.startswith("wall_s,mean,min,max")
    assert get("series/trend", key="nothing").status_code == 404
    assert get("history", limit=0).status_code == 422


def test_the_report_of_a_trip_names_a_supply_that_is_wired_backwards(site):
    s = site(run=False)
    s.ioc.put("SR:COR002:X:GAIN", -1)
    s.service.start().close_loop()
    trip = s.service.wait(lambda status: status.mode == "tripped").last_trip
    url = f"{s.service.client.url}/api/loops/orbit/report"
    answer = httpx.get(url, params={"at_s": trip.wall_s}, trust_env=False, timeout=60)
    assert "A device is the likelier cause.</strong> COR002X acted the wrong way" in answer.text
    assert "style-src 'unsafe-inline'" in answer.headers["content-security-policy"]
    assert "style-src 'self'" not in answer.headers["content-security-policy"]
    s.service.stop()
    assert "COR002X" in s.service.cli("report", "orbit", "--out", s.folder / "trip.html").stdout
    assert (s.folder / "trip.html").read_text("utf-8") == answer.text


def test_the_status_warns_of_a_history_that_cannot_be_written(site):
    s = site(run=False)
    folder = load_config(s.service.config).service.history_dir("orbit")
    (folder / "events.sqlite").mkdir(parents=True)
    s.service.start().wait(lambda status: "cannot be written" in "".join(status.warnings))
