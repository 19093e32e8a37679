"""The commands, endpoints, PVs and Python calls that reach a running service.

`bench_offline` times those that work on files. A row of several endpoints or PVs gives the
slowest. Commands that send the same kind of message share a row, and the first is timed.
"""

import os
import re
import subprocess
import time
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

from caproto.sync import client as ca

from beamhelm import api
from beamhelm.core.loopback import free_port, loopback_environment
from beamhelm.epics.catalog import loop_pvs
from beamhelm.store.table import write_table
from benchmarks.harness import Figure, duration
from benchmarks.ioc_ring import running_site
from benchmarks.stopwatch import call, command, side_by_side
from rig.service import BEAMHELM
from rig.waiting import until

SMALL_ANSWERS = ("/healthz", "/readyz", "/api/loops/orbit/trend", "/", "/views/orbit.js")
PATIENT = {"timeout": 10, "repeater": False}


def run(quick):
    large = 16 if quick else 480
    yield from side_by_side(f"28 × 4 → {7 * large:,} × {large}", _ring(4), _ring(large))
    yield from _demo()


def _ring(correctors):
    with running_site(correctors, 1 if correctors < 100 else 4, shot_s=0.1) as site:
        service = site.service(0.1, "set_from_pvs = true")
        cli = partial(_cli, service.config, environment=service.environment)
        # A warning, such as a slow IOC, ends `check` with 1.
        yield "`check`", cli("check", exits=(0, 1))
        began_s = time.perf_counter()
        with service:
            service.wait(lambda status: status.verdict == "approved")
            yield "`run`, to the first proposed step", duration(time.perf_counter() - began_s)
            yield from _http(service)
            yield from _pvs(service.client, "orbit", service.ca_port)
            yield from _python(api.connect(service.config))
            yield from _puts(correctors)
            yield from _settings(cli, site)
            yield from _commands(cli, service, correctors)


def _cli(config, *words, **options):
    return command(*words, "--config", config, **options)


def _settings(cli, site):
    yield "`set`, `send`", cli("set", "orbit", "gain=0.3")
    yield "`modes`", cli("modes", "orbit")
    table = site.folder / "offsets.csv"
    write_table(table, ["name", "offset"], [[one.name, 0.001] for one in site.wiring.sensors])
    yield "`offsets`, of every BPM", cli("offsets", "orbit", table, "--yes")
    for words in (("save", "one"), ("diff", "one"), ("load", "one", "--yes"), ("list",)):
        yield f"`preset {words[0]}`", cli("preset", words[0], "orbit", *words[1:])
    yield "`history`", cli("history", "orbit")


def _commands(cli, service, correctors):
    yield "`status --json`", cli("status", "--json")
    yield "`preview --json`", cli("preview", "orbit", "--json")
    yield "`golden`", cli("golden", "orbit", "--yes")
    yield "`bump`", cli("bump", "orbit", "one", "M0=0.001", "--yes")
    yield "`revert`, `reset`, `renew`", cli("revert", "orbit")
    yield "`load`", cli("load", "orbit", "--controller", "svd")
    service.ticks(3)
    yield "`step`", cli("step", "orbit", "--yes")
    yield "`mode`, closing", cli("mode", "orbit", "closed", "--yes")
    service.order("mode", mode="shadow")
    yield "`restore`", cli("restore", "orbit", "--yes")
    others = [f"C{index}" for index in range(2, correctors)]
    yield "`mask`, `unmask`, `weight`: all correctors but two", cli("mask", "orbit", *others)
    yield "`response measure`, of those two", cli("response", "measure", "orbit")


def _http(service):
    def get(*paths):
        return call(*(partial(_get, service.http_port, path) for path in paths))

    yield "GET `/api/loops`, `/api/loops/NAME`", get("/api/loops", "/api/loops/orbit")
    yield "GET `layout`", get("/api/loops/orbit/layout")
    yield "GET `/api/events`, to the first status", get("/api/events")
    yield "GET `/metrics`", get("/metrics")
    yield "GET `/healthz`, `/readyz`, `trend`, `/`, a view", get(*SMALL_ANSWERS)
    yield "GET `history`, `series`", get("/api/loops/orbit/history", "/api/loops/orbit/series")
    for action, fields in (
        ("mode", {"mode": "shadow"}),
        ("adjust", {"weights": {"M1": 0.5}}),
        ("set", {"values": {"cut": 0.01}}),
    ):
        yield f"POST `{action}`", call(partial(service.order, action, **fields))


def _get(port, path):
    with closing(HTTPConnection("127.0.0.1", port, timeout=20)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        assert response.status == 200, path
        if path == "/api/events":
            assert b"event: status\n" in iter(response.readline, b"")
        return response.readline() if path == "/api/events" else response.read()


def _pvs(client, loop, port):
    """Each as `caget` and `caput` go about it: search, connect, and then read or write."""
    os.environ.update(loopback_environment(port))
    pvs = loop_pvs(client.status(loop).kind, client.layout(loop))
    reads = [partial(ca.read, f"BH:{loop}:{pv.suffix}", **PATIENT) for pv in pvs]
    yield (
        f"Reading each of the {loop} loop's {len(pvs)} PVs",
        call(*reads, repeats=3 if len(reads) < 100 else 1),
    )
    yield "Putting `Mode-Sel`", call(partial(_put, f"{loop}:Mode-Sel", 1))


def _put(name, value):
    ca.write(
        f"BH:{name}",
        value.encode() + b"\0" if isinstance(value, str) else value,
        notify=True,
        **PATIENT,
    )


def _puts(correctors):
    """A put is complete once the loop has answered."""
    masks = [0.0] + [1.0] * (7 * correctors // 2 - 1)
    for suffix, value in (
        ("gain:x-SP", 0.4),
        ("BpmEnableX-SP", masks),
        ("Unmask-Cmd", "M*"),
        ("Bump-Cmd", "two M7=0.001"),
    ):
        yield f"Putting `{suffix}`", call(partial(_put, f"orbit:{suffix}", value), repeats=1)


def _python(client):
    yield "`Client.status`", call(partial(client.status, "orbit"))
    yield "`Client.layout`", call(partial(client.layout, "orbit"))


def _demo():
    """The only simulated linac is the demo's, so these have one size."""
    port = free_port()
    client = api.connect(f"http://127.0.0.1:{port}")
    with TemporaryDirectory() as folder, (log := Path(folder, "log")).open("w") as output:
        began_s = time.perf_counter()
        with subprocess.Popen(
            [*BEAMHELM, "demo", f"--port={port}"],
            stdout=output,
            stderr=output,
            env=os.environ | {"TMPDIR": folder},
        ) as demo:
            try:
                until(lambda: client.ready() and client.status("latent").estimate, 120)
                yield Figure(
                    "`demo`, to its first estimate", duration(time.perf_counter() - began_s)
                )
                ports = re.search(r":(\d+) 127.0.0.1:(\d+)", log.read_text()).groups()
                yield Figure("`fault`", command("fault", "--port", ports[0]))
                places = ("", *client.layout("latent").places)
                paths = (f"/api/loops/latent/pictures?place={place}" for place in places)
                pictures = call(*(partial(_get, port, path) for path in paths), repeats=1)
                yield Figure("GET `pictures`, not yet cached", pictures)
                for measure, result in _pvs(client, "latent", int(ports[1])):
                    yield Figure(f"{measure}; the demo", result)
                yield from _linac(*Path(folder).glob("*/beamhelm.toml"), client)
            finally:
                demo.terminate()


def _linac(config, client):
    """A calibration then takes as long as its shots do, so one stands for the three."""
    cli = partial(_cli, config)
    until(lambda: client.status("spacing").mode == "closed", 60)
    wanted = "IP:bunch_spacing=150e-6", "IP:energy=9.98e9", "IP:bunch_length=..80e-6"
    for loop in ("latent", "spacing"):
        before = client.status(loop).missed_deadlines
        results = " → ".join(cli("plan", loop, *wanted[:count]) for count in (1, 3))
        missed = client.status(loop).missed_deadlines - before
        yield Figure(f"`plan {loop}`; 1 → 3 targets", f"{results}; {missed} deadlines missed")
    out = config.with_name("beam.h5"), "--overwrite"
    results = (cli("particles", "latent", *out, "--count", count) for count in (10**4, 10**6))
    yield Figure("`particles`; 10⁴ → 10⁶", " → ".join(results))
    yield Figure("`forget`, `calibrate forget`", cli("forget", "latent", exits=(0, 1)))
    cli("mode", "latent", "shadow")
    camera = next(iter(client.layout("latent").instruments))
    results = (cli("calibrate", "dark", "latent", camera, "--yes", "--shots", n) for n in (2, 20))
    yield Figure("`calibrate dark`; 2 → 20 shots at 10 Hz", " → ".join(results))
