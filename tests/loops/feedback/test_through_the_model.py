"""A feedback loop on a latent loop's estimates, from camera frames to setpoints."""

from dataclasses import replace

import numpy as np
import pytest

from beamhelm.core.commands import Restore, SetValues
from beamhelm.core.config.file import load_config
from beamhelm.core.errors import BeamhelmError, RefusedError, UnconfirmedError
from beamhelm.loops.assembly import assemble
from beamhelm.loops.latent.commands import ApplyPlan, Plan
from beamhelm.loops.latent.models.loading import load_model
from beamhelm.store.flight.recorder import Recorder
from beamhelm.store.flight.recording import Recording
from beamhelm.studies.latent.rig import Rig
from beamhelm.studies.replay import replay
from beamhelm_sim import example
from rig.steered_linac import (
    ENERGY,
    KEYS,
    KNOBS,
    SPACING,
    SteeredLinac,
    model_as_plant,
    true_values,
    write_knobs,
)


@pytest.fixture(scope="module")
def rig():
    return Rig(load_model(None))


@pytest.fixture
def steer(rig, tmp_path):
    def steer(targets, knobs=KNOBS, seen=("TCAV-IP",), **keys):
        table = write_knobs(tmp_path / "knobs.csv", rig.model.beamline, knobs)
        linac = SteeredLinac(rig, model_as_plant(rig.model), table, targets, **keys)
        linac.seen = list(seen)
        linac.run(10 if len(targets) == 1 else 4)
        return linac

    return steer


def until_it_writes(linac):
    writes = linac.loop.writes
    assert any(linac.run(1) and linac.loop.writes > writes for _ in range(10))


def test_three_targets_are_met_with_no_dither_and_replay(rig, steer, tmp_path):
    line, goal = rig.model.beamline, rig.model.beamline.nominal
    goal[[line.input_names.index(name) for name in KNOBS]] += [0, 0.5, 15e6, 0.1]
    wanted = true_values(line, model_as_plant(rig.model)(goal).beam)
    linac = steer(dict(zip(KEYS, wanted, strict=True)))
    recorder = Recorder(tmp_path / "recording", 1e9, lambda: linac.sources.checkpoint(linac.loop))
    linac.loop.journal = recorder
    recorder.maintain(0.0)
    linac.close()
    recorder.checkpoint()
    linac.run(6)
    recorder.checkpoint()
    settled = linac.machine.setpoints
    linac.run(4)
    recorder.close()
    assert (abs(linac.true / wanted - 1) < [0.01, 0.01, 3e-4]).all()
    assert (abs(linac.machine.setpoints - settled) < 0.1 * linac.loop.guard.limits.max_step).all()
    replayed = replay(Recording(tmp_path / "recording"))
    assert (replayed.writes, replayed.differing) == (linac.loop.writes, 0)


def test_a_new_target_is_followed_and_spare_knobs_come_back(steer):
    linac = steer({SPACING: 127e-6})
    linac.close()
    linac.run(4)
    with pytest.raises(RefusedError, match="takes a number from"):
        linac.loop.command(SetValues(values={f"target.{SPACING}": 160}))
    with pytest.raises(UnconfirmedError, match="large move"):
        linac.loop.command(SetValues(values={f"target.{SPACING}": 160e-6}))
    for target in (160e-6, 127e-6):
        linac.loop.command(SetValues(values={f"target.{SPACING}": target}, confirm=True))
        linac.run(5)
        away = abs(linac.machine.setpoints - linac.start) / linac.loop.guard.limits.span
        assert linac.true[0] == pytest.approx(target, rel=0.015)
        assert away[[0, 2]].max() < 0.03
    assert away.max() < 0.03


@pytest.mark.parametrize("gain", [0.4, 2.5])
def test_a_wrong_slope_is_learned(steer, gain):
    linac = steer({SPACING: 137e-6}, ["L2_phase"])
    linac.gains[:] = gain
    linac.close()
    linac.run(10)
    assert linac.loop.mode == "closed"
    assert linac.true[0] == pytest.approx(137e-6, rel=0.01)
    assert linac.loop.parts.policy.slopes.factors[0, 0] == pytest.approx(gain, rel=0.25)


@pytest.fixture
def nearly_merged(rig, tmp_path):
    """A machine on which the knobs can take the two bunches through each other."""

    def start(knobs, gains=1.0, **keys):
        line = rig.model.beamline
        table = write_knobs(tmp_path / "knobs.csv", line, knobs)
        linac = SteeredLinac(rig, model_as_plant(rig.model), table, {SPACING: -20e-6}, **keys)
        for name in ("wakes", "BC14_r56", "BC20_r56"):
            linac.settings[line.input_names.index(name)] = line.high[line.input_names.index(name)]
        linac.settings[line.input_names.index("L1_phase")] -= 0.9
        linac.gains[:], linac.seen = gains, ["TCAV-LI15", "TCAV-IP"]
        linac.run(10)
        return linac

    return start


@pytest.mark.parametrize("gain", ["auto", 1.5])
def test_a_closed_loop_with_learned_slopes_stops_short_of_full_compression(nearly_merged, gain):
    linac = nearly_merged(["L2_phase"], 2.0, solver={"gain": gain})
    linac.close()
    ticks = [(linac.run(1), linac.true[0]) for _ in range(12)]
    assert linac.loop.parts.policy.slopes.factors[0, 0] > 1.2
    assert 0 < min(spacing for _, spacing in ticks) < 15e-6
    assert linac.loop.mode == "closed"
    assert any("full compression" in tick.proposal.why for tick, _ in ticks if tick.proposal)


def test_a_plan_that_stops_a_knob_short_says_so_and_is_not_applied(nearly_merged):
    linac = nearly_merged(["L2_phase"])
    wanted = {"L2_phase": linac.start[0] + 1.0}
    planned = linac.loop.command(Plan(targets=wanted)).data
    assert not planned["reachable"]
    assert "L2_phase cannot be reached, since it would cross full" in planned["shortfall"]
    assert 0 < planned["settings"]["L2_phase"]["change"] < 1.0
    assert planned["quantities"][SPACING]["value"] > 0
    with pytest.raises(RefusedError, match="L2_phase cannot be reached"):
        linac.loop.command(ApplyPlan(targets=wanted, confirm=True))
    linac.run(2)
    assert linac.loop.writes == 0


def test_a_wrong_sign_trips_and_is_not_learned(steer):
    linac = steer({SPACING: 137e-6}, ["L2_phase"])
    linac.gains[:] = -1
    linac.close()
    assert any(linac.run(1).mode == "tripped" for _ in range(20))
    assert "wrong way" in linac.loop.reason
    assert linac.loop.parts.policy.slopes.factors[0, 0] > 0.9
    assert linac.true[0] > 110e-6


@pytest.mark.parametrize("others", [[], ["TCAV-BC11"], ["charge", "x"]], ids=str)
def test_it_does_not_close_on_an_estimate_that_follows_the_readbacks(rig, steer, others):
    read = list(rig.readbacks)
    latent = rig.config(measurements=rig.config().measurements | rig.readbacks)
    linac = steer({SPACING: 150e-6}, ["L2_phase"], ["TCAV-IP", *read], latent=latent)
    linac.close()
    until_it_writes(linac)
    linac.seen, writes = [*others, *read], linac.loop.writes
    tick = linac.run(9)
    assert writes == linac.loop.writes == 1
    assert linac.bulletin.taken_s > tick.snapshot.wall_s - 0.5
    assert (tick.mode, tick.verdict) == ("closed", "held")
    assert "not been constrained by a beam diagnostic" in tick.reason
    linac.seen.append("TCAV-IP")
    until_it_writes(linac)


def test_a_late_estimate_of_an_earlier_pulse_causes_no_second_step(steer):
    linac = steer({SPACING: 150e-6}, guard={"soft_start": False})
    linac.close()
    while not linac.tick().sent:
        pass
    assert [linac.tick().verdict for _ in range(4)] == ["waiting"] * 3 + ["approved"]


def test_an_alarm_pauses_and_a_long_one_trips(steer):
    linac = steer({SPACING: 127e-6, ENERGY: 9.984e9}, guard={"max_alarm_s": 2.0})
    linac.close()
    until_it_writes(linac)
    good, writes = linac.fire, linac.loop.writes

    def mirrored(settings):
        truth = good(settings)
        return replace(truth, beam=replace(truth.beam, shapes=truth.beam.shapes[..., ::-1]))

    linac.fire = mirrored
    assert linac.run(2).reason == "loop latent is in alarm"
    assert (linac.loop.mode, linac.loop.writes) == ("closed", writes)
    linac.fire = good
    until_it_writes(linac)
    linac.fire = mirrored
    linac.run(7)
    assert linac.loop.reason == "loop latent is in alarm, for over 2 s"


def test_a_plan_is_previewed_ramped_and_restored(steer):
    linac = steer({SPACING: 127e-6, ENERGY: 9.984e9})
    wanted, loop = {"targets": {SPACING: 180e-6}, "low": {ENERGY: 9.98e9}}, linac.loop
    planned = loop.command(Plan(**wanted)).data
    for unconfirmed in (ApplyPlan(**wanted), ApplyPlan(**wanted, confirm=True, ask=True)):
        with pytest.raises(UnconfirmedError, match="L1_phase to"):
            loop.command(unconfirmed)
    assert not loop.procedure
    loop.command(ApplyPlan(**wanted, confirm=True))
    linac.run(6)
    assert loop.outcome.ok
    assert loop.writes > 1
    for key, true in zip(KEYS, linac.true, strict=True):
        assert planned["quantities"][key]["low"] < true < planned["quantities"][key]["high"]
    assert planned["reachable"]
    assert linac.true[2] > 9.978e9
    loop.command(Restore(confirm=True))
    linac.run(2)
    assert linac.machine.setpoints == pytest.approx(linac.start)


def test_a_plan_is_not_judged_before_the_noise_is_known(rig, tmp_path):
    table = write_knobs(tmp_path / "knobs.csv", rig.model.beamline)
    linac = SteeredLinac(rig, model_as_plant(rig.model), table, {SPACING: 127e-6})
    linac.seen = ["TCAV-IP"]
    linac.run(3)
    linac.loop.command(ApplyPlan(targets={SPACING: 150e-6}, confirm=True))
    linac.run(2)
    assert linac.loop.writes == 0
    linac.run(10)
    assert linac.loop.outcome.ok


def test_a_plan_that_cannot_be_met_gives_the_nearest_beam(steer):
    linac = steer({SPACING: 127e-6, ENERGY: 9.984e9})
    for loop in (linac.loop, linac.watch.loop):
        reply = loop.command(Plan(targets={SPACING.lower(): 1.0}, high={"L1_phase": -20}))
        assert "cannot be reached" in reply.message
        assert not reply.data["reachable"]
        assert reply.data["settings"].keys() == set(KNOBS)
        assert reply.data["settings"]["L1_phase"]["value"] == pytest.approx(-20)
        assert 160e-6 < reply.data["quantities"][SPACING]["value"] < 200e-6
    for fields, words in [
        ({"targets": {"IP:spacing": 1}}, "there is no quantity"),
        ({"targets": {"L2_phase": 0}}, "nothing of its range"),
        ({"targets": {"IP:x": 0}}, "withheld"),
        ({"low": {SPACING: 2e-4}, "high": {SPACING: 1e-4}}, "lower bound is above"),
    ]:
        with pytest.raises(RefusedError, match=words):
            linac.loop.command(Plan(**fields))
    for _ in range(40):
        linac.tick(pulse=False)
    for loop in (linac.loop, linac.watch.loop):
        with pytest.raises(RefusedError, match="needs a current estimate"):
            loop.command(Plan(targets={SPACING: 150e-6}))


def configured(folder, old="", new=""):
    toml = example.latent_loop(folder) + example.spacing_loop(folder)
    (folder / "beamhelm.toml").write_text(toml.replace(old, new))
    (folder / "knobs.csv").write_text((folder / "knobs.csv").read_text().replace(old, new))
    return assemble(load_config(folder / "beamhelm.toml").loops["spacing"])


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('latent = "latent"', 'latent = "tracker"', "cannot read from 'tracker'"),
        ('latent = "latent"', 'latent = "spacing"', "must be a latent loop"),
        ('"auto"', '"es"', "`auto` tracker"),
        ("130e-6", "130", "its unit is m"),
        ('"IP:bunch_spacing"', '"IP:spacing"', "targets: there is no quantity"),
        ("L1_phase,SIM", "L1_fase,SIM", "knobs.csv: the model has no input 'L1_fase'"),
        (",deg,", ",A,", "no multiple of the model's 'deg'"),
        ("devices =", 'response = "r.csv"\ndevices =', "give no `response`"),
    ],
)
def test_mistakes_are_named(tmp_path, old, new, words):
    with pytest.raises(BeamhelmError, match=words):
        configured(tmp_path, old, new)


def test_a_knob_may_be_in_another_unit(tmp_path):
    volts = configured(tmp_path).wiring.actuators[2]
    mega = configured(tmp_path, "V,5315e6,5375e6,9e6", "MV,5315,5375,9").wiring.actuators[2]
    assert np.allclose([mega.low, mega.max_step, mega.scale], [volts.low, volts.max_step, 1e6])
