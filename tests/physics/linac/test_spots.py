"""Incoming beams that are not Gaussian."""

import numpy as np
import pytest

from beamhelm.core.errors import BeamhelmError
from beamhelm.physics.linac.loading import load_linac
from beamhelm.physics.linac.sampling import draw_particles

COUNT = 32_768


def linac_with(folder, keys, base="hires"):
    (folder / "mine.toml").write_text(f'base = "{base}"\n[beam]\n{keys}\n')
    return load_linac(str(folder / "mine.toml"))


def spot(folder, keys):
    """x and y, in rms sizes."""
    source = linac_with(folder, keys).beam
    x, _, y, *_ = draw_particles(source, COUNT, np.random.default_rng(0))
    return x / source.x_size_m, y / source.y_size_m


@pytest.mark.parametrize("keys", ["ring = 1", "lobes = 1\nspot_angle_deg = 30", "hot_spot = 0.2"])
def test_a_pattern_keeps_the_sizes_and_the_emittance(tmp_path, keys):
    plain, shaped = (
        np.cov(draw_particles(linac_with(tmp_path, k).beam, COUNT, np.random.default_rng(0))[:4])
        for k in ("", keys)
    )
    assert np.diag(shaped) == pytest.approx(np.diag(plain), rel=5e-3)
    assert np.linalg.det(shaped[:2, :2]) == pytest.approx(np.linalg.det(plain[:2, :2]), rel=0.01)


def test_a_ring_is_hollow_lobes_are_parted_and_a_hot_spot_holds_its_share(tmp_path):
    radius = np.hypot(*spot(tmp_path, "ring = 1"))
    assert radius.std() / radius.mean() == pytest.approx(0.2, abs=0.02)
    x, y = spot(tmp_path, "lobes = 1\nspot_angle_deg = 90")
    assert np.mean(abs(y) < 0.2) < 0.1 * np.mean(abs(x) < 0.2)
    x, y = spot(tmp_path, "hot_spot = 0.2\nhot_spot_x = 2\nspot_angle_deg = 40")
    # The centroid is 0.4 and the rms sizes are 1.2 and 0.9, before they are standardised.
    near, opposite = (np.mean(np.hypot(1.2 * x + 0.4 - at, 0.9 * y) < 0.75) for at in (2, -2))
    assert near - opposite == pytest.approx(0.2, abs=0.015)


def test_a_measured_image_gives_its_pattern_without_its_background(tmp_path, rng):
    frame = rng.normal(100, 2, (90, 120))
    frame[30:60, 20:40] += 300
    frame[30:60, 70:90] += 100
    np.savetxt(tmp_path / "laser.txt", frame)
    x, y = spot(tmp_path, 'spot_image = "laser.txt"')
    assert np.mean(x > 0.6) == pytest.approx(0.25, abs=0.01)
    assert np.quantile(abs(y), 0.99) == pytest.approx(3**0.5, abs=0.1)


def test_another_image_is_another_linac_and_an_empty_one_is_refused(tmp_path):
    digests = set()
    for level in (0.0, 1.0):
        np.save(tmp_path / "laser.npy", np.full((20, 20), level))
        digests.add(linac_with(tmp_path, 'spot_image = "laser.npy"').digest)
    assert len(digests) == 2
    with pytest.raises(BeamhelmError, match=r"laser\.npy: there is no spot"):
        spot(tmp_path, 'spot_image = "laser.npy"')


@pytest.mark.parametrize("base", ["facet2", "hires"])
def test_a_line_with_spots_is_its_base_at_the_nominal_settings(base):
    plain, spots = load_linac(base), load_linac(f"{base}-spots")
    assert spots.elements == plain.elements
    assert spots.source(spots.beamline.nominal) == plain.source(plain.beamline.nominal)


def test_an_unknown_base_is_named(tmp_path):
    with pytest.raises(BeamhelmError, match="base must be one of facet2, facet2-spots"):
        linac_with(tmp_path, "", "lcls")
