"""The loops over Channel Access: on `sim --plant physics`, and the seek loop as in the demo."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from caproto.sync.client import read

from beamhelm.core.arrays import Floats, rms
from beamhelm.core.beam import ZE, total_variation
from beamhelm.core.loopback import free_port
from beamhelm.loops.latent.models.loading import load_model
from beamhelm.physics.linac.loading import load_linac
from beamhelm.physics.linac.plant import LinacPlant
from beamhelm.physics.ring.lattice import load_ring
from beamhelm.physics.ring.plant import draw_plant
from beamhelm.studies.site import write_site
from beamhelm_sim import example
from beamhelm_sim.demo import Running, running, write_files
from beamhelm_sim.fault_client import request, search_loopback, switch_fault
from beamhelm_sim.fault_names import Fault
from beamhelm_sim.options import PlantKind
from benchmarks.harness import Figure

SEEDS = (701, 702, 703)


def run(quick: bool) -> Iterator[Figure]:
    ratios = [orbit_over_floor(seed) for seed in SEEDS[: 1 if quick else None]]
    yield Figure(
        f"`least-squares` on pyAT: orbit rms above the floor, worst of {len(ratios)} machines",
        f"{max(ratios) - 1:.2%}",
        "under 2%",
        max(ratios) < 1.02,
    )
    for tracker in ("auto", "es"):
        yield from following(tracker, 10 if quick else 40)
    yield from holding_the_spacing(20 if quick else 45)


def orbit_over_floor(seed: int) -> float:
    with TemporaryDirectory() as folder:
        write_site(Path(folder), http_port=free_port())
        with running(Path(folder, "beamhelm.toml"), PlantKind.PHYSICS, seed) as site:
            site.close("orbit")
            orbits = []
            while (status := site.client.status("orbit")).writes < 60:
                assert status.mode == "closed", status.reason
                if status.writes >= 40:
                    orbits.append(rms(np.array(status.sensors)))
                time.sleep(0.1)
    return float(np.mean(orbits)) / rms(draw_plant(load_ring(), seed).floor().orbit)


def following(tracker: str, seconds: int) -> Iterator[Figure]:
    with TemporaryDirectory() as folder:
        config = Path(folder, "beamhelm.toml")
        loop = example.latent_loop(Path(folder), tracker)
        config.write_text(f"[service]\nhttp_port = {free_port()}\n\n{loop}")
        with running(config, PlantKind.PHYSICS, SEEDS[0]) as site:
            site.close("latent")
            time.sleep(3)
            pulses = partial(_pulses, site)
            before, start_s = pulses(), time.monotonic()
            samples = [sample(site) for _ in range(seconds)]
            rate_hz = (pulses() - before) / (time.monotonic() - start_s)
    model, plant = load_model(None), LinacPlant(load_linac("facet2"))
    unseen = np.ones((len(plant.beamline.places), 15), bool)
    unseen[plant.beamline.tcavs, ZE] = False
    errors = []
    for inputs, latent in samples[1:]:
        truth = plant.respond(inputs)
        pair = [
            total_variation(truth, *model.moments(one)[:2], model.shapes(one))
            for one in (latent, samples[0][1])
        ]
        errors.append([[error[:, ZE].mean(), error[unseen].mean()] for error in pair])
    tracked, frozen = np.mean(errors, axis=0)
    for row, what in enumerate(("(z,E) at the five places", "the 72 unseen projections")):
        yield Figure(
            f"`{tracker}` on Cheetah at {rate_hz:.1f} Hz: error on {what}",
            f"{tracked[row]:.3f} against {frozen[row]:.3f} for a frozen estimate",
            "under half" if row == 0 else "",
            tracked[row] < frozen[row] / 2,
        )


def holding_the_spacing(seconds: int) -> Iterator[Figure]:
    with (
        TemporaryDirectory() as folder,
        running(write_files(Path(folder), free_port()), None, SEEDS[0]) as site,
    ):
        for loop in ("orbit", "latent", "spacing"):
            site.close(loop)
        search_loopback([site.simulator_port])
        time.sleep(5)
        switch_fault(Fault.PHASE_STEP, [example.KNOB])
        before, start_s, path = _pulses(site), time.monotonic(), []
        while (elapsed_s := time.monotonic() - start_s) < seconds:
            time.sleep(0.1)
            path.append((elapsed_s, request(read, "SIM:LI:TRUE:IP:bunch_spacing").data[0]))
        rate_hz = (_pulses(site) - before) / elapsed_s
    times_s, errors_um = np.transpose(path)[:, 3:]
    errors_um = 1e6 * (errors_um - example.SPACING_M)
    back_s = times_s[np.abs(errors_um) < 5].min(initial=np.inf)
    left_um = errors_um[times_s > seconds - 15].mean()
    yield Figure(
        "The demo: pulses tracked from three cameras", f"{rate_hz:.1f} Hz", "10 Hz", rate_hz > 9.5
    )
    yield Figure(
        "The demo: the true bunch spacing after a phase step",
        f"{errors_um[:5].mean():+.0f} µm off; back in {back_s:.0f} s, then {left_um:+.1f} µm",
        "back",
        abs(left_um) < 5,
    )


def _pulses(site: Running) -> int:
    return site.client.status("latent").counts.get("pulses", 0)


def sample(site: Running) -> tuple[Floats, Floats]:
    """A second from now: one pulse's true inputs, and the latent that the service gave for it."""
    search_loopback([site.simulator_port, site.service_port])
    time.sleep(0.7)
    inputs = {}
    for _ in range(200):
        pulse, estimate = (
            request(read, pv, data_type="time") for pv in ("SIM:LI:TRUE:inputs", "BH:latent:latent")
        )
        inputs[round(pulse.metadata.timestamp, 3)] = np.array(pulse.data, float)
        if (stamp_s := round(estimate.metadata.timestamp, 3)) in inputs:
            return inputs[stamp_s], np.array(estimate.data, float)
        time.sleep(0.05)
    raise AssertionError(f"no estimate: {site.client.status('latent').why}")
