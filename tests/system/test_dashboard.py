"""The dashboard in Chromium, on statuses that each test sets."""

import shutil
import subprocess
import time
from functools import partial

import httpx
import pytest

from beamhelm.core.commands import SetMode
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
        # A connection made while the server shuts down would be left to the garbage collector.
        page.driver.get("about:blank")


def test_users_text_stays_text(page, console):
    note = {"wall_s": time.time(), "origin": HOSTILE}
    console.update(
        "orbit",
        reason=HOSTILE,
        warnings=[HOSTILE],
        masked={HOSTILE: "masked"},
        excluded={HOSTILE: "operator"},
        unconnected=[HOSTILE],
        conditions=[{"kind": "hold", "pv": HOSTILE, "rule": "= 0", "value": 1, "ok": False}],
        events=[{**note, "level": "error", "message": "<img src=x>"}],
        changes=[{**note, "what": HOSTILE, "value": "1", "configured": "0", "why": HOSTILE}],
    )
    page.sees(".events", f"<img src=x> {HOSTILE}")
    page.press("Unmask")
    page.enter_token(TOKEN)
    page.sees("dialog", f"Unmask {HOSTILE}")
    page.settles(lambda: page.text("body").count(HOSTILE), 11)
    page.press("Confirm", "dialog")
    assert until(lambda: console.submitted)[0][1].enabled == {HOSTILE: True}
    page.click("[data-loop=latent] a")
    page.sees("figcaption", HOSTILE)
    assert (
        page.driver.execute_script("return document.querySelector('body script, main img')") is None
    )


def carried_out(console):
    sent = [command for _, command, _ in console.submitted]
    return [one for one in sent if one.rule.effect != "reads" and not getattr(one, "ask", False)]


def unlock(page):
    page.press("View only · Unlock")
    page.enter_token(TOKEN)
    page.sees("#toast", "unlocked")


def test_a_move_shows_its_figures_first_and_stopping_never_asks(page, console):
    page.press("Close loop")
    page.enter_token("not the token")
    page.sees("#toast", "That is not the token")
    page.press("Close loop")
    page.find("dialog [name=operator]").send_keys("Ada")
    page.enter_token(TOKEN)
    page.sees("dialog", "moves CORx by 0.3 mrad")
    page.press("Cancel", "dialog")
    page.press("Close loop")
    page.sees("dialog", "moves CORx by 0.3 mrad")
    second_click = "new MouseEvent('click', {detail: 2, bubbles: true, cancelable: true})"
    page.driver.execute_script(f"arguments[0].dispatchEvent({second_click})", page.find(".primary"))
    assert carried_out(console) == []
    page.press("Confirm", "dialog")
    page.sees("[data-loop=orbit] .mode", "CLOSED")
    page.press("Stop")
    page.sees("[data-loop=orbit] .mode", "SHADOW")
    assert carried_out(console) == [
        SetMode(mode="closed", confirm=True, by="Ada", if_mode="shadow"),
        SetMode(mode="shadow", by="Ada"),
    ]


def test_stop_works_while_a_dialog_is_open(page, console):
    console.update("orbit", mode="closed")
    unlock(page)
    page.press("Renew")
    page.sees("dialog", "Renew")
    page.press("Stop", "[data-loop=orbit]")
    page.sees("[data-loop=orbit] .mode", "SHADOW")
    assert (carried_out(console), page.text("dialog")) == ([SetMode(mode="shadow")], "")


def test_any_command_has_a_form_in_the_operators_units(page, console):
    unlock(page)
    page.press("Commands", "#tabs")
    page.press("Bump", "#view")
    page.find("dialog [name=name]").send_keys("ID 1")
    page.find("dialog [name=offsets_m]").send_keys("BPM1X = 0.25 bpm1y=-0.1")
    page.press("Next", "dialog")
    page.press("Confirm", "dialog")
    (bump,) = until(lambda: carried_out(console))
    assert (bump.name, bump.offsets_m) == ("ID 1", {"BPM1X": 0.25e-3, "bpm1y": -0.1e-3})


def test_a_preset_dialog_has_only_the_fields_that_apply(page, console):
    unlock(page)
    page.press("Commands", "#tabs")
    fields = "return [...document.querySelectorAll('dialog input')].map((one) => one.name)"
    for title in ("Save preset", "Load preset", "Compare preset"):
        page.press(title, "#view")
        page.sees("dialog", title)
        assert page.driver.execute_script(fields) == ["name"] + ["against"] * ("Compare" in title)
        page.press("Cancel", "dialog")
        until(lambda: not page.text("dialog"))
    page.press("List presets", "#view")
    until(lambda: any(command.request == "list" for _, command, _ in console.submitted))


def test_a_card_shows_a_procedure_as_writing_and_all_of_a_pauses_reason(page, console):
    console.update("orbit", procedure="restore")
    page.sees("[data-loop=orbit] .mode", "WRITING: RESTORE")
    obstacle = "hold SR:INJECTION:STATE reads Top-up and must be = Idle"
    console.update("orbit", procedure="", mode="closed", obstacle=obstacle)
    page.sees("[data-loop=orbit] .mode", "CLOSED, PAUSED")
    page.settles(lambda: page.text("[data-loop=orbit] .reason"), obstacle)
    assert page.cut_off(".card .reason") == []


def test_every_device_that_is_left_out_is_listed_and_can_be_masked(page, console):
    dead = [device.name for device in console.layouts["orbit"].sensors] + ["CORx"]
    console.update(
        "orbit", masked=dict.fromkeys(dead, "is dead"), excluded=dict.fromkeys(dead, "signal")
    )
    page.sees(".masked", "CORx")
    assert page.text(".masked button").split() == ["Mask"] * 5


def test_a_camera_that_is_not_current_is_marked_with_its_age_and_reason(page, console):
    page.click("[data-loop=latent] a")
    page.sees("#view", "10.0110 … 10.0140")
    camera = {"TCAV": {"stamp_s": 1.0, "age_s": 42.0, "problem": "the TCAV is off"}}
    console.update("latent", estimate=estimate(time.time(), instruments=camera))
    page.sees(".cameras figure", "the TCAV is off; 42 s old")


def test_a_selected_number_and_a_chosen_place_stay(page, console):
    page.click("[data-loop=latent] a")
    page.sees(".modelled td.value", "20.00")
    page.driver.execute_script(
        "getSelection().selectAllChildren(document.querySelector('.modelled td.value'))"
    )
    changed = estimate(time.time(), residual=0.5)
    changed["quantities"]["IP:bunch_length"]["value"] = 2.1e-5
    console.update("latent", estimate=changed)
    page.sees("[data-loop=latent]", "0.500")
    assert page.driver.execute_script("return getSelection().toString()") == "20.00"
    page.press("BC14")
    page.driver.refresh()
    page.sees("#view", "The model's beam at BC14")


def test_a_trend_has_a_gap_where_nothing_is_known_and_outlives_a_clock_set_back(
    page, console, tmp_path
):
    page.driver.execute_cdp_cmd(
        "Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)}
    )
    now_s, saved = time.time(), tmp_path / "Orbit-rms.csv"
    save = ".beside > :last-child .tools > :last-child"
    # A browser drops downloads that come too quickly, so this only looks at what it would save.
    peek = """const [selector, done] = arguments;
        HTMLAnchorElement.prototype.click = () => {};
        const create = URL.createObjectURL;
        URL.createObjectURL = (blob) => (blob.text().then(done), create(blob));
        document.querySelector(selector).click();
        URL.createObjectURL = create;
        delete HTMLAnchorElement.prototype.click"""

    def x_um(text):
        cells = [line.split(",")[1] for line in text.splitlines()[1:]]
        return [round(float(cell)) if cell else None for cell in cells]

    def plotted_after(wall_s, newest_um):
        console.update("orbit", wall_s=wall_s, rms_m={"x": 1e-6 * newest_um, "y": 1e-6})

        def plotted():
            values = x_um(page.driver.execute_async_script(peek, save))
            return values[-1:] == [newest_um] and values

        return until(plotted)

    # A plot takes the length of a gap from the period that the loop has when it is opened.
    console.update("orbit", period_s=2.0)
    page.sees("#panel", "of 2.00 s")
    page.driver.refresh()
    page.find(save)
    assert plotted_after(now_s + 100, 50)[-2:] == [None, 50]
    assert plotted_after(now_s - 3600, 60) == [60]
    page.click(save)
    until(lambda: saved.exists() and x_um(saved.read_text()) == [60])


@pytest.mark.parametrize("size", [(768, 1024), (1366, 768), (3840, 2160)])
def test_it_is_readable_and_stop_is_in_sight_on_any_screen(page, console, size):
    with page.screen(*size):
        for loop in ("orbit", "latent"):
            page.driver.get(page.driver.current_url.partition("#")[0] + f"#{loop}")
            page.driver.refresh()
            page.find("#view canvas" if loop == "orbit" else "#view figure canvas")
            boxes = "header, .card a, .tile h2, figure .x, .scroll table"
            page.settles(partial(page.cut_off, boxes), [])
            assert page.smallest_text_px() >= max(12, size[0] / 160)
            page.driver.execute_script(
                "document.querySelector('#panel').lastChild.scrollIntoView()"
            )
            stop = page.find("[data-loop=latent] .stop").rect
            assert stop["y"] >= 0
            assert stop["x"] + stop["width"] <= size[0]


def test_it_works_without_a_shared_worker(page, console):
    script = {"source": "delete window.SharedWorker"}
    added = page.driver.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", script)
    page.driver.refresh()
    page.driver.execute_cdp_cmd("Page.removeScriptToEvaluateOnNewDocument", added)
    page.sees("#link", "Live")
    assert page.driver.execute_script("return typeof SharedWorker") == "undefined"


def test_stale_data_looks_stale(page, console):
    page.sees("[data-loop=orbit]", "x 12.0 · y 7.00 µm")
    console.update("orbit", mode="closed", period_s=0.1)
    page.sees("#stale", "STALE")
    assert page.text(".controls :enabled").split() == ["Shadow", "Off"]
    assert "UNKNOWN" in page.text("[data-loop=orbit]")
    assert "µm" not in page.text("[data-loop=orbit]")
    page.click("[data-loop=latent] a")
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
        page.settles(lambda: page.text("#lost"), "")
        page.driver.get("about:blank")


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
                page.sees("#view", "Horizontal orbit")
                page.press("Off")
                page.enter_token(TOKEN)
                assert until(lambda: console.submitted) == [
                    ("orbit", SetMode(mode="off"), "http 127.0.0.1")
                ]
                # A console on another address, which also claims to be a third.
                with httpx.Client(
                    transport=httpx.HTTPTransport(local_address="127.0.0.7")
                ) as other:
                    headers = {"Authorization": f"Bearer {TOKEN}", "X-Forwarded-For": "10.0.0.1"}
                    address = f"http://127.0.0.1:{port}/beamhelm/api/loops/orbit/reset"
                    other.post(address, headers=headers, timeout=60)
                assert console.submitted[-1][2] == "http 127.0.0.7"
            finally:
                nginx.terminate()
