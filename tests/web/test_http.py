import base64
import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from beamhelm.core.commands import Adjust, Reply, SetMode, ShowPictures
from beamhelm.core.config.service import ServiceConfig
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.kind import command_table
from beamhelm.core.loopback import free_port
from beamhelm.store.token import ensure_token, read_token
from beamhelm.web import pictures
from beamhelm.web.client import Client
from beamhelm.web.server import listen
from rig.stand_in import TOKEN, StandIn, serving_http
from rig.waiting import until

BEARER = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture(scope="module")
def served():
    # The server closes an idle connection after 5 s, which is also the client's default.
    console, limits = StandIn(), httpx.Limits(keepalive_expiry=1)
    with (
        serving_http(console, http_names=("Beamhelm.example",)) as url,
        httpx.Client(base_url=url, trust_env=False, timeout=60, limits=limits) as http,
    ):
        yield console, http


@pytest.fixture
def console(served):
    served[0].__init__()
    return served[0]


@pytest.fixture
def http(served, console):
    return served[1]


def test_a_loop_shows_its_mode_reason_and_ticks(http):
    status = http.get("/api/loops/orbit").json()
    assert (status["mode"], status["reason"], status["ticks"]) == ("shadow", "started", 1)
    assert http.get("/api/loops").json()["orbit"] == status
    missing = http.get("/api/loops/orbt")
    assert missing.status_code == 404
    assert "orbit, latent" in missing.json()["message"]


@pytest.mark.parametrize(
    "offered", [None, "", "Bearer", "Bearer wrong", f"Basic {TOKEN}", TOKEN, b"Bearer \xff"]
)
def test_nothing_changes_without_the_token(http, console, offered):
    headers = {} if offered is None else {"Authorization": offered}
    answers = [http.put("/api/loops/orbit/mode", json={"mode": "closed"}, headers=headers)]
    answers += [
        http.post(f"/api/loops/orbit/{action}?token={TOKEN}", content="{", headers=headers)
        for action in command_table()
    ]
    assert {answer.status_code for answer in answers} == {401}
    assert console.submitted == []


def test_a_command_reaches_the_loop_with_its_origin(http, console):
    answer = http.put("/api/loops/orbit/mode", json={"mode": "closed"}, headers=BEARER)
    assert answer.status_code == 200
    assert console.submitted == [("orbit", SetMode(mode="closed"), "http 127.0.0.1")]
    assert http.post("/api/loops/orbit/reset", headers=BEARER).status_code == 200


def test_a_refusal_is_a_conflict_with_its_reason(http, console):
    console.reply = Reply(ok=False, message="a large move", needs_confirmation=True)
    answer = http.post("/api/loops/orbit/step", headers=BEARER)
    assert (answer.status_code, answer.json()["message"]) == (409, "a large move")
    assert Client(str(http.base_url), TOKEN).submit("orbit", SetMode(mode="off")) == console.reply


@pytest.mark.parametrize(
    ("body", "code", "cause"),
    [
        ('{"mode": "tripped"}', 422, "mode: Input should be"),
        ('{"mode": "off", "force": 1}', 422, "force: unknown key"),
        ("[" * 100_000, 422, "recursion limit"),
        (" " * 1_000_001, 413, "at most 1000000 bytes"),
        ([b" " * 100_000] * 11, 413, "at most 1000000 bytes"),
    ],
    ids=["value", "key", "nesting", "size", "chunked"],
)
def test_a_bad_body_is_refused_with_its_cause(http, console, body, code, cause):
    answer = http.put("/api/loops/orbit/mode", content=body, headers=BEARER)
    assert answer.status_code == code
    assert cause in answer.json()["message"]
    assert console.submitted == []


@given(body=st.binary(min_size=1) | st.dictionaries(st.text(), st.text()).map(json.dumps))
def test_no_body_breaks_the_server(served, body):
    answer = served[1].post("/api/loops/orbit/bump", content=body, headers=BEARER)
    assert answer.status_code in (200, 422)


@pytest.mark.parametrize(
    ("host", "code"),
    [
        ("rebound.example:80", 421),
        ("beamhelm.EXAMPLE", 200),
        ("localhost:1", 200),
        ("[::1]:1", 200),
    ],
)
def test_only_known_host_names_are_answered(http, host, code):
    assert http.get("/api/loops", headers={"Host": host}).status_code == code


def test_readiness_follows_the_loops_and_health_does_not(http, console):
    assert http.get("/readyz").status_code == 200
    console.update("latent", alive=False)
    assert http.get("/readyz").json()["message"] == "not ticking: latent"
    assert http.get("/healthz").status_code == 200


def scrape(http):
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(http.get("/metrics").text)
        for sample in family.samples
    }


def test_metrics_show_the_statuses_and_withdraw_a_dead_loops_readings(http, console):
    console.update("orbit", writes=3, tick_buckets=[1, 2, *[0] * 11, 4])
    samples = scrape(http)
    assert samples["beamhelm_writes_total", "orbit"] == 3
    assert samples["beamhelm_tick_seconds_bucket", "0.001", "orbit"] == 3
    assert samples["beamhelm_tick_seconds_bucket", "+Inf", "orbit"] == 7
    assert samples["beamhelm_orbit_rms_meters", "orbit", "x"] == 12e-6
    assert samples["beamhelm_actuator_range_used_ratio", "orbit"] == 0.5
    assert samples["beamhelm_latent_residual", "latent"] == 0.02
    console.update("orbit", alive=False)
    samples = scrape(http)
    assert samples["beamhelm_loop_up", "orbit"] == 0
    assert ("beamhelm_orbit_rms_meters", "orbit", "x") not in samples


def test_twenty_dashboards_cost_the_loop_one_request_for_pictures(http, console, monkeypatch):
    monkeypatch.setattr(pictures, "KEEP_S", 3600)
    # Each has its own client: a shared pool may take another thread's reply for a hang-up.
    get = partial(httpx.get, trust_env=False, verify=False, timeout=60)
    with ThreadPoolExecutor(20) as pool:
        answers = list(pool.map(get, [f"{http.base_url}/api/loops/latent/pictures?place=IP"] * 20))
    assert len(console.submitted) == 1
    (picture,) = answers[-1].json()["pictures"]
    assert list(base64.b64decode(picture["pixels"])) == [0, 64, 128, 255, 0, 0]
    assert http.get("/api/loops/latent/pictures?place=nowhere").status_code == 404


def test_the_trend_holds_what_happened_before_anyone_watched(http, console):
    console.update("orbit", rms_m={"x": 1.0})
    trend = "/api/loops/orbit/trend?since_s="
    until(lambda: {"x": 1.0} in [point["rms_m"] for point in http.get(f"{trend}0").json()[-1:]])
    assert http.get(f"{trend}{console.statuses['orbit'].wall_s}").json() == []


def test_a_stalled_stream_holds_up_neither_other_clients_nor_shutdown():
    console = StandIn()
    with socket.socket() as stalled, serving_http(console) as url:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        stalled.connect(("127.0.0.1", httpx.URL(url).port))
        stalled.sendall(b"GET /api/events HTTP/1.1\r\nHost: localhost\r\n\r\n")
        with httpx.stream("GET", f"{url}/api/events", trust_env=False, timeout=60) as stream:
            lines = stream.iter_lines()
            assert next(lines) == "event: layouts"
            for update in range(4):
                console.update("orbit", reason=f"update {update}", why="x" * 3_000_000)
                assert any(f"update {update}" in line for line in lines)


def test_the_client_reads_and_commands_whatever_the_proxy_settings(http, console, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    client = Client(str(http.base_url), TOKEN)
    assert client.ready()
    assert client.statuses() == console.statuses
    assert client.layout("orbit") == console.layouts["orbit"]
    command = Adjust(enabled={"BPM1X": False}, why="noisy")
    assert client.submit("orbit", command).ok
    assert console.submitted[0][1] == command
    (picture,) = client.submit("latent", ShowPictures()).data["pictures"]
    assert picture["pixels"] == [[0, 1, 2], [4, 0, 0]]


def test_the_client_says_what_is_wrong(http):
    with pytest.raises(BeamhelmError, match="needs the service's token"):
        Client(str(http.base_url), "wrong").submit("orbit", SetMode(mode="off"))
    absent = Client(f"http://127.0.0.1:{free_port()}")
    assert not absent.ready()
    with pytest.raises(BeamhelmError, match="is `beamhelm run` running"):
        absent.statuses()


def test_the_client_loads_nothing_heavy():
    code = "import sys, beamhelm.web.client; print({'numpy', 'fastapi'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_taken_port_is_named(http):
    with pytest.raises(BeamhelmError, match=f"port {http.base_url.port}: Address already in use$"):
        listen(ServiceConfig(http_port=http.base_url.port))


def test_the_token_is_made_once_for_its_owner_alone(tmp_path):
    path = tmp_path / "state" / "token"
    token = ensure_token(path)
    assert path.stat().st_mode & 0o777 == 0o600
    assert ensure_token(path) == read_token(path) == token != ensure_token(tmp_path / "another")
    assert list(path.parent.iterdir()) == [path]
    path.write_text("")
    with pytest.raises(BeamhelmError, match="16 to 200"):
        ensure_token(path)
    path.chmod(0o644)
    with pytest.raises(BeamhelmError, match="other users"):
        ensure_token(path)
