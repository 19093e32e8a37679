"""A latent loop's whole process, for each pulse of the simulator's three cameras.

To compare with another checkout, name its folder in BEAMHELM_BASELINE. Each runs its own simulator
and its own shipped model, since neither model explains the other's beam. Both run at once, so that
any other load on the host falls on both alike.
"""

import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from beamhelm.core.loopback import free_port, loopback_environment
from benchmarks.harness import Figure, duration
from rig.service import BEAMHELM, Service

EXAMPLE = "from beamhelm_sim.example import latent_loop; print(latent_loop(None))"


def run(quick):
    environments = [{}]
    if baseline := os.environ.get("BEAMHELM_BASELINE"):
        path = os.pathsep.join(str(Path(baseline, part)) for part in ("service", "sim_ioc"))
        environments.append({"PYTHONPATH": path})
    with ExitStack() as stack:
        services = [stack.enter_context(_running(os.environ | one)) for one in environments]
        totals = [[_totals(one) for one in services]]
        for _ in range(1 if quick else 5):
            time.sleep(3 if quick else 5)
            totals.append([_totals(one) for one in services])
    worker_s, supervisor_s, pulses, refused = np.diff(totals, axis=0).T
    assert refused.sum() < 0.01 * pulses.sum(), "a refused frame is less work"
    yield Figure("CPU for a latent tick with three cameras, recorded", _compared(worker_s / pulses))
    yield Figure("The same with the supervisor", _compared((worker_s + supervisor_s) / pulses))


def _compared(times_s):
    ours_s, *others = times_s
    result = duration(statistics.median(ours_s))
    for theirs_s in others:
        ratios = ours_s / theirs_s
        result += f", against the baseline's {duration(statistics.median(theirs_s))}: "
        result += f"{statistics.median(ratios):.2f} of it ({min(ratios):.2f} to {max(ratios):.2f})"
    return result


@contextmanager
def _running(environment):
    port = free_port()
    loop = subprocess.check_output([sys.executable, "-c", EXAMPLE], env=environment, text=True)
    with TemporaryDirectory() as folder:
        service = Service(Path(folder), loop)
        service.environment = environment | loopback_environment(service.ca_port, port)
        # At the service's own period, a simulator would compete with every tick or with none.
        faster = Path(folder, "simulator.toml")
        faster.write_text(service.config.read_text().replace("period_s = 0.1", "period_s = 0.096"))
        command = [*BEAMHELM, "sim", "--config", faster, "--port", str(port)]
        with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as simulator:
            try:
                with service:
                    service.wait(lambda status: status.counts.get("pulses", 0) > 10, "latent", 90)
                    yield service
            finally:
                simulator.terminate()


def _totals(service):
    """The CPU time of the worker and of the supervisor, the fitted pulses and refused frames."""
    (worker,) = service.workers()
    status = service.status("latent")
    assert not status.estimate.alarm, status.estimate.alarm
    times_s = (sum(process.cpu_times()[:2]) for process in (worker, worker.parent()))
    return *times_s, status.counts["pulses"], status.counts["refused"]
