"""A latent loop with a camera on an EPICS base IOC, judged by what that IOC received."""

import json
import os
import threading
from contextlib import contextmanager

import numpy as np
import pytest
from caproto.sync.client import read as ca_read
from p4p.nt import NTNDArray
from p4p.server import Server
from p4p.server.thread import SharedPV
from typer.testing import CliRunner

from beamhelm.cli.main import command_tree
from beamhelm.core.loopback import free_port
from rig.camera import KEYS, gaussian, photograph
from rig.ioc import record
from rig.ioc_camera import CameraIoc, camera_table
from rig.service import Service
from rig.waiting import until

LOOP = '[loops.latent]\nkind = "latent"\nstale_after_s = 1.0\n'
OUTPUTS = {
    "IP:bunch_length": "OUT:MODEL",
    "residual": "OUT:RES",
    "cam:measured:bunch_length": "OUT:DIRECT",
}


def wait(service, condition):
    return service.wait(lambda status: status.estimate and condition(status.estimate), "latent")


def length_m(estimate):
    found = estimate.quantities.get("cam:measured:bunch_length")
    return found.value if found else None


def measured(service, shots, loop="latent"):
    def current(status):
        return status.counts.get("measured", 0) > shots and not status.estimate.stale

    return service.wait(current, loop)


def offline(*arguments):
    result = CliRunner().invoke(command_tree(), list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_an_alarm_withholds_the_models_outputs_but_not_the_measurement(
    rig, truths, rng, tmp_path, monkeypatch
):
    place, screen = rig.cameras["TCAV-IP"]
    keys = rig.config().cameras["TCAV-IP"].model_dump(exclude_defaults=True)
    keys |= {"prefix": "CAM:image1:", "screen_in": {"pv": "IN"}, "rows": None, "columns": None}
    outputs = ", ".join(f'"{key}" = "{pv}"' for key, pv in OUTPUTS.items())
    loops = f"{LOOP}outputs = {{ {outputs} }}\n{camera_table(keys)}"
    more = "".join(record("ao", pv, VAL=1, PINI="YES") for pv in ("IN", *OUTPUTS.values()))
    beam, true_m = truths[0].beam, truths[0].beam.size[place, 4]
    with CameraIoc(tmp_path, screen.shape, more) as ioc, Service(tmp_path, loops, [ioc]) as service:
        monkeypatch.setenv("EPICS_CA_ADDR_LIST", f"127.0.0.1:{service.ca_port}")

        def severity(key):
            reply = ca_read(f"BH:latent:{key}", data_type="time", timeout=60, repeater=False)
            return reply.metadata.severity

        def written(writes=0):
            """What arrives in each output from now on; 1 if nothing does."""
            service.ticks(2, "latent")
            for pv in OUTPUTS.values():
                ioc.put(pv, 1)
            before = service.ticks(1, "latent").writes
            service.wait(lambda status: status.writes >= before + writes, "latent")
            service.ticks(3 if writes else 8, "latent")
            return [ioc.get(pv) for pv in OUTPUTS.values()]

        dark = wait(service, lambda estimate: "no beam" in estimate.instruments["cam"].problem)
        assert dark.estimate.stale
        ioc.show(screen.shoot(beam, place, rng))
        wait(service, lambda estimate: not estimate.stale)
        assert written() == [1, 1, 1]
        service.close_loop("latent")
        model, residual, direct = written(writes=5)
        assert (model, direct) == pytest.approx((true_m, true_m), rel=0.1)
        assert residual < 0.5

        ioc.show(
            screen.shoot(beam, place, rng)[:, ::-1].copy()[::-1] // 2
            + screen.shoot(beam, place, rng)[::-1] // 2
        )
        wait(service, lambda estimate: estimate.alarm and not estimate.stale)
        model, residual, direct = written(writes=5)
        assert (model, residual < 1, direct < 1e-3) == (1, True, True)
        until(lambda: severity("cam:measured:bunch_length") == 0)
        assert severity("IP:bunch_length") == 3

        ioc.put("IN", 0)
        out = wait(
            service, lambda one: one.stale and one.instruments["cam"].problem == "screen out"
        )
        assert out.estimate.instruments["cam"].age_s > 0.5
        assert (written(), severity("cam:measured:bunch_length")) == ([1, 1, 1], 3)
        assert service.stop() == 0
    recording = tmp_path / "state" / "latent"
    offline("replay", recording)
    offline("export", recording, tmp_path / "out.h5")
    shots = json.loads(offline("track", tmp_path / "out.h5", "--json"))
    assert any(shot["measured"]["bunch_length"]["value"] == direct for shot in shots)
    assert json.loads(offline("frame", tmp_path / "out.h5", "--json"))["size_px"] == [384, 256]


def test_every_shot_is_measured_and_a_calibration_outlives_a_restart(rng, tmp_path):
    keys = KEYS | {"prefix": "CAM:image1:", "every_shot": True}
    loops = f'{LOOP}tracker = "none"\nperiod_s = 0.3\n{camera_table(keys)}'
    z, energy = gaussian(rng, 30e-6)
    unstreaked = photograph(z, energy, rng, streak=0.0, spot_px=6.0)
    streaked = photograph(z, energy, rng, spot_px=6.0)
    with CameraIoc(tmp_path, streaked.shape, rate_hz=20) as ioc:
        ioc.show(streaked)
        with Service(tmp_path, loops, [ioc]) as service:
            wait(service, length_m)
            ioc.show(unstreaked)
            wait(service, lambda estimate: (length_m(estimate) or 1) < 15e-6)
            service.order("uncalibrate", "latent")
            service.order("resolution", "latent", shots=2, confirm=True)
            assert service.wait(lambda status: status.outcome, "latent").outcome.ok
        ioc.show(streaked)
        with Service(tmp_path, loops, [ioc]) as service:
            status = measured(service, 30)
            assert length_m(status.estimate) == pytest.approx(30e-6, rel=0.01)
            assert status.counts["measured"] > 2 * status.ticks / 3
            stamps_s = status.estimate.quantities["cam:measured:shots:time"].value[-20:]
            assert 0 < np.median(np.diff(stamps_s)) < 0.2
            ioc.stop()
            wait(service, lambda estimate: "nothing new" in estimate.instruments["cam"].problem)


@contextmanager
def ntndarray(frame, search_port):
    pv, done = SharedPV(nt=NTNDArray(), initial=frame), threading.Event()

    def shoot():
        for shot in range(1, 20_000):
            if done.wait(0.03):
                return
            pv.post(frame, timestamp=1e9 + 0.03 * shot)

    conf = {key: value for key, value in os.environ.items() if key.startswith("EPICS_PVAS_")}
    conf |= {
        "EPICS_PVAS_SERVER_PORT": str(free_port()),
        "EPICS_PVAS_BROADCAST_PORT": str(search_port),
    }
    with Server([{"CAM:Pva1:Image": pv}], conf=conf, useenv=False):
        (thread := threading.Thread(target=shoot)).start()
        try:
            yield
        finally:
            done.set()
            thread.join()


def test_an_ntndarray_is_read_with_its_own_shape(rng, tmp_path):
    keys = KEYS | {"image": "pva://CAM:Pva1:Image"}
    loop = f'{LOOP}tracker = "none"\n'
    every = (loop + camera_table(keys | {"every_shot": True})).replace(
        "loops.latent", "loops.every"
    )
    service, port = Service(tmp_path, loop + camera_table(keys) + every), free_port()
    service.environment["EPICS_PVA_ADDR_LIST"] = f"127.0.0.1:{port}"
    with ntndarray(photograph(*gaussian(rng, 30e-6), rng), port), service:
        for name in ("latent", "every"):
            status = measured(service, 5, name)
            assert length_m(status.estimate) == pytest.approx(30e-6, rel=0.01)
            assert not status.unconnected
