import json

import numpy as np
import pytest

from beamhelm.core.commands import SetMode, SetValues
from beamhelm.core.config.file import load_config
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.snapshot import Waveform
from beamhelm.engine.loop import Loop
from beamhelm.engine.memory import MemoryMachine
from beamhelm.loops.assembly import assemble

KNOBS = "name,pv,unit,min,max,max_step\nphase,T:PHASE,deg,-2,2,0.2\nvolts,T:VOLTS,MV,90,110,1\n"
VALUE = 'cost = { pv = "T:COST" }\ngain = 8.0'
IMAGE = (
    'image = { prefix = "T:IP:", file = "target.npy", pixel_z_m = 1e-6, pixel_energy_ev = 1e5 }\n'
    "gain = 20.0"
)


def configure(folder, keys):
    (folder / "knobs.csv").write_text(KNOBS)
    (folder / "beamhelm.toml").write_text(
        '[loops.s]\nkind = "seek"\nknobs = "knobs.csv"\n'
        f'permits = [{{ pv = "T:ON", min = 0.5 }}]\n{keys}\n'
    )
    return load_config(folder / "beamhelm.toml").loop("s")


def closed(folder, keys, sense):
    config = configure(folder, keys)
    parts = assemble(config)
    machine = MemoryMachine(parts.wiring, sense)
    machine.setpoints = np.array([0.0, 100.0])
    loop = Loop(parts, config, machine)
    run(loop, 3)
    loop.command(SetMode(mode="closed", confirm=True))
    return loop, machine


def run(loop, ticks):
    return [loop.tick() for _ in range(ticks)]


def bowl(noise=0.0):
    rng = np.random.default_rng(0)

    def sense(setpoints, _):
        distance = (setpoints - (0.8, 97.0)) / (2, 10)
        return np.array([5 * distance @ distance + rng.normal(0, noise)]), {}

    return sense


def test_it_finds_a_noisy_minimum_and_rests_at_the_centre(tmp_path):
    loop, machine = closed(tmp_path, VALUE, bowl(noise=0.01))
    run(loop, 900)
    path = [tick.snapshot.values[:2] for tick in run(loop, 54)]
    assert loop.mode == "closed"
    loop.command(SetMode(mode="shadow"))
    run(loop, 10)
    assert machine.setpoints == pytest.approx(np.mean(path, axis=0), abs=0.02)
    assert (np.abs(machine.setpoints - (0.8, 97.0)) < (0.06, 0.3)).all()
    assert not any(tick.sent for tick in run(loop, 10))


def test_a_step_waits_for_its_shots_and_counts_no_invalid_one(tmp_path):
    readings = iter([1.0] * 10 + [1.0, np.nan, 2.0, np.nan, np.nan, 6.0] * 5)
    keys = VALUE + "\nguard.max_masked_fraction = 1.0"
    loop, _ = closed(tmp_path, keys, lambda *_: (np.array([next(readings)]), {}))
    costs = [t.proposal.estimate.quantities["cost"].value for t in run(loop, 37) if t.sent]
    assert costs[-4:] == [3.0] * 4


@pytest.mark.parametrize("keys", ["", "guard.max_alarm_s = 0"])
def test_an_invalid_cost_pauses_the_loop_and_trips_it_only_if_it_lasts(tmp_path, keys):
    cost = [1.0]
    loop, _ = closed(tmp_path, f"{VALUE}\n{keys}", lambda *_: (np.array(cost), {}))
    for _ in range(2):
        assert any(tick.sent for tick in run(loop, 10))
        cost[0] = np.nan
        ticks = run(loop, 80)
        assert not any(tick.sent for tick in ticks)
        if keys:
            assert ticks[0].verdict == "tripped"
            return
        assert {tick.verdict for tick in ticks} == {"held"}
        cost[0] = 1.0
    run(loop, 1)
    cost[0] = np.nan
    run(loop, 105)
    assert (loop.mode, loop.reason[-8:]) == ("tripped", "for 10 s")


def test_a_target_value_is_regained_after_a_step(tmp_path):
    keys = 'cost = { pv = "T:SPACING", target = 150.0 }\ngain = 0.1'
    loop, _ = closed(tmp_path, keys, lambda s, t: (np.array([150 + 100 * s[0] + 50 * (t > 9)]), {}))
    run(loop, 400)
    assert loop.parts.rest()[0] == pytest.approx(-0.5, abs=0.03)


def ellipse(tilt, sizes_px, side):
    z, energy = np.meshgrid(*((np.arange(side) + 0.5 - side / 2) / size for size in sizes_px))
    density = np.exp(-(z**2 - 2 * tilt * z * energy + energy**2) / (2 * (1 - tilt**2)))
    return density / density.sum()


def test_a_target_image_sets_the_length_and_the_chirp(tmp_path):
    np.save(tmp_path / "target.npy", ellipse(-0.3, (12, 8), 120))

    def sense(setpoints, time_s):
        shape = ellipse((setpoints[1] - 100) / 10, (4, 4), 32)
        sizes = np.array([10e-6 + 4e-6 * setpoints[0], 8e5])
        return sizes, {"phase_space": Waveform(shape.ravel(), time_s)}

    loop, _ = closed(tmp_path, IMAGE + "\naverage = 1", sense)
    run(loop, 1500)
    assert (np.abs(loop.parts.rest() - (0.5, 97.0)) < (0.1, 0.5)).all()


def test_a_saved_policy_makes_the_same_proposals(tmp_path):
    loop, _ = closed(tmp_path, VALUE, bowl(noise=0.01))
    run(loop, 21)
    twin = assemble(loop.config).policy
    twin.load(json.loads(json.dumps(loop.parts.policy.save())))
    for tick in run(loop, 12):
        np.testing.assert_equal(twin.propose(tick.readings).setpoints, tick.proposal.setpoints)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("gain = 1.0", "one of cost and image"),
        (VALUE + "\namplitude = 0.25", r"max_step of volts; lower `amplitude` to 0\.15"),
        (IMAGE, "zero away from the beam"),
    ],
)
def test_refusals(tmp_path, keys, message):
    np.save(tmp_path / "target.npy", 1000 * ellipse(0, (5, 5), 64) + 1)
    with pytest.raises(BeamhelmError, match=message):
        assemble(configure(tmp_path, keys))


def test_a_loop_that_has_not_moved_since_arming_returns_nowhere(tmp_path):
    keys = VALUE + '\nholds = [{ pv = "T:QUIET", min = 0.5 }]'
    loop, machine = closed(tmp_path, keys, bowl())
    run(loop, 20)
    machine.conditions[1] = 0
    loop.command(SetMode(mode="shadow"))
    loop.command(SetMode(mode="shadow"))
    machine.setpoints = np.array([1.0, 104.0])
    run(loop, 40)
    loop.command(SetMode(mode="closed", confirm=True))
    loop.command(SetMode(mode="shadow"))
    machine.conditions[1] = 1
    assert not any(tick.sent for tick in run(loop, 40))


SPACING = 'cost = { pv = "T:SPACING", target = 150.0 }\ngain = 0.1\naverage = 1'


def spacing(shift=lambda time_s: 0.0, noise=0.3, seed=0):
    """Only the phase matters, so `volts` is a spare knob."""
    rng = np.random.default_rng(seed)
    return lambda s, t: (np.array([120 + 100 * s[0] + shift(t) + rng.normal(0, noise)]), {})


@pytest.mark.parametrize("seed", range(3))
def test_the_dither_dies_away_and_returns_when_the_cost_or_the_target_moves(tmp_path, seed):
    loop, machine = closed(tmp_path, SPACING, spacing(lambda t: 25 * (t > 200), seed=seed))
    for phase, then in ((0.3, None), (0.05, SetValues(values={"target": 100})), (-0.45, None)):
        run(loop, 1300)
        assert not any(tick.sent for tick in run(loop, 690))
        assert machine.setpoints[0] == pytest.approx(phase, abs=0.01)
        assert abs(machine.setpoints[1] - 100) < 2.5
        assert loop.warnings() == []
        if then:
            loop.command(then)


def test_a_slope_too_slight_to_matter_does_not_walk_a_knob_to_its_limit(tmp_path):
    def sense(setpoints, _):
        return np.array([5 * (setpoints[0] / 2) ** 2 + 0.01 * (setpoints[1] - 100)]), {}

    for settles, low, high in (("true", 92, 100), ("false", 90, 91)):
        keys = f"{VALUE}\naverage = 1\nsettles = {settles}\nguard.total_travel = 2"
        loop, _ = closed(tmp_path, keys, sense)
        run(loop, 3000)
        assert low < loop.parts.rest()[1] < high


@pytest.mark.parametrize("settles", ["true", "false"])
def test_a_target_out_of_reach_is_reported_with_the_knob_at_its_limit(tmp_path, settles):
    keys = f"{SPACING}\nguard.total_travel = 2\nsettles = {settles}"
    loop, _ = closed(tmp_path, keys, spacing())
    for _ in range(10):
        run(loop, 36)
        assert loop.warnings() == []
    loop.command(SetValues(values={"target": 400}))
    run(loop, 1500)
    assert loop.warnings()[0] == "at a limit: phase"
    assert loop.warnings()[1].startswith("the target is missed by 8")


def test_with_no_valid_cost_the_loop_is_paused(tmp_path):
    keys = SPACING + "\nguard.max_masked_fraction = 1.0"
    loop, _ = closed(tmp_path, keys, spacing(lambda t: np.nan if 3 < t < 6 else 0))
    tick = run(loop, 50)[-1]
    assert (tick.mode, tick.verdict, tick.reason) == ("closed", "refused", "there is no valid cost")
    assert any(tick.sent for tick in run(loop, 30))


HANDS_OVER = VALUE + '\nholds = [{ pv = "T:OURS", equals = 1, hands_over = true }]'


def hand_over(loop, machine):
    machine.conditions[1] = 0
    run(loop, 2)
    machine.setpoints = machine.setpoints + np.array([0.3, 1.5])
    run(loop, 2)
    machine.conditions[1] = 1
    return machine.setpoints


def test_a_stop_does_not_undo_what_others_did_in_a_hand_over(tmp_path):
    loop, machine = closed(tmp_path, HANDS_OVER, bowl())
    run(loop, 100)
    left = hand_over(loop, machine)
    loop.command(SetMode(mode="off"))
    run(loop, 30)
    assert (loop.mode, loop.warnings()) == ("off", [])
    assert (machine.setpoints == left).all()


def test_a_settled_loop_searches_on_from_where_others_left_the_knobs(tmp_path):
    loop, machine = closed(tmp_path, HANDS_OVER, lambda *_: (np.ones(1), {}))
    while not ((proposal := loop.tick().proposal) and proposal.why.startswith("settled")):
        assert loop.number < 5000
    run(loop, 3)
    left = hand_over(loop, machine)
    first = next(tick for tick in run(loop, 30) if tick.sent)
    assert (np.abs(first.proposal.setpoints - left) <= 1.01 * loop.parts.policy.largest_step).all()
