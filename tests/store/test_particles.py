"""Other codes' particle files."""

import h5py
import numpy as np
import pytest
from beamphysics import ParticleGroup
from scipy.constants import speed_of_light

from beamhelm.core.beam import ELECTRON_EV, E, X, Z
from beamhelm.core.errors import BeamhelmError
from beamhelm.physics.linac.loading import load_linac
from beamhelm.physics.linac.projections import observe
from beamhelm.store.particles import read_particles
from rig.particle_files import write_bunch


def test_bmad_particles_have_the_moments_that_beamphysics_finds(shared_data):
    path = shared_data / "particles" / "bmad_particles.h5"
    theirs, cloud = ParticleGroup.from_hdf5(path), read_particles(path)
    beam = observe(cloud, [cloud], 1e-3, 32)
    keys, others = ("x", "xp", "y", "yp", "energy"), np.arange(6) != Z
    np.testing.assert_allclose(beam.centroid[0, others], [theirs.avg(key) for key in keys], 1e-9)
    np.testing.assert_allclose(beam.size[0, others], [theirs.std(key) for key in keys], 1e-9)
    length_m = theirs.std("t") * theirs.avg("beta_z") * speed_of_light
    ours = beam.scalars[0, [0, 1, 4, 5]]
    expected = [theirs.charge, length_m, theirs.norm_emit_x, theirs.norm_emit_y]
    np.testing.assert_allclose(ours, expected, rtol=1e-3)
    assert beam.covariance[0, Z, E] * theirs.cov("t", "energy")[0, 1] < 0, "early is ahead"


def test_a_snapshot_reads_as_a_crossing_does(tmp_path):
    one, other = (read_particles(write_bunch(tmp_path / "b.h5", snapshot=s)) for s in (True, False))
    np.testing.assert_allclose(one.coordinates[Z], other.coordinates[Z], atol=1e-7)
    assert np.corrcoef(one.coordinates[Z], one.coordinates[E])[0, 1] > 0.99
    assert one.coordinates[E].mean() == pytest.approx(np.hypot(1e8, ELECTRON_EV), rel=1e-4)


def test_lost_particles_are_left_out(tmp_path):
    lost = np.arange(500) < 100
    path = write_bunch(tmp_path / "b.h5", status=1 + lost, x=np.where(lost, np.nan, 1e-3))
    cloud = read_particles(path)
    assert cloud.charge_c == pytest.approx(400e-13, abs=0)
    assert (cloud.coordinates[X] == 1e-3).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"species": "proton"}, "not electrons"),
        ({"status": 2}, "only 0 living"),
        ({"y": np.inf}, "not finite"),
        ({"pz": -1e8}, "does not move forwards"),
    ],
)
def test_unusable_particles_are_refused(tmp_path, changes, message):
    with pytest.raises(BeamhelmError, match=message):
        read_particles(write_bunch(tmp_path / "b.h5", **changes))


def test_a_file_that_lacks_any_part_is_read_or_refused(tmp_path):
    path, names = write_bunch(tmp_path / "b.h5"), []
    whole = path.read_bytes()
    with h5py.File(path) as file:
        file.visit(names.append)
    outcomes = set()
    for damage in [*names, 0, 100, len(whole) // 2]:
        path.write_bytes(whole if isinstance(damage, str) else whole[:damage])
        if isinstance(damage, str):
            with h5py.File(path, "a") as file:
                del file[damage]
        try:
            outcomes.add(read_particles(path).coordinates.shape)
        except BeamhelmError as error:
            outcomes.add(str(path) in str(error))
    assert outcomes == {(6, 500), True}


@pytest.mark.parametrize("writer", ["write_astra", "write_elegant", "write_lucretia"])
def test_other_codes_files_read_as_openpmd_does(tmp_path, writer):
    path = write_bunch(tmp_path / "b.h5")
    getattr(ParticleGroup.from_hdf5(path), writer)(str(tmp_path / "other.mat"))
    ours, theirs = read_particles(tmp_path / "other.mat"), read_particles(path)
    assert ours.charge_c == pytest.approx(theirs.charge_c, rel=0.01, abs=0)
    ours, theirs = (observe(one, [one], 1e-3, 16) for one in (ours, theirs))
    np.testing.assert_allclose(ours.size, theirs.size, rtol=0.01)
    assert ours.covariance[0, Z, E] == pytest.approx(theirs.covariance[0, Z, E], rel=0.02)


def write_opal(path, group, mass_gev=0.51099892e-3, flavour="opal-t"):
    """As OPAL-t dumps a step. The reference particle has been through a bend."""
    with h5py.File(path, "w") as file:
        step = file.create_group("Step#0")
        step.attrs.update(MASS=[mass_gev], RefPartR=[2.0, 0, 30], OPAL_flavour=np.bytes_(flavour))
        step.update({key: group[key] for key in ("x", "y", "z")})
        step.update({key: group[key] / ELECTRON_EV for key in ("px", "py", "pz")})
        step.update(q=-group.weight, id=np.arange(len(group))[::-1])
    return path


def test_opals_particles_stay_on_the_beams_axis_with_their_weights_and_ids(tmp_path):
    path = write_bunch(tmp_path / "b.h5", snapshot=True, weight=np.linspace(1e-13, 2e-13, 500))
    ours = read_particles(write_opal(tmp_path / "opal.h5", ParticleGroup.from_hdf5(path)))
    theirs = read_particles(path)
    np.testing.assert_allclose(ours.coordinates, theirs.coordinates, rtol=1e-9)
    np.testing.assert_allclose(ours.charge_c * ours.weights, theirs.charge_c * theirs.weights)
    assert ours.ids[0] == 499


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"mass_gev": 0.938}, "not electrons"), ({"flavour": "opal-cycl"}, "OPAL-t")],
)
def test_opals_other_beams_are_refused(tmp_path, changes, message):
    group = ParticleGroup.from_hdf5(write_bunch(tmp_path / "b.h5", snapshot=True))
    with pytest.raises(BeamhelmError, match=message):
        read_particles(write_opal(tmp_path / "opal.h5", group, **changes))


def test_a_particle_file_gives_its_own_moments_to_a_linac_with_a_base(tmp_path):
    write_bunch(tmp_path / "b.h5")
    (tmp_path / "linac.toml").write_text('base = "hires"\n[beam]\nfile = "b.h5"\n')
    beam = load_linac(str(tmp_path / "linac.toml")).beam
    assert (beam.charge_c, beam.energy_ev) == pytest.approx((500e-13, 1e8), rel=1e-3, abs=0)
