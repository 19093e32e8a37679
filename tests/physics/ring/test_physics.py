import pickle

import at
import numpy as np
import pytest

from beamhelm.core.arrays import rms
from beamhelm.physics.ring.errors import HARD_SCALE
from beamhelm.physics.ring.plant import draw_plant
from beamhelm.physics.ring.retune import retuned
from beamhelm.store.sdds import read_sdds


def true_orbit(plant, reading):
    return (reading - plant.instruments.bpm_offset_m) / plant.instruments.bpm_gain


def test_the_tunes_are_elegants(ring, sdds):
    (page,) = read_sdds(sdds / "ideal.twi")
    assert ring.tunes == pytest.approx([page.parameters["nux"], page.parameters["nuy"]], abs=0.005)


@pytest.mark.parametrize(("plane", "file"), [(0, "ideal.hrm"), (1, "ideal.vrm")])
def test_the_matrix_is_elegants(ring, sdds, plane, file):
    (page,) = read_sdds(sdds / file)
    theirs = np.transpose([one for name, one in page.columns.items() if name.startswith("CH")])
    ours = ring.response.reshape(2, 168, 2, 24)[plane, :, plane]
    assert np.abs(ours - theirs).max() < 0.05 * theirs.std()


def test_the_rf_response_is_that_of_pyats_synchronous_orbit(ring):
    orbit = ring.lattice.find_orbit4(df=10.0, refpts=ring.bpms.places.indices[:168])[1]
    assert 10 * ring.rf_response[:168] == pytest.approx(orbit[:, 0], rel=0.01, abs=1e-8)


def test_a_misaligned_machines_orbit_is_pyats(ring):
    plant, lattice = draw_plant(ring, 0, scale=0.0), ring.lattice.deepcopy()
    shifts = np.zeros_like(plant.magnets.shift_m)
    shifts[:2] = [[2e-4, -1e-4], [-5e-5, 1e-4]]
    for element, shift in zip(lattice[at.Multipole][:2], shifts, strict=False):
        at.shift_elem(element, *shift)
    plant.move_magnets(type(plant.magnets)(shifts, plant.magnets.roll_rad, plant.magnets.strength))
    kicks = np.random.default_rng(0).normal(0, 30e-6, 48)
    for index, pair in zip(
        ring.correctors.places.indices[:24], kicks.reshape(2, -1).T, strict=True
    ):
        lattice[index].KickAngle = pair
    # This also replaces the lattice that pyAT keeps, which the plant must notice.
    theirs = lattice.find_sync_orbit(0.0, ring.bpms.places.indices[:168])[1][:, [0, 2]].T.ravel()
    ours = true_orbit(plant, plant.respond(kicks / plant.instruments.corrector_gain))
    assert rms(theirs) > 300e-6
    assert np.abs(ours - theirs).max() < 0.2e-6


def test_the_errors_give_the_papers_mean_orbit(ring):
    orbits = [draw_plant(ring, seed).orbit for seed in range(100)]
    assert np.abs(orbits).mean() == pytest.approx(650.85e-6, rel=0.12)


def test_machines_that_share_a_ring_do_not_disturb_each_other(ring):
    kicks = np.full(48, 5e-6)
    alone = draw_plant(pickle.loads(pickle.dumps(ring)), 1).respond(kicks)
    one, other = draw_plant(ring, 1), draw_plant(ring, 2)
    assert rms(other.respond(-kicks) - alone) > 100e-6
    assert np.array_equal(one.respond(kicks), alone)


@pytest.mark.parametrize("kick", [1e-3, 1e3, np.nan])
def test_a_lost_beam_can_be_stored_again(ring, kick):
    plant = draw_plant(ring, 3)
    before = plant.orbit
    assert plant.respond(np.full(48, kick)) is None
    assert plant.respond(np.zeros(48)) == pytest.approx(before, abs=0.1e-6)


@pytest.mark.parametrize("scale", [1.0, HARD_SCALE])
def test_no_nearby_kicks_beat_the_floor(ring, scale):
    plant = draw_plant(ring, 4, scale)
    floor = plant.floor()
    assert not plant.beam.kicks.any()
    assert plant.respond(floor.kicks) == pytest.approx(floor.orbit, abs=0.1e-6)
    for step in 2e-6 * np.eye(48)[::4]:
        assert min(rms(plant.respond(floor.kicks + s)) for s in (step, -step)) > rms(floor.orbit)


def test_the_tunes_can_be_moved(ring):
    assert retuned(ring, (0.08, 0.29)).tunes == pytest.approx([32.08, 9.29], abs=1e-3)
    assert ring.lattice.get_tune() == pytest.approx([0.299, 0.160], abs=1e-3)
