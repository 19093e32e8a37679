"""The shipped model on beams from SLAC's deck in ELEGANT, and on a machine that has drifted."""

import runpy
from dataclasses import replace

import numpy as np
import pytest

from beamhelm.studies.latent.coverage import by_family, by_key, check_quantities
from beamhelm.studies.latent.rig import Rig
from beamhelm.studies.latent.watch import Watch


@pytest.fixture(scope="module")
def track(latent_model):
    rig = Rig(latent_model, exact=False)

    def track(truths, cameras):
        for site, truth in enumerate(truths):
            signals = rig.render(truth, cameras, site, np.random.default_rng(site))
            estimate = Watch(rig.model, rig.config()).pulse(signals).estimate
            assert not estimate.alarm
            yield check_quantities(rig.model, truth.beam, estimate)

    return track


@pytest.fixture(scope="module")
def altered(pytestconfig):
    """Six fresh beams with one of the benchmark's changes."""
    cases = runpy.run_path(str(pytestconfig.rootpath / "benchmarks" / "latent_cases.py"))
    plant = cases["AlteredPlant"]
    return lambda rng, **case: [plant(case).truth(rng) for _ in range(6)]


def test_beams_of_the_deck_are_tracked_from_the_last_frame(track, deck_truths):
    checks = list(track(deck_truths, ["TCAV-IP"]))
    errors = {key: np.median([one.error for one in every]) for key, every in by_key(checks).items()}
    assert errors["IP:bunch_length"] < 0.01
    assert errors["LI15:bunch_length"] < 0.04
    for family, figures in by_family(checks).items():
        assert figures.get("coverage", 1) >= 0.75, family


def test_a_drifted_source_is_followed_and_what_no_frame_shows_is_withheld(track, beam_source, rng):
    nominal = beam_source.rig.model.beamline.nominal
    drifts = [
        {"separation": 1.02},
        {"drive_share": 0.73},
        {"flatness": 1.0},
        {"y_emittance": 4.3e-6},
    ]
    truths = [beam_source.simulate(nominal, rng, **drift) for drift in drifts]
    checks = list(track(truths, list(beam_source.rig.cameras)))
    assert max(one["IP:bunch_length"].error for one in checks) < 0.015
    assert by_family(checks)["lengths"]["coverage"] > 0.8
    assert checks[-1]["BC11:emittance_y"][1:] == (None, False, "withheld")


@pytest.mark.parametrize("tilt", [-0.1, 0.0, 0.1])
def test_intervals_allow_for_a_tilt_that_has_not_been_measured(tilt, rig, deck_truths, rng):
    camera = rig.config().cameras["TCAV-IP"]
    told = {"streak": camera.streak / (1 + tilt), "tilt_error": 0.07}
    config = rig.config(cameras={"TCAV-IP": camera.model_copy(update=told)})
    checks = []
    for truth in deck_truths:
        estimate = Watch(rig.model, config).pulse(rig.render(truth, ["TCAV-IP"], 0, rng)).estimate
        assert not estimate.alarm
        checks.append(check_quantities(rig.model, truth.beam, estimate)["IP:bunch_length"])
    assert sum(one.held for one in checks) >= 3
    assert max(one.error for one in checks) < abs(tilt) + 0.015
    assert max(one.half_width for one in checks) < 0.2


@pytest.mark.parametrize("cameras", [["TCAV-IP"], ["TCAV-BC11", "TCAV-LI15", "TCAV-IP"]])
def test_a_ripple_on_the_current_raises_no_alarm(cameras, track, altered, rng):
    checks = list(track(altered(rng, ripple=0.2), cameras))
    assert np.median([one["IP:bunch_length"].error for one in checks]) < 0.01
    assert by_family(checks)["lengths"]["coverage"] > 0.8
    assert sum(one["IP:peak_current"].held for one in checks) >= 5


def test_a_bunchs_length_allows_for_a_halo_that_no_frame_shows(track, altered, rig, rng):
    checks = list(track(altered(rng, halo=0.02), list(rig.cameras)))
    assert (
        np.mean([one[f"{at}:witness_length"].held for one in checks for at in ("LI15", "IP")]) > 0.7
    )


@pytest.mark.parametrize("streak", [0.5, 2.0])
@pytest.mark.parametrize("blur_px", [(0.8, 0.8), None])
def test_a_wrong_streak_does_not_pass_for_fine_structure(streak, blur_px, rig, deck_truths, rng):
    camera = rig.config().cameras["TCAV-IP"]
    told = camera.model_copy(update={"streak": camera.streak * streak, "blur_px": blur_px})
    signals = rig.render(deck_truths[0], ["TCAV-IP"], 0, rng)
    assert Watch(rig.model, rig.config(cameras={"TCAV-IP": told})).pulse(signals).estimate.alarm


@pytest.mark.parametrize("tilt_error", [0.003, 0.07])
def test_a_streak_that_is_30_percent_out_raises_the_alarm_with_one_tcav(
    tilt_error, rig, deck_truths, rng
):
    camera = rig.config().cameras["TCAV-IP"]
    told = camera.model_copy(update={"streak": camera.streak * 1.3, "tilt_error": tilt_error})
    config = rig.config(cameras={"TCAV-IP": told})
    alarms = [
        Watch(rig.model, config).pulse(rig.render(truth, ["TCAV-IP"], 0, rng)).estimate.alarm
        for truth in deck_truths
    ]
    assert all(alarms)
    assert any("the length at TCAV-IP is 2" in alarm and "% below" in alarm for alarm in alarms)


@pytest.mark.parametrize("cameras", [["TCAV-IP"], ["TCAV-BC11", "TCAV-LI15", "TCAV-IP"]])
def test_with_no_toroid_too_much_charge_widens_the_currents_and_then_raises_the_alarm(
    cameras, track, beam_source, rig, rng
):
    high, gross = (
        beam_source.simulate(rig.model.beamline.nominal, rng, charge=1.6e-9 * factor)
        for factor in (1.18, 1.35)
    )
    (checks,) = track([high], cameras)
    assert checks["IP:charge"].error > 0.09
    assert checks["IP:charge"].held
    assert checks["LI15:peak_current"].held
    estimate = Watch(rig.model, rig.config()).pulse(rig.render(gross, cameras, 0, rng)).estimate
    assert "the charge or the wakes lie above" in estimate.alarm


def test_a_cameras_charge_reaches_the_model(beam_source, rig, rng):
    truth = beam_source.simulate(rig.model.beamline.nominal, rng, charge=1.73e-9, wakes=0.9)
    told = rig.config().cameras["TCAV-IP"].model_copy(update={"charge_c": 1.73e-9})
    watch = Watch(rig.model, rig.config(cameras={"TCAV-IP": told}, measurements={}))
    charge = watch.pulse(rig.render(truth, ["TCAV-IP"], 0, rng)).estimate.quantities["IP:charge"]
    assert charge.value == pytest.approx(1.73e-9, rel=0.015)
    assert charge.label == "inferred"


def test_the_model_allows_for_an_unknown_resolution(rig, deck_truths, rng):
    place, screen = rig.cameras["TCAV-IP"]
    blurred = replace(screen, calibration=replace(screen.calibration, blur_px=(6.0, 0.8)))
    told = rig.config().cameras["TCAV-IP"].model_copy(update={"blur_px": None})
    for truth in deck_truths:
        z, energy = truth.clouds[place].coordinates[4:]
        frame = blurred.shoot_particles(z, energy + truth.clouds[place].energy_ev, rng)
        watch = Watch(rig.model, rig.config(cameras={"TCAV-IP": told}))
        estimate = watch.pulse({"TCAV-IP": frame.ravel()}).estimate
        assert check_quantities(rig.model, truth.beam, estimate)["IP:bunch_length"].held
