"""Rendered frames and spectra, read back by the service's own frame cleaning."""

from dataclasses import replace

import numpy as np
import pytest

from beamhelm.core.beam import ZE, E, Z
from beamhelm.physics.instruments import FACET2_SPANS, spans
from rig.camera import measure

IP = 4
SCREEN = FACET2_SPANS["IP"].screen


@pytest.fixture(scope="module")
def beam(facet):
    return facet.respond(facet.beamline.nominal, np.random.default_rng(0))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def assert_shows(seen, beam, place):
    assert np.sqrt(seen.z.rms**2 - seen.z.blur**2) == pytest.approx(beam.size[place, Z], 0.03)
    assert seen.energy_ev == pytest.approx(beam.centroid[place, E], rel=3e-4)
    step = len(beam.shapes[place, ZE]) // len(seen.shape)
    truth = beam.shapes[place, ZE].reshape(64, step, 64, step).sum(axis=(1, 3))
    assert np.vdot(seen.shape, truth) > 3 * np.vdot(seen.shape, truth[:, ::-1]), "z is mirrored"


@pytest.mark.parametrize(
    ("changes", "shape"),
    [
        ({}, (256, 384)),
        ({"streak": -SCREEN.calibration.streak}, (256, 384)),
        ({"flip": (True, True), "bit_depth": 12}, (256, 384)),
        ({"binning": (2, 2), "origin_px": (300, 400)}, (120, 150)),
        ({"streak_axis": "y", "origin_px": (384, 0), "blur_px": (0.0, 1.5)}, (384, 256)),
    ],
)
def test_any_geometry_gives_back_the_beam(beam, rng, changes, shape):
    screen = replace(SCREEN, calibration=replace(SCREEN.calibration, **changes), shape=shape)
    frame = screen.shoot(beam, IP, rng)
    assert frame.shape == shape
    assert_shows(measure(frame, screen.calibration), beam, IP)


def test_particles_give_back_the_beam(facet, beam, rng):
    *_, cloud = facet.track(facet.beamline.nominal, np.random.default_rng(0))
    frame = SCREEN.shoot_particles(
        cloud.coordinates[Z], cloud.coordinates[E] + cloud.energy_ev, rng
    )
    assert_shows(measure(frame, SCREEN.calibration), beam, IP)


def test_frames_have_a_real_cameras_defects(beam, rng):
    assert SCREEN.shoot(beam, IP, rng).view(np.int16).min() < 0
    first, second = SCREEN.dark(rng), SCREEN.dark(rng)
    assert np.median(first) == pytest.approx(SCREEN.pedestal * 65535, rel=0.01)
    assert (first - second.astype(float)).std() == pytest.approx(
        SCREEN.noise * 65535 * 2**0.5, 0.02
    )
    assert (first > 6000).sum() == 20
    assert np.array_equal(first > 6000, second > 6000)
    lit = ((SCREEN.shoot(beam, IP, rng) - first.astype(float)).sum(axis=0) for _ in range(30))
    columns = [np.average(np.arange(len(one)), weights=one) for one in lit]
    assert 3 < np.std(columns) < 7


def test_spoilt_shots_are_recognised(beam, rng):
    frames = {
        "no beam": SCREEN.dark(rng),
        "saturated": replace(SCREEN, peak=3.0).shoot(beam, IP, rng),
        "TCAV off": SCREEN.shoot(beam, IP, rng, streaked=False),
    }
    assert [measure(frame, SCREEN.calibration).fault for frame in frames.values()] == list(frames)


@pytest.mark.parametrize(
    "sides", [(0, 0, 0, 1, 0), (1, 1, 1, 0, 1), (0, 1, 1, 1, 1), (1, 0, 0, 0, 0)]
)
def test_the_corners_of_the_range_stay_on_the_instruments(facet, rng, sides):
    beamline = facet.beamline
    settings = beamline.nominal
    settings[2:7] = np.where(sides, beamline.high[2:7], beamline.low[2:7])
    beam = facet.respond(settings, rng)
    own = spans(beamline, beam.centroid[None], beam.size[None])
    for place, name in enumerate(beamline.place_names):
        for span in (FACET2_SPANS[name], own[name]):
            if place in beamline.tcavs:
                seen = measure(span.screen.shoot(beam, place, rng), span.screen.calibration)
                assert seen.z.rms == pytest.approx(beam.size[place, Z], rel=0.03)
            monitor = span.spectrometer
            counts = monitor.shoot(beam, place, rng) - monitor.pedestal
            energy = monitor.first_ev + monitor.step_ev * np.average(range(256), weights=counts)
            assert abs(energy - beam.centroid[place, E]) < 0.03 * beam.size[place, E]
