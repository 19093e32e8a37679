"""The direct measurement of a megapixel camera's every shot, on a real IOC and recorded."""

import time
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from beamhelm.physics.camera import Screen
from benchmarks.bench_frame import CALIBRATION, SIDE, two_bunches
from benchmarks.harness import Figure, duration
from rig.ioc_camera import CameraIoc, camera_table
from rig.service import Service

RATE_HZ, MAY_MISS = 120, 0.01
LOOP = '[loops.latent]\nkind = "latent"\ntracker = "none"\n'


def run(quick):
    rng, seconds = np.random.default_rng(0), 3 if quick else 20
    frame = Screen(CALIBRATION, (SIDE, SIDE), noise=0.006).shoot_particles(*two_bunches(rng), rng)
    keys = asdict(CALIBRATION) | {"prefix": "CAM:image1:", "every_shot": True, "charge_c": 1.6e-9}
    with TemporaryDirectory() as name, CameraIoc(Path(name), frame.shape, rate_hz=None) as ioc:
        ioc.show(frame)
        with Service(Path(name), LOOP + camera_table(keys), [ioc]) as service:
            service.wait(lambda status: status.ticks > 10 and not status.unconnected, "latent")
            _shoot(ioc, RATE_HZ // 2)
            (worker,), before = service.workers(), _measured(service)
            began_s, cpu_s = time.monotonic(), sum(worker.cpu_times()[:2])
            shots = _shoot(ioc, seconds * RATE_HZ)
            rate_hz = shots / (time.monotonic() - began_s)
            missed = 1 - (_measured(service) - before) / shots
            cpu_s = sum(worker.cpu_times()[:2]) - cpu_s
    yield Figure(
        f"Every shot of a {SIDE}×{SIDE} camera measured, for {seconds} s",
        f"{missed:.2%} of {shots} missed at {rate_hz:.0f} Hz; {duration(cpu_s / shots)} of CPU a "
        f"shot; {8e-9 * frame.nbytes * rate_hz:.1f} Gbit/s",
        f"under 1% at {RATE_HZ} Hz",
        missed < MAY_MISS and rate_hz > 0.99 * RATE_HZ,
    )


def _shoot(ioc, shots):
    began_s = time.monotonic()
    for shot in range(shots):
        time.sleep(max(began_s + shot / RATE_HZ - time.monotonic(), 0))
        ioc.put("CAM:image1:ArrayData.PROC", 1)
    return shots


def _measured(service):
    """Once the frames that were on their way are in."""
    return service.ticks(5, "latent").counts.get("measured", 0)
