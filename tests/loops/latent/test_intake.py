"""Calibrations, switches and pulse IDs that come from PVs, each with its own timestamp."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pydantic import ValidationError

from beamhelm.core.camera import BadFrame
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.snapshot import Readings, Waveform
from beamhelm.loops.latent.assembly import assemble_with
from beamhelm.loops.latent.config import LatentLoop
from beamhelm.loops.latent.diagnostics import Spectrum
from beamhelm.loops.latent.instruments import SpectrumMonitor
from beamhelm.loops.latent.observations import View

SPECTRUM = Spectrum(place="IP", pv="S", first_ev=1e9, step_ev=1e6)


def view_spectrum(counts, first_ev, step_ev):
    axis = {"first_ev": first_ev, "step_ev": step_ev}
    return SpectrumMonitor("s", SPECTRUM, 0).read(Waveform(counts, 0.0), axis).observation


def loop(rig, toroid=None, **camera):
    keys = rig.config().cameras["TCAV-IP"].model_dump() | {"screen_in": None} | camera
    return LatentLoop(cameras={"cam": keys}, measurements={"toroid": toroid} if toroid else {})


class Feed:
    def __init__(self, rig, truth, config):
        self.parts, self.time_s = assemble_with(config, rig.model), 0.0
        self.frame = rig.render(truth, ["TCAV-IP"], 0, np.random.default_rng(0))["TCAV-IP"]

    def __call__(self, frame_stamp_s, **pvs):
        """Each PV is a value and its timestamp."""
        self.time_s += 0.1
        values, stamps = np.transpose([pvs[one.pv] for one in self.parts.wiring.sensors])
        values = values * [one.scale for one in self.parts.wiring.sensors]
        frames = {} if frame_stamp_s is None else {"cam": Waveform(self.frame, frame_stamp_s)}
        none, weights = np.zeros(0), np.isfinite(values).astype(float)
        readings = Readings(self.time_s, values, stamps, 0 * weights, weights, *[none] * 4, frames)
        return self.parts.policy.propose(readings)


def test_a_frame_is_not_read_with_a_calibration_that_came_after_it(rig, truths):
    streak = rig.config().cameras["TCAV-IP"].streak
    feed = Feed(rig, truths[0], loop(rig, streak={"pv": "CAL", "scale": 1e-3}))
    good = feed(100.0, CAL=(1e3 * streak, 5.0))
    assert good.estimate.quantities["IP:bunch_length"].value == pytest.approx(
        truths[0].beam.size[-1, 4], rel=0.01
    )
    flipped = feed(100.1, CAL=(-1e3 * streak, 100.15))
    assert "settings changed" in flipped.rejected["cam"]
    assert flipped.estimate.stamp_s == 100.0
    # A slow camera is still delivering frames from before the change.
    assert "settings changed" in feed(100.13, CAL=(-1e3 * streak, 100.15)).rejected["cam"]
    assert "no calibration" in feed(100.2, CAL=(np.nan, 100.15)).rejected["cam"]


def test_frames_count_only_while_the_tcav_is_known_to_be_on(rig, truths):
    feed = Feed(rig, truths[0], loop(rig, tcav_on={"pv": "ON"}))
    assert feed(100.0, ON=(0, 1.0)).estimate is None
    assert feed(100.1, ON=(np.nan, 1.0)).rejected == {"cam": "ON has no value"}
    feed(None, ON=(0, 1.0))
    assert feed(100.2, ON=(1, 100.25)).estimate is None
    assert feed(100.3, ON=(1, 100.25)).why == "fitted to cam"


def test_pulse_ids_match_readings_whose_clocks_disagree(rig, truths):
    charge = truths[0].beam.scalars[0, 0] * 1e9
    toroid = {"place": "BC11", "pv": "Q", "quantity": "charge", "scale": 1e-9, "noise": 0.01}
    feed = Feed(rig, truths[0], loop(rig, toroid | {"pulse_id_pv": "QID"}, pulse_id_pv="CID"))
    assert (
        feed(100.0, CID=(7, 100.0), Q=(charge, 900.0), QID=(7, 900.0)).why
        == "fitted to cam, toroid"
    )
    raced = feed(100.1, CID=(9, 100.2), Q=(charge, 900.0), QID=(7, 900.0))
    assert raced.counts == {"pulses": 0, "refused": 0, "unmatched": 1, "measured": 1}


def test_a_backlog_of_frames_is_not_taken_for_the_present(rig, truths):
    feed = Feed(rig, truths[0], loop(rig, tcav_on={"pv": "ON"}))
    feed(100.0, ON=(1, 1.0))
    feed.time_s += 600
    backlog = feed(100.1, ON=(1, 1.0))
    assert backlog.estimate.stale
    assert "s old" in backlog.rejected["cam"]
    assert not feed(700.2, ON=(1, 1.0)).estimate.stale


@pytest.mark.parametrize(("silent_s", "back_s"), [(0, 3600), (0, 5), (60, 30)])
def test_a_clock_that_was_set_back_is_believed_again(rig, truths, silent_s, back_s):
    feed = Feed(rig, truths[0], loop(rig, tcav_on={"pv": "ON"}))
    feed(5000.0, ON=(1, 1.0))
    feed.time_s += silent_s
    first, *_, last = (feed(5000 + feed.time_s - back_s, ON=(1, 1.0)) for _ in range(36))
    assert "clock was set back" in first.rejected["cam"]
    assert (last.why, last.estimate.stale, last.estimate.alarm) == ("fitted to cam", False, "")


def test_a_queue_that_stays_full_is_not_taken_for_a_clock(rig, truths):
    feed = Feed(rig, truths[0], loop(rig, tcav_on={"pv": "ON"}))
    feed(100.0, ON=(1, 1.0))
    feed.time_s += 20
    assert all(feed(100 + 0.1 * shot, ON=(1, 1.0)).rejected for shot in range(1, 100))


def test_a_silent_camera_is_named(rig, truths):
    feed = Feed(rig, truths[0], loop(rig, tcav_on={"pv": "ON"}))
    feed(100.0, ON=(1, 1.0))
    *_, last = (feed(None, ON=(1, 1.0)) for _ in range(40))
    assert last.estimate.stale
    assert last.why == "stale: cam: nothing new for 3 s"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cameras": {"cam": {"place": "L9", "prefix": "C:"}}}, "cam: the model has no place 'L9'"),
        ({"outputs": {"IP:length": "OUT"}}, "no quantity 'IP:length'"),
        (
            {"measurements": {"m": {"place": "IP", "pv": "M", "quantity": "z", "noise": 1}}},
            "m: .*'z'",
        ),
    ],
)
def test_a_configuration_that_does_not_fit_the_model_is_refused(changes, message, latent_model):
    with pytest.raises(BeamhelmError, match=message):
        assemble_with(LatentLoop(**{"spectra": {"s": SPECTRUM}} | changes), latent_model)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({}, "at least one"),
        (
            {"cameras": {"s": {"place": "IP", "prefix": "C:"}}, "spectra": {"s": SPECTRUM}},
            "named s",
        ),
        (
            {
                "cameras": {"c": {"place": "IP", "prefix": "C:", "pulse_id_pv": "ID"}},
                "spectra": {"s": SPECTRUM},
            },
            "s lacks it",
        ),
    ],
)
def test_an_inconsistent_loop_is_refused(tables, message):
    with pytest.raises(ValidationError, match=message):
        LatentLoop(**tables)


def test_a_spectrum_reads_the_same_in_either_direction_and_with_a_hot_bin(rng):
    counts = 100 + 4000 * np.exp(-(((np.arange(200) - 80) / 10) ** 2) / 2) + rng.normal(0, 10, 200)
    counts[190] = 3000
    for view in (
        view_spectrum(counts, 1e9, 1e6),
        view_spectrum(counts[::-1], 1e9 + 199e6, -1e6),
    ):
        assert view.energy_ev == pytest.approx(1.08e9, abs=1e5)
        assert view.energy.rms == pytest.approx(1e7, rel=0.01)
    faults = (rng.normal(100, 10, 200), counts.clip(max=2000), counts[85:], counts[:5])
    assert [view_spectrum(one, 1e9, 1e6).fault for one in faults] == [
        *("no beam", "saturated", "clipped", "wrong size")
    ]


@given(arrays(float, st.integers(0, 60), elements=st.floats(-1e9, 1e9) | st.just(np.nan)))
def test_any_spectrum_gives_a_finite_view_or_a_reason(counts):
    view = view_spectrum(counts, 1e9, 1e6)
    assert isinstance(view, BadFrame) or (isinstance(view, View) and np.isfinite(view.shape).all())


@pytest.mark.parametrize(
    ("key", "factor"),
    [
        ("streak", -1),
        ("streak", 2),
        ("streak", 0.5),
        ("dispersion_m", -1),
        ("dispersion_m", 3),
        ("energy_ev", 1.2),
    ],
)
def test_a_grossly_wrong_calibration_raises_the_alarm(key, factor, rig, truths):
    """Even with the default allowance for a tilt, which loosens the z scale."""
    right = getattr(rig.config().cameras["TCAV-IP"], key)
    feed = Feed(rig, truths[0], loop(rig, tilt_error=0.07, **{key: "CAL"}))
    assert not feed(100.0, CAL=(right, 5.0)).estimate.alarm
    assert feed(100.1, CAL=(right * factor, 5.0)).estimate.alarm


def test_a_camera_with_no_dipole_tells_the_model_the_length(rig, truths):
    feed = Feed(rig, truths[0], loop(rig, dipole=False, tilt_error=0.0, tcav_on={"pv": "ON"}))
    estimate = feed(100.0, ON=(1, 1.0)).estimate
    assert not estimate.alarm
    length_m = estimate.quantities["IP:bunch_length"].value
    assert length_m == pytest.approx(truths[0].beam.size[-1, 4], rel=0.02)


@pytest.mark.parametrize("tracker", ["auto", "es"])
@pytest.mark.parametrize("key", ["streak", "dispersion_m", "energy_ev", "pixel_m"])
def test_a_calibration_in_the_wrong_unit_is_never_believed(key, tracker, rig, truths):
    right = getattr(rig.config().cameras["TCAV-IP"], key)
    feed = Feed(rig, truths[0], loop(rig, **{key: "CAL"}).model_copy(update={"tracker": tracker}))
    for tick, factor in enumerate((1e-300, 1e-9, 1e-3, 1e3, 1e9, 1e200)):
        proposal = feed(100.0 + tick, CAL=(right * factor, 5.0))
        assert proposal.rejected or proposal.estimate.alarm
    if tracker == "auto":
        assert not feed(200.0, CAL=(right, 5.0)).estimate.alarm
