"""The dashboard in Chromium, on statuses that each test sets."""

import shutil
import subprocess
import time

import pytest

from beamhelm.core.commands import Reply, SetMode
from beamhelm.core.loopback import free_port
from beamhelm.web.client import Client
from rig.browser import chromium, needs_chromium
from rig.stand_in import HOSTILE, TOKEN, StandIn, estimate, serving_http
from rig.waiting import until

pytestmark = needs_chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as page:
        yield page


@pytest.fixture
def page(browser):
    yield browser
    browser.driver.get("about:blank")
    assert browser.errors() == []


@pytest.fixture
def console(page):
    console = StandIn()
    # With this period, a loop is not overdue however slowly the test runs.
    for name in console.statuses:
        console.update(name, period_s=3600)
    with serving_http(console) as url:
        page.driver.get(url)
        yield console


def test_users_text_stays_text(page, console):
    note = {"wall_s": time.time(), "origin": HOSTILE}
    console.update(
        "orbit",
        reason=HOSTILE,
        warnings=[HOSTILE],
        masked={HOSTILE: "masked"},
        unconnected=[HOSTILE],
        conditions=[{"kind": "hold", "pv": HOSTILE, "rule": "= 0", "value": 1, "ok": False}],
        events=[{**note, "level": "error", "message": "<img src=x>"}],
        changes=[{**note, "what": HOSTILE, "value": "1", "configured": "0", "why": HOSTILE}],
    )
    page.sees(".events", f"<img src=x> {HOSTILE}")
    page.press("Unmask")
    page.enter_token(TOKEN)
    page.sees("dialog", f"Unmask {HOSTILE}?")
    assert page.text("body").count(HOSTILE) == 11
    page.press("Unmask", "dialog")
    assert until(lambda: console.submitted)[0][1].enabled == {HOSTILE: True}
    page.find("[data-loop=latent] a").click()
    page.sees("figcaption", HOSTILE)
    assert (
        page.driver.execute_script("return document.querySelector('body script, main img')") is None
    )


def test_closing_asks_first_and_again_for_a_large_move_and_stopping_never_asks(page, console):
    console.reply = Reply(ok=False, needs_confirmation=True, message="moves COR1 by 300 urad")
    page.press("Close loop")
    page.enter_token("not the token")
    page.sees("#toast", "That is not the token")
    page.press("Close loop")
    page.enter_token(TOKEN)
    page.press("Cancel", "dialog")
    page.press("Close loop")
    page.sees("dialog", "will write to 2 setpoints")
    assert console.submitted == []
    page.press("Close the loop", "dialog")
    page.sees("dialog", "moves COR1 by 300 urad")
    console.reply = Reply()
    second_click = "new MouseEvent('click', {detail: 2, bubbles: true, cancelable: true})"
    page.driver.execute_script(f"arguments[0].dispatchEvent({second_click})", page.find(".primary"))
    page.press("Move", "dialog")
    page.sees("[data-loop=orbit] .mode", "CLOSED")
    page.press("Stop")
    page.sees("[data-loop=orbit] .mode", "SHADOW")
    assert [command for _, command, _ in console.submitted] == [
        SetMode(mode="closed"),
        SetMode(mode="closed", confirm=True),
        SetMode(mode="shadow"),
    ]


def test_stale_data_looks_stale(page, console):
    page.sees("[data-loop=orbit]", "x 12.0 · y 7.00 µm")
    console.update("orbit", mode="closed", period_s=0.1)
    page.sees("#stale", "STALE")
    assert "UNKNOWN" in page.text("[data-loop=orbit]")
    assert "µm" not in page.text("[data-loop=orbit]")
    page.find("[data-loop=latent] a").click()
    page.sees("tbody", "19.00 … 22.00")
    assert page.text("#stale") == ""
    assert "Tracking" in page.text(".trust")
    console.update("latent", estimate=estimate(time.time(), stale=True))
    page.sees(".trust", "The estimate is STALE")
    assert "stale" in page.text("[data-loop=latent]")


def test_a_lost_connection_is_obvious_and_mends_itself(page):
    console, port = StandIn(), free_port()
    with serving_http(console, port) as url:
        page.driver.get(url)
        page.sees("#link", "Live")
    page.sees("#lost", "CONNECTION LOST")
    assert "UNKNOWN" in page.text("[data-loop=orbit] .mode")
    console.update("orbit", mode="tripped", reason="the beam was lost")
    with serving_http(console, port):
        page.sees("#notices", "orbit has tripped: the beam was lost")
        assert page.text("#lost") == ""


@pytest.mark.skipif(not shutil.which("nginx"), reason="nginx is not on the PATH")
def test_the_manuals_reverse_proxy_serves_it_under_a_path(page, tmp_path, pytestconfig):
    manual = (pytestconfig.rootpath / "docs" / "deployment.md").read_text()
    location = manual[manual.index("    location /beamhelm/") :].partition("\n}")[0]
    console, port = StandIn(), free_port()
    with serving_http(console) as url:
        spools = "".join(
            f"{kind}_temp_path {tmp_path};"
            for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        (tmp_path / "nginx.conf").write_text(
            f"daemon off; master_process off; pid {tmp_path}/pid; events {{}}"
            f"http {{ access_log off; {spools} server {{ listen 127.0.0.1:{port};"
            f"{location.replace('http://127.0.0.1:8080', url)} }} }}"
        )
        with subprocess.Popen(["nginx", "-e", "stderr", "-c", tmp_path / "nginx.conf"]) as nginx:
            try:
                until(Client(f"http://127.0.0.1:{port}/beamhelm").ready)
                page.driver.get(f"http://127.0.0.1:{port}/beamhelm/")
                page.press("Off")
                page.enter_token(TOKEN)
                assert until(lambda: console.submitted)[0][1] == SetMode(mode="off")
            finally:
                nginx.terminate()
