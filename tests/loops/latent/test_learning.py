"""Readbacks, and what a loop learns from shots with the TCAV on."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from beamhelm.cli.main import command_tree
from beamhelm.core.beam import Z
from beamhelm.core.config.file import load_config
from beamhelm.core.errors import BeamhelmError
from beamhelm.loops.latent.assembly import assemble
from beamhelm.loops.latent.trackers.lessons import MOST_LESSONS
from beamhelm.studies.latent.watch import Watch

LENGTH = "IP:bunch_length"
MACHINE = {"separation": 1.04, "BC20_r56": -0.6e-3, "wakes": 1.1, "skew": 0.05}


@pytest.fixture(scope="module")
def beam(beam_source, rig):
    line = rig.model.beamline

    def beam(seed=0, **steps):
        settings = line.nominal + [steps.get(name, 0.0) for name in line.input_names]
        settings = np.array(
            [MACHINE.get(n, s) for n, s in zip(line.input_names, settings, strict=True)]
        )
        return beam_source.simulate(settings, np.random.default_rng(seed))

    return beam


@pytest.fixture(scope="module")
def shots(beam):
    phases = np.random.default_rng(0).uniform(-0.3, 0.3, (18, 2))
    return [beam(seed, L1_phase=l1, L2_phase=l2) for seed, (l1, l2) in enumerate(phases)]


@pytest.fixture
def site(rig, rng):
    class Site:
        def __init__(self):
            self.watch = Watch(rig.model, rig.config(measurements=rig.readbacks))
            self.learner = self.watch.parts.learned

        def pulse(self, truth, *cameras, later_s=1.0, **wrong):
            signals = rig.render(truth, [*rig.readbacks, *cameras], 1, rng)
            for name, error in wrong.items():
                signals[f"{name}-readback"] += error
            return self.watch.pulse(signals, later_s)

        def length(self, truth, **more):
            found, true = (
                self.pulse(truth, **more).estimate.quantities[LENGTH],
                truth.beam.size[-1, Z],
            )
            return abs(found.value / true - 1), (found.high - found.low) / 2 / true

    return Site


@pytest.fixture
def taught(site, shots):
    taught = site()
    for truth in shots[:14]:
        taught.pulse(truth, "TCAV-IP")
    return taught


def test_it_predicts_with_the_tcav_off_and_says_when_it_cannot(site, taught, shots, beam):
    untaught = site().length(shots[-1])
    errors, widths = np.transpose([taught.length(truth) for truth in shots[14:]])
    assert np.median(errors) < 0.01 < 0.05 < untaught[0]
    assert (errors < widths).all()
    assert widths.max() < 0.04
    error, width = taught.length(beam(L1_phase=0.9, L2_phase=-0.9))
    assert max(error, 1.5 * np.median(widths)) < width
    assert taught.length(shots[-1], later_s=86_400)[1] > 3 * widths[-1]


def test_each_frame_scores_the_prediction_made_without_it(site, shots):
    one = site()
    assert one.pulse(shots[0]).estimate.quantities["score:error"].label == "withheld"
    first, *_, last = (one.pulse(truth, "TCAV-IP").estimate.quantities for truth in shots)
    assert abs(first["score:last_error"].value) > 0.05
    assert abs(last["score:last_error"].value) < 0.015
    assert last["score:frames"].value == len(shots)
    assert last["score:coverage"].value > 0.7
    assert last.keys() <= one.watch.parts.quantities.keys()


def test_what_was_learned_outlives_a_restart_and_can_be_forgotten(site, taught, shots):
    again = site()
    again.learner.load(json.loads(json.dumps(taught.learner.save(), allow_nan=False)))
    assert again.length(shots[-1])[0] < 0.015
    assert "14 shots" in again.watch.parts.handlers["forget"](None, None, "")
    assert again.length(shots[-1]) == pytest.approx(site().length(shots[-1]), rel=0.05)


def test_learning_is_bounded_and_stops_during_an_alarm(rig, taught, shots, rng):
    for _ in range(3):
        for truth in shots:
            taught.pulse(truth, "TCAV-IP")
    assert taught.learner.lessons.count == MOST_LESSONS
    before, signals = (
        taught.learner.lessons.save(),
        rig.render(shots[0], [*rig.readbacks, "TCAV-IP"], 1, rng),
    )
    signals["TCAV-IP"] = signals["TCAV-IP"].reshape(256, -1)[::-1].ravel()
    assert taught.watch.pulse(signals).estimate.alarm
    assert taught.pulse(shots[0]).estimate.alarm
    assert taught.learner.lessons.save() == before


def test_one_wrong_readback_is_not_learned_but_a_lasting_change_is(taught, shots):
    taught.pulse(shots[0], "TCAV-IP", L1_phase=0.6)
    assert taught.learner.lessons.shots == 14
    for truth in shots[:16]:
        taught.pulse(truth, "TCAV-IP", L1_phase=0.6)
    assert taught.length(shots[-1], L1_phase=0.6)[0] < 0.015


def test_an_offset_is_published_with_an_interval_that_holds_it(rig, beam, rng):
    watch, truth = Watch(rig.model, rig.config(measurements=rig.readbacks)), beam()
    signals = rig.render(truth, [*rig.readbacks, *rig.cameras], 1, rng)
    quantities = watch.pulse(signals).estimate.quantities
    offset, phase = quantities["offset:L1_phase"], quantities["input:L1_phase"]
    assert phase.low < -20.29 < phase.high < phase.low + 0.8
    assert offset.value == pytest.approx(phase.value - signals["L1_phase-readback"])


@pytest.mark.parametrize("name", ["L1_phase", "L2_phase"])
def test_it_names_what_moved_in_a_step(name, rig, beam, rng):
    watch = Watch(rig.model, rig.config())
    whys = [
        watch.pulse(rig.render(truth, rig.cameras, 1, rng)).why
        for truth in (beam(1), beam(2), beam(3, **{name: 0.5}))
    ]
    assert "moved" not in whys[1]
    assert f"ago {name} moved by +0." in whys[2]


def test_recorded_shots_teach_a_loop_before_it_starts(rig, shots, rng, tmp_path):
    signals = [rig.render(truth, [*rig.readbacks, "TCAV-IP"], 1, rng) for truth in shots]
    np.save(tmp_path / "shots.npy", [one["TCAV-IP"].reshape(256, -1) for one in signals[:14]])
    rows = [";".join(repr(float(one[name])) for name in rig.readbacks) for one in signals[:14]]
    rows = [f"{row};{int(index != 5)}" for index, row in enumerate(rows)]
    (tmp_path / "shots.csv").write_text("\n".join([";".join([*rig.readbacks, "TCAV on"]), *rows]))
    tables = {f"measurements.{name}": one for name, one in rig.readbacks.items()}
    tables["cameras.TCAV-IP"] = rig.config().cameras["TCAV-IP"]
    lines = ['[loops.linac]\nkind = "latent"\nlearning.start = "learned.json"']
    for name, table in tables.items():
        keys = table.model_dump(exclude_defaults=True, exclude={"screen_in"})
        lines += [f"[loops.linac.{name}]", *(f"{k} = {json.dumps(v)}" for k, v in keys.items())]
    (config := tmp_path / "beamhelm.toml").write_text("\n".join([*lines, 'tcav_on.pv = "ON"']))
    (kept := tmp_path / "state" / "linac" / "calibration-TCAV-IP.json").parent.mkdir(parents=True)
    kept.write_text('{"pv": "TCAV-IP:ArrayData"}')
    files = [str(tmp_path / name) for name in ("shots.npy", "shots.csv", "learned.json")]
    words = ["learn", "linac", *files, "--config", str(config)]
    report = CliRunner().invoke(command_tree(), words, catch_exceptions=False).stdout
    assert "13 of 14" in report
    assert "shot 5, TCAV-IP: TCAV off: ON read 0" in report
    assert str(kept) in report
    loop = load_config(config).loops["linac"]
    watch = Watch(rig.model, rig.config(measurements=rig.readbacks, learning=loop.learning))
    found = watch.pulse({name: signals[-1][name] for name in rig.readbacks}).estimate.quantities
    assert found[LENGTH].value == pytest.approx(shots[-1].beam.size[-1, Z], rel=0.015)
    fewer = dict(list(loop.measurements.items())[1:])
    with pytest.raises(BeamhelmError, match="other readbacks"):
        assemble(loop.model_copy(update={"measurements": fewer}))
    for stamp in ("1.7e12", "0"):
        timed = [";".join([*rig.readbacks, "on", "time_s"]), *(f"{row};{stamp}" for row in rows)]
        (tmp_path / "shots.csv").write_text("\n".join(timed))
        with pytest.raises(BeamhelmError, match=r"row 2: time_s .* seconds since 1970"):
            CliRunner().invoke(command_tree(), [*words, "--overwrite"], catch_exceptions=False)
