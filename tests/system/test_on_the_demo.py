"""A browser, Prometheus, a Channel Access client and the manual's Python, on `beamhelm demo`."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import httpx
import numpy as np
import pytest
from selenium.webdriver import ActionChains

from beamhelm.core.beam import E, Z, window_edges
from beamhelm.core.camera import Calibration
from beamhelm.core.loopback import free_port, loopback_environment
from beamhelm.loops.latent.models.loading import load_model
from beamhelm.physics.camera import Screen
from beamhelm.web.client import Client
from rig.browser import chromium, needs_chromium
from rig.service import BEAMHELM
from rig.waiting import until

needs_prometheus = pytest.mark.skipif(
    not (shutil.which("prometheus") and shutil.which("promtool")),
    reason="prometheus and promtool are not on the PATH",
)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("demo"), free_port()
    log, client = folder / "output", Client(f"http://127.0.0.1:{port}")
    command, environment = [*BEAMHELM, "demo", f"--port={port}"], {"TMPDIR": str(folder)}
    with (
        log.open("w") as output,
        subprocess.Popen(
            command, env=os.environ | environment, stdout=output, stderr=output
        ) as process,
    ):
        try:
            until(client.ready, what=log.read_text)
            until(lambda: client.status("orbit").writes > 10, what=log.read_text)
            (config,) = folder.glob("*/beamhelm.toml")
            simulator, service = re.search(r":(\d+) 127.0.0.1:(\d+)", log.read_text()).groups()
            yield SimpleNamespace(
                client=client, config=config, process=process, ports=(simulator, service)
            )
        finally:
            process.terminate()


def cli(*arguments):
    return subprocess.check_output([*BEAMHELM, *map(str, arguments)], text=True)


@needs_prometheus
def test_prometheus_scrapes_it_and_answers_every_grafana_query(demo, tmp_path, pytestconfig):
    deploy, address = pytestconfig.rootpath / "deploy", f"127.0.0.1:{free_port()}"
    metrics = httpx.get(f"{demo.client.url}/metrics", trust_env=False, timeout=60).content
    subprocess.run(["promtool", "check", "metrics"], input=metrics, check=True)

    settings = (deploy / "prometheus/prometheus.yml").read_text().replace(": 5s", ": 500ms")
    target = demo.client.url.removeprefix("http://")
    (tmp_path / "prometheus.yml").write_text(settings.replace("127.0.0.1:8080", target))
    rules = shutil.copy(deploy / "prometheus/alerts.yml", tmp_path)
    dashboard = json.loads((deploy / "grafana/dashboards/beamhelm.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    queries += re.findall(r"beamhelm_\w+|up{.*}", (tmp_path / rules).read_text())

    def has_data(query):
        query = query.replace("$loop", ".+").replace("$__rate_interval", "20s")
        try:
            url = f"http://{address}/api/v1/query"
            answer = httpx.get(url, params={"query": query}, trust_env=False, timeout=60)
        except httpx.ConnectError:
            return False
        return answer.is_success and any(
            one["value"][1] != "NaN" for one in answer.json()["data"]["result"]
        )

    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    command = ["prometheus", *options, f"--web.listen-address={address}"]
    with subprocess.Popen(command, cwd=tmp_path) as prometheus:
        try:
            for query in queries:
                until(lambda query=query: has_data(query), what=lambda query=query: query)
        finally:
            prometheus.terminate()


def test_every_pv_of_the_screens_and_the_archiver_list_connects(demo, tmp_path):
    cli("screens", tmp_path, "--config", demo.config)
    names = set(cli("pvs", "--all", "--config", demo.config).split())
    for screen in tmp_path.iterdir():
        for element in ElementTree.parse(screen).iter():
            if element.tag in ("pv_name", "y_pv"):
                names.add(element.text.removeprefix("ca://"))
            elif element.tag == "file":
                assert (tmp_path / element.text).exists()
    assert {"BH:Heartbeat", "BH:latent:IP:bunch_length:Low", "SIM:SR:BPM168:Y"} <= names
    script = (
        "import epics, sys; channels = {n: epics.ca.create_channel(n) for n in sys.argv[1:]};"
        "sys.exit(next((n for n, c in channels.items()"
        " if not epics.ca.connect_channel(c, timeout=30)), 0))"
    )
    environment = os.environ | loopback_environment(*demo.ports)
    subprocess.run([sys.executable, "-c", script, *names], env=environment, check=True)


def test_the_manuals_python_runs_as_written(demo, tmp_path, monkeypatch, pytestconfig):
    manual = (pytestconfig.rootpath / "docs/python.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", manual.partition("## Add a")[0], re.DOTALL)
    (tmp_path / "examples.py").write_text("\n".join(examples))
    monkeypatch.chdir(demo.config.parent)
    model = load_model(None)
    latent = model.examples[0]
    centroid, size, _ = (part[-1] for part in model.moments(latent))
    density = model.shapes(latent)[-1, -1]
    edges = window_edges(centroid, size, len(density))
    screen = Screen(Calibration(10e-6, 2.0, 0.02, 10e9, 128), (256, 384))
    np.save(
        "frame.npy", screen.shoot_density(density, edges[Z], edges[E], np.random.default_rng(0))
    )

    results = SimpleNamespace(**runpy.run_path(str(tmp_path / "examples.py")))

    stray = results.ring.correctors.index("COR005X")
    assert results.step.kicks_rad[stray] == pytest.approx(-10e-6, rel=0.05)
    assert results.length.value == pytest.approx(size[Z], rel=0.05)
    assert results.picture.title == "(z, E) at BC14"
    assert results.reply.ok
    assert results.orbits_m.shape[1] == len(results.ring.bpms)
    commands = [event.message for event in results.recording.events() if event.origin]
    assert "noisy" in commands[-1]


@needs_chromium
def test_a_shift_in_the_browser(demo):
    """Last in this file, because it ends the demo."""
    badge = "[data-loop=orbit] .mode"
    with chromium() as page:
        page.driver.get(demo.client.url)
        page.press("Stop", "[data-loop=orbit]")
        page.enter_token((demo.config.parent / "state/token").read_text().strip())
        page.sees(badge, "SHADOW")
        page.press("Close loop")
        page.press("Confirm", "dialog")
        page.sees(badge, "CLOSED")

        ActionChains(page.driver).click(page.find("[data-plane=y] .u-over")).perform()
        (bpm,) = re.findall(r"Mask (BPM08\dY)", until(lambda: page.text("dialog")))
        page.press("Confirm", "dialog")
        page.sees("#panel", f"{bpm} is masked")
        assert demo.client.status("orbit").masked[bpm] == "masked"

        cli("fault", "--port", demo.ports[0], "beam-loss")
        page.sees(badge, "TRIPPED")
        page.sees("#notices", "SIM:SR:CURRENT")
        cli("fault", "--port", demo.ports[0], "beam-loss", "off")
        page.press("Reset")
        page.sees(badge, "SHADOW")

        page.click("[data-loop=latent] a")
        page.sees("figcaption", "TCAV1 predicted")
        page.press("BC14")
        page.sees("figcaption", "(z, E) at BC14")
        page.settles(lambda: page.text("figcaption").count("at BC14"), 15)

        demo.process.terminate()
        page.sees("#lost", "CONNECTION LOST")
        assert page.errors() == []
