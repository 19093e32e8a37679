"""A shift at the dashboard, with the real service on an EPICS base IOC."""

import pytest

from rig.browser import chromium, needs_chromium
from rig.processes import frozen
from rig.ring_loop import corrected
from rig.toy_ring import ToyRing
from rig.waiting import until

pytestmark = needs_chromium
BADGE = "[data-loop=orbit] .mode"


@pytest.fixture(scope="module")
def browser():
    with chromium() as page:
        yield page


@pytest.fixture
def shift(site, browser):
    def start(**keys):
        s = site(**keys)
        browser.driver.get(s.service.client.url)
        browser.press("View only · Unlock")
        browser.find("dialog [name=operator]").send_keys("Ada")
        browser.enter_token((s.folder / "state" / "token").read_text().strip())
        browser.sees("#toast", "unlocked")
        return s, browser

    yield start
    browser.driver.get("about:blank")
    assert browser.errors() == []


def confirm(page, label, figures="the largest move is"):
    page.press(label, "#panel")
    page.sees("dialog", figures)
    page.press("Confirm", "dialog")


def test_arming_a_trip_its_recovery_and_a_crash(shift):
    s, page = shift()
    confirm(page, "Close loop", " mrad on COR")
    s.service.wait(corrected)
    s.ioc.put("SR:CURRENT", 0)
    page.sees("#notices", "orbit has tripped at ")
    assert page.attribute("#notices a", "href") == "api/loops/orbit/report"
    page.press("Reset")
    confirm(page, "Restore")
    page.sees("#toast", "✓ orbit: the saved setpoints are restored")
    assert abs(s.ring.setpoints(s.ioc)).max() < 1e-9

    s.ioc.put("SR:CURRENT", 200)
    s.service.wait(lambda status: not status.obstacle)
    confirm(page, "Close loop")
    page.sees(BADGE, "CLOSED")
    assert "Outcome" not in page.text("#panel dl")

    s.service.kill()
    s.service.start()
    page.sees("#notices", "with the loop closed")
    page.press("History", "#tabs")
    page.sees("#view", "with the loop closed")
    page.find("#view input").send_keys("restore")
    until(lambda: "tripped" not in page.text("#view .events"))
    page.sees("#view .events", "Ada · http 127.0.0.1")


def test_a_step_that_does_harm_fails_and_another_consoles_loop_is_left_closed(shift):
    s, page = shift(factor=-1)
    confirm(page, "Step")
    page.sees("#toast.bad", "the step is made, but")

    page.press("Restore", "#panel")
    page.sees("dialog", "the largest move is")
    s.ioc.put("SR:INJECTION", "Top-up")
    s.service.close_loop()
    page.press("Confirm", "dialog")
    page.sees("#toast.bad", "the loop is now closed, not shadow")
    assert s.service.status().mode == "closed"


def test_a_rejected_bpm_stays_listed_after_a_trip_and_a_frozen_service_shows(shift):
    s, page = shift(ring=ToyRing(bpms=40))
    s.service.close_loop()
    s.service.wait(corrected)
    s.ioc.put("SR:BPM007:X:ERR", s.ring.error_mm[6] + 2)
    s.service.wait(lambda status: status.excluded.get("BPM007X") == "controller")
    page.sees(".masked", "BPM007X")
    s.ioc.put("SR:CURRENT", 0)
    page.sees(BADGE, "TRIPPED")
    assert "BPM007X" in page.text(".masked")
    s.service.ticks(3)
    assert s.service.wait(lambda status: status.rms_m.get("x")).rms_m["x"] < 5e-6
    page.find("#panel form input").send_keys("bpm007x\n")
    page.press("Confirm", "dialog")
    page.sees("#panel", "BPM007X is masked")
    page.press("Reset")
    page.sees(BADGE, "SHADOW")

    with frozen(s.service.process):
        page.sees("#lost", "CONNECTION LOST")
        assert "Close loop" in page.text(".controls :disabled")
        page.press("Stop", "[data-loop=orbit]")
        page.sees("#toast", "waiting for the service's answer")
    page.sees("#toast", "now shadow")
