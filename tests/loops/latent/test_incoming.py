"""The camera on the incoming beam, and the encoder's part in extremum seeking."""

import numpy as np
import pytest

from beamhelm.core.camera import BadFrame
from beamhelm.core.snapshot import Waveform
from beamhelm.loops.latent.config import LatentLoop, SeekingConfig
from beamhelm.loops.latent.diagnostics import IncomingCamera
from beamhelm.loops.latent.incoming import IncomingMonitor
from beamhelm.physics.camera import shoot_spot, spot_screen
from beamhelm.studies.latent.watch import Watch

KEYS = {"prefix": "VCC:", "rows": 200, "columns": 260, "pixel_m": 8e-6, "axis_px": (300, 210)}
SENSOR = {"origin_px": (30, 20), "binning": (2, 2)}


def read(model, image, rng, flip=(False, False), **keys):
    screen = spot_screen(8e-6, KEYS["axis_px"], (200, 260), flip=flip, **SENSOR)
    frame = shoot_spot(screen, image, model.beamline.image_half_width_m, rng)
    config = IncomingCamera(**KEYS | SENSOR | keys, flip=flip)
    monitor = IncomingMonitor("incoming", config, model.card, None)
    return monitor, monitor.read(Waveform(frame.view(np.int16).ravel(), 0.0), monitor.constants)


@pytest.fixture
def image():
    """Off the axis, and lopsided in both planes."""
    y, x = np.mgrid[:128, :128]
    image = sum(
        height * np.exp(-((x - across) ** 2 + (y - up) ** 2) / 40)
        for height, across, up in ((1, 60, 66), (0.4, 74, 55))
    )
    return (image / image.sum()).astype(np.float32)


@pytest.mark.parametrize("flip", [(False, False), (True, False), (False, True)])
def test_a_frame_gives_the_image_whatever_the_cameras_geometry(latent_model, image, rng, flip):
    monitor, reading = read(latent_model, image, rng, flip)
    assert np.minimum(reading.observation.image, image).sum() > 0.97
    replayed = monitor.read(Waveform(np.zeros(0), 0.0, summary=reading.summary), {})
    assert np.array_equal(replayed.observation.image, reading.observation.image)


@pytest.mark.parametrize(
    ("light", "keys", "fault"), [(0, {}, "no beam"), (1, {"axis_px": (100, 210)}, "clipped")]
)
def test_a_frame_that_the_model_cannot_take_is_refused(
    latent_model, image, rng, light, keys, fault
):
    seen = read(latent_model, light * image, rng, **keys)[1].observation
    assert isinstance(seen, BadFrame)
    assert seen.fault == fault


def test_the_encoder_follows_the_camera_and_the_readbacks(rig, truths, rng):
    still = SeekingConfig(start="encoder", amplitude=1e-9, steps=1)
    keys = {"es": still, "incoming": rig.incoming, "measurements": rig.readbacks}
    watch, inputs = Watch(rig.model, rig.config(tracker="es", **keys)), rig.model.inputs
    names = ("x_offset", "y_size", "L2_phase")

    def missed(truth, *more, later_s=0.0):
        given = dict(zip(rig.model.beamline.input_names, truth.settings, strict=True))
        signals = rig.render(truth, ["TCAV-IP", *more], 0, rng)
        signals["L2_phase-readback"] = np.array(given["L2_phase"])
        watch.pulse(signals, later_s)
        found = watch.pulse(signals).estimate.quantities
        return [
            abs(found[f"input:{name}"].value - given[name]) / inputs.rms[inputs.index(name)]
            for name in names
        ], found

    for truth in truths[:2]:
        assert max(missed(truth, "incoming")[0]) < 0.15
    # An image that is out of date gives way to the nominal spot.
    assert missed(truths[1], later_s=10.0)[1]["input:x_offset"].value == pytest.approx(0, abs=1e-6)


def test_only_extremum_seeking_takes_the_camera(rig):
    with pytest.raises(ValueError, match="only the `es` tracker"):
        LatentLoop(cameras=rig.config().cameras, incoming=rig.incoming)
