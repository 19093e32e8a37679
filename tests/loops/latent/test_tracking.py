"""The shipped model on fresh physics, through the service's tick."""

import json
from dataclasses import replace

import numpy as np
import pytest

from beamhelm.core.beam import PAIRS, ZE, E, Y, Z
from beamhelm.loops.latent.diagnostics import Measurement
from beamhelm.studies.latent.gains import STORED
from beamhelm.studies.latent.scoring import identifiable_error, score
from beamhelm.studies.latent.watch import Watch

LENGTH = "IP:bunch_length"


@pytest.fixture
def watch(rig):
    return Watch(rig.model, rig.config())


@pytest.fixture
def see(rig, truths, rng):
    return lambda names, truth=truths[0]: rig.render(truth, names, 0, rng)


def width(proposal, key=LENGTH):
    quantity = proposal.estimate.quantities[key]
    return quantity.high - quantity.low


def test_three_frames_give_all_that_can_be_known(rig, truths, see):
    scores = [
        score(rig.model, one.beam, Watch(rig.model, rig.config()).pulse(see(rig.cameras, one)))
        for one in truths
    ]
    limit = np.mean([identifiable_error(rig.model, one) for one in truths])
    assert np.mean([one.unseen_error for one in scores]) < 1.1 * limit
    assert max(one.bunch_length_error for one in scores) < 0.01
    assert not any(one.alarm for one in scores)
    assert (
        0.8
        < np.mean([c.held for one in scores for c in one.checks.values() if c.half_width])
        < 0.99
    )


def training_width(model, key):
    """The 90% range of a quantity over the training beams, as it is held."""
    return np.ptp(np.quantile(model.example_numbers[:, model.columns.published[key]], [0.05, 0.95]))


def test_labels_say_what_was_seen_and_an_early_tcav_claims_nothing_downstream(
    rig, watch, see, truths
):
    proposal = watch.pulse(see(["TCAV-BC11"]))
    quantities = proposal.estimate.quantities
    assert quantities["residual"].value < 0.1
    assert quantities["BC11:bunch_length"].label == "inferred"
    assert (quantities["IP:y"].label, quantities["IP:y"].low) == ("withheld", None)
    assert quantities["IP:energy"].label == "prior"
    assert width(proposal) > 0.2 * quantities[LENGTH].value
    # L2's phase sets the length at the IP, and lies after this TCAV.
    assert quantities["input:L2_phase"].label == "prior"
    held = []
    for truth in truths:
        found = Watch(rig.model, rig.config()).pulse(see(["TCAV-BC11"], truth)).estimate.quantities
        held.append(found[LENGTH].low < truth.beam.size[-1, Z] < found[LENGTH].high)
    assert sum(held) >= 6
    assert width(proposal) > 15 * width(watch.pulse(see(["TCAV-IP"])))


def test_a_bpm_pins_what_no_tcav_can(rig, watch, see, truths):
    blind = watch.pulse(see(rig.cameras))
    proposal = watch.pulse(see([*rig.cameras, "y"]))
    assert blind.estimate.quantities["IP:y"].label == "withheld"
    assert proposal.estimate.quantities["IP:y"].label == "inferred"
    assert width(proposal, "IP:y") < 0.3 * training_width(rig.model, "IP:y")
    assert proposal.estimate.quantities["IP:y"].value == pytest.approx(
        truths[0].beam.centroid[-1, Y], abs=width(proposal, "IP:y")
    )


def test_intervals_widen_as_a_frame_ages_and_repeats_do_not_narrow_them(rig, watch, see):
    widths = [width(watch.pulse(see(["TCAV-IP", "charge"]))) for _ in range(20)]
    assert widths[-1] == pytest.approx(widths[0], rel=0.2)
    later = [watch.pulse(see(["charge"]), wait_s) for wait_s in (0.0, 2.0, 20.0)]
    assert widths[-1] < width(later[0]) < width(later[1]) < width(later[2])
    assert later[0].estimate.quantities[LENGTH].label == "inferred"


def test_a_jump_in_the_machine_is_followed_at_once(rig, watch, see, truths):
    for truth in truths:
        proposal = watch.pulse(see(rig.cameras, truth))
        assert score(rig.model, truth.beam, proposal).bunch_length_error < 0.01


def test_a_beam_that_cannot_be_explained_raises_an_alarm_that_only_a_frame_clears(
    rig, watch, see, truths
):
    assert watch.pulse(see(rig.cameras) | see(["TCAV-IP"], truths[1])).estimate.alarm
    lengths = np.array([one.beam.size[-1, Z] for one in truths])
    unlike = truths[np.abs(lengths - lengths[0]).argmax()]
    estimate = watch.pulse(see(rig.cameras) | see(["TCAV-IP"], unlike)).estimate
    assert "cannot explain" in estimate.alarm
    modelled = [one for key, one in estimate.quantities.items() if ":measured:" not in key]
    assert all(one.low is None and one.high is None for one in modelled)
    assert watch.pulse(see(rig.spectra)).estimate.alarm
    assert not watch.pulse(see(rig.cameras)).estimate.alarm


def test_frames_that_fit_do_not_hide_a_toroid_that_does_not(rig, watch, see):
    signals = see([*rig.cameras, "charge"])
    assert not watch.pulse(signals).estimate.alarm
    # Frames do not show the charge, so only the end of its training range, 12% off, contradicts it.
    wrong = signals | {"charge": signals["charge"] * 1.14}
    assert "charge" in watch.pulse(wrong).estimate.alarm


def test_frames_that_fit_do_not_hide_a_number_that_they_contradict(rig, see, truths):
    energy_ev = truths[0].beam.centroid[-1, E]
    monitor = Measurement(pv="E", place="IP", quantity="energy", noise=1e-4 * energy_ev)
    config = rig.config(measurements={"energy": monitor})
    right, wrong = (
        Watch(rig.model, config).pulse(see(rig.cameras) | {"energy": energy_ev + k * monitor.noise})
        for k in (0, 15)
    )
    assert not right.estimate.alarm
    assert "misses energy" in wrong.estimate.alarm


@pytest.mark.parametrize(
    ("name", "factor", "toroid"), [("charge", 1.35, True), ("L2_phase", 1.1, False)]
)
def test_a_beam_far_outside_the_training_range_raises_an_alarm(
    name, factor, toroid, beam_source, rig, watch, see, rng
):
    line = rig.model.card.beamline
    settings = line.nominal.copy()
    settings[line.input_names.index(name)] *= factor
    signals = see([*rig.cameras, *["charge"] * toroid], beam_source.simulate(settings, rng))
    assert name in watch.pulse(signals).estimate.alarm


def test_both_zero_crossings_agree_and_a_wrong_sign_raises_the_alarm(rig, truths, rng):
    place, screen = rig.cameras["TCAV-IP"]
    mirrored = replace(
        screen, calibration=replace(screen.calibration, streak=-screen.calibration.streak)
    )

    def estimate(true, told):
        camera = (
            rig.config().cameras["TCAV-IP"].model_copy(update={"streak": told.calibration.streak})
        )
        watch = Watch(rig.model, rig.config(cameras={"TCAV-IP": camera}))
        return watch.pulse({"TCAV-IP": true.shoot(truths[0].beam, place, rng).ravel()}).estimate

    scalars = dict(zip(rig.model.card.beamline.scalars, truths[0].beam.scalars[place], strict=True))
    for crossing in (screen, mirrored):
        quantities = estimate(crossing, crossing).quantities
        assert quantities["IP:bunch_spacing"].value == pytest.approx(scalars["spacing"], rel=0.02)
        for bunch in ("drive_length", "witness_length"):
            assert quantities[f"IP:{bunch}"].value == pytest.approx(scalars[bunch], rel=0.05)
    assert estimate(mirrored, screen).alarm


@pytest.mark.parametrize("fault", ["no beam", "saturated", "clipped", "wrong size", "TCAV off"])
def test_a_bad_frame_is_refused_and_the_last_estimate_goes_stale(
    fault, rig, watch, see, truths, rng
):
    place, screen = rig.cameras["TCAV-IP"]
    beam = truths[0].beam
    zoomed = replace(screen.calibration, streak=12 * screen.calibration.streak)
    frame = {
        "no beam": lambda: screen.dark(rng),
        "saturated": lambda: replace(screen, peak=5.0).shoot(beam, place, rng),
        "clipped": lambda: replace(screen, calibration=zoomed).shoot(beam, place, rng),
        "wrong size": lambda: screen.shoot(beam, place, rng)[:100],
        "TCAV off": lambda: screen.shoot(beam, place, rng, streaked=False),
    }[fault]()
    good = watch.pulse(see(["TCAV-IP"])).estimate
    bad = watch.pulse({"TCAV-IP": frame.ravel()})
    assert bad.rejected["TCAV-IP"].startswith(fault)
    assert (good.stale, bad.estimate.stale, bad.counts["refused"]) == (False, True, 1)
    assert (bad.estimate.quantities, bad.estimate.stamp_s) == (good.quantities, good.stamp_s)
    again = watch.pulse(see(["TCAV-IP"]))
    assert not again.estimate.stale
    assert not again.rejected


def test_with_every_screen_out_the_estimate_goes_stale(watch, see):
    watch.pulse(see(["TCAV-IP"]))
    assert not watch.pulse({}).estimate.stale
    proposal = watch.pulse({}, 4.0)
    assert proposal.estimate.stale
    assert "no diagnostic is in use" in proposal.why


def test_without_a_calibration_nothing_is_published(rig, see):
    camera = rig.config().cameras["TCAV-IP"].model_copy(update={"streak": None})
    proposal = Watch(rig.model, rig.config(cameras={"TCAV-IP": camera})).pulse(see(["TCAV-IP"]))
    assert proposal.estimate is None
    assert proposal.rejected == {"TCAV-IP": "no calibration: streak has no value"}


def test_a_noisier_camera_widens_the_intervals_without_an_alarm(rig, watch, truths, rng):
    place, screen = rig.cameras["TCAV-IP"]
    clean, noisy = (
        watch.pulse({"TCAV-IP": one.shoot(truths[0].beam, place, rng).ravel()})
        for one in (screen, replace(screen, noise=0.02, pedestal=0.1))
    )
    assert not noisy.estimate.alarm
    direct = "TCAV-IP:measured:bunch_length"
    assert width(noisy, direct) > 2 * width(clean, direct)
    # The model's own error is in both of its intervals, and adds in quadrature.
    assert width(noisy) > 1.2 * width(clean)
    for truth in truths:
        frame = replace(screen, noise=0.02, pedestal=0.1).shoot(truth.beam, place, rng)
        found = watch.pulse({"TCAV-IP": frame.ravel()}).estimate.quantities[LENGTH]
        assert found.low < truth.beam.size[-1, Z] < found.high


def test_extremum_seeking_finds_the_length_at_the_stored_gains(rig, see, truths):
    errors = []
    for truth in truths[:3]:
        watch = Watch(rig.model, rig.config(tracker="es", es=STORED["es"]))
        errors.append(score(rig.model, truth.beam, watch.pulse(see(rig.cameras, truth))))
    assert np.median([one.bunch_length_error for one in errors]) < 0.01


def test_extremum_seeking_settles_within_a_second_at_its_defaults(rig, see, truths):
    errors = []
    for truth in truths[:5]:
        watch, frames = Watch(rig.model, rig.config(tracker="es")), see(rig.cameras, truth)
        first, *_, last = [watch.pulse(frames) for _ in range(8)]
        residuals = [one.estimate.quantities["residual"].value for one in (first, last)]
        errors.append(
            [residuals[1] / residuals[0], score(rig.model, truth.beam, last).bunch_length_error]
        )
    residual_left, length_error = np.median(errors, axis=0)
    assert residual_left < 0.7
    assert length_error < 0.01


def test_extremum_seeking_follows_a_bpm_and_leaves_alone_what_nothing_shows(rig, see, truths):
    watch, signals = Watch(rig.model, rig.config(tracker="es")), see([*rig.cameras, "y"])
    found = [watch.pulse(signals) for _ in range(8)][-1].estimate.quantities
    assert found["BC11:y"].value == pytest.approx(signals["y"], abs=2 * rig.scalars["y"])
    assert found["input:y_emittance"].value == pytest.approx(3.55e-6, rel=0.05)


def test_the_models_phase_spaces_are_as_sharp_as_the_beams(rig, truths):
    model, errors = rig.model, []
    for truth in truths:
        latent = model.encode(truth.settings)
        drawn = [model.shape(latent, place, [ZE])[0] for place in range(model.columns.places)]
        errors.append(1 - np.minimum(drawn, truth.beam.shapes[:, ZE]).sum(axis=(1, 2)))
    assert np.median(errors, axis=0).max() < 0.17


@pytest.mark.parametrize("tracker", ["auto", "es"])
def test_a_saved_policy_proposes_exactly_the_same(tracker, rig, see, truths):
    config = rig.config(tracker=tracker)
    first, second = Watch(rig.model, config), Watch(rig.model, config)
    first.pulse(see([*rig.cameras, *rig.spectra, "x"]))
    second.pulse({})
    second.parts.policy.load(json.loads(json.dumps(first.parts.policy.save(), allow_nan=False)))
    for signals in ({}, see([*rig.spectra, "charge"], truths[0])):
        ours, theirs = (one.pulse(signals).estimate.quantities for one in (first, second))
        assert ours.keys() == theirs.keys()
        # Only a direct measurement may be absent, where its frame does not show it.
        assert all(":measured:" in key for key in ours.keys() ^ first.parts.quantities.keys())
        for key, quantity in ours.items():
            assert np.array_equal(quantity.value, theirs[key].value)
            assert np.array_equal(quantity.low, theirs[key].low)
            assert np.size(quantity.value) == first.parts.quantities[key].length


def test_pictures_and_the_current_profile_are_in_physical_units(rig, watch, see, truths):
    quantities = watch.pulse(see([*rig.cameras, "charge"])).estimate.quantities
    beam = truths[0].beam
    z_m, current_a = quantities["IP:z"].value, quantities["IP:current_profile"].value
    assert np.trapezoid(current_a, z_m) / 299_792_458 == pytest.approx(
        beam.scalars[-1, 0], rel=0.02, abs=0
    )
    pictures = watch.parts.pictures("IP")
    left, right, bottom, top = pictures[ZE].extent
    assert len(pictures) == len(PAIRS)
    assert (right - left) / 8 == pytest.approx(beam.size[-1, Z], rel=0.01)
    assert (top + bottom) / 2 == pytest.approx(beam.centroid[-1, E], rel=1e-3)
    measured, predicted, *others = watch.parts.pictures("")
    assert len(others) == 4
    assert np.minimum(measured.pixels, predicted.pixels).sum() > 0.85
