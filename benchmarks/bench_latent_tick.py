"""A latent loop's whole process, for each pulse of the simulator's three cameras.

To compare with another checkout, name its folder in BEAMHELM_BASELINE. Each runs its own simulator
and its own shipped model.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from beamhelm.core.loopback import free_port, loopback_environment
from benchmarks.harness import Figure, duration
from rig.service import BEAMHELM, Service

EXAMPLE = "from beamhelm_sim.example import latent_loop; print(latent_loop(None))"


def run(quick):
    seconds = 3 if quick else 12
    ours_s, result = _cpu_per_pulse_s({}, seconds), ""
    if baseline := os.environ.get("BEAMHELM_BASELINE"):
        path = os.pathsep.join(str(Path(baseline, part)) for part in ("service", "sim_ioc"))
        theirs_s = _cpu_per_pulse_s({"PYTHONPATH": path}, seconds)
        result = f", against the baseline's {duration(theirs_s)}: {ours_s / theirs_s:.2f} of it"
    yield Figure("CPU for a latent tick with three cameras, recorded", duration(ours_s) + result)


def _cpu_per_pulse_s(environment, seconds):
    port, environment = free_port(), os.environ | environment
    loop = subprocess.check_output([sys.executable, "-c", EXAMPLE], env=environment, text=True)
    with TemporaryDirectory() as folder:
        service = Service(Path(folder), loop)
        service.environment = environment | loopback_environment(service.ca_port, port)
        command = [*BEAMHELM, "sim", "--config", service.config, "--port", str(port)]
        with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as simulator:
            try:
                with service:
                    return _watch(service, seconds)
            finally:
                simulator.terminate()


def _watch(service, seconds):
    first = service.wait(lambda status: status.counts.get("pulses", 0) > 10, "latent", 90)
    (worker,) = service.workers()
    cpu_s = sum(worker.cpu_times()[:2])
    time.sleep(seconds)
    last, cpu_s = service.status("latent"), sum(worker.cpu_times()[:2]) - cpu_s
    assert not last.estimate.alarm, last.estimate.alarm
    return cpu_s / (last.counts["pulses"] - first.counts["pulses"])
