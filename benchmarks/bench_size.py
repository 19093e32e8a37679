"""Start-up, tick and memory at 10 Hz: at Elettra's size, and at ten times that over 24 IOCs."""

import statistics
import subprocess
import time

from benchmarks.harness import Figure, duration, timed
from benchmarks.ioc_ring import running_site
from benchmarks.watching import dashboards, memory_mb, watch
from rig.service import BEAMHELM


def run(quick):
    yield from _service(48, 1, quick)
    yield from _service(480, 4 if quick else 24, quick)


def _service(correctors, iocs, quick):
    usual = correctors == 48
    with running_site(correctors, iocs, shot_s=0.05) as site:
        size = f"{len(site.wiring.sensors):,} × {correctors}"
        service, began_s = site.service(0.1), time.perf_counter()
        with service:
            service.wait(lambda status: status.verdict == "approved")
            start_s = time.perf_counter() - began_s
            measure = f"From `run` to the first proposed step, {size}"
            yield Figure(measure, duration(start_s), "3 s" * usual, start_s < 3)
            service.close_loop()
            service.wait(lambda status: status.writes > 5)
            with dashboards(service, 1):
                window = watch(service, 2 if quick else 15)
            measure = f"10 Hz, {size}, on {iocs} IOC{'s' * (iocs > 1)}"
            yield Figure(measure, str(window), "under 1%", window.missed_share < 0.01)
            used_mb = memory_mb(service)
            measure = f"Memory of all processes, {size}"
            yield Figure(measure, f"{used_mb:.0f} MB", "250 MB" * usual, used_mb < 250)
            if usual:
                yield _command("--help", repeats=1 if quick else 9)
                yield _command("status", "--config", service.config, repeats=1 if quick else 9)


def _command(*arguments, repeats):
    def call(_):
        subprocess.run([*BEAMHELM, *arguments], check=True, capture_output=True, timeout=60)

    wall_s = statistics.median(timed(call, [None])[0].wall_s for _ in range(repeats))
    return Figure(f"`beamhelm {arguments[0]}`", duration(wall_s), "0.3 s", wall_s < 0.3)
