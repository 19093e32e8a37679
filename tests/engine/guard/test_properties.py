"""Whatever a policy proposes and a snapshot holds, what is written is inside every limit."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import beamhelm
from beamhelm.core.commands import Adjust, SetMode
from beamhelm.core.config.guard import Condition, GuardConfig
from beamhelm.core.config.loop import LoopConfig
from beamhelm.core.proposal import Proposal
from beamhelm.core.protocols import Parts
from beamhelm.core.snapshot import DISCONNECTED, INVALID, ChannelInfo
from beamhelm.core.wiring import Actuator, Sensor, Wiring
from beamhelm.engine.loop import Loop
from beamhelm.engine.memory import MemoryMachine

LOW, HIGH, MAX_STEP = (
    np.array([-1.0, -0.5, 0.0]),
    np.array([1.0, 0.7, 0.2]),
    np.array([0.1, 0.3, 0.05]),
)
DRIVE = (-0.4, 0.9)
WIRING = Wiring(
    tuple(Sensor(f"S{i}", f"S{i}") for i in range(5)),
    tuple(
        Actuator(f"A{i}", f"A{i}", low=LOW[i], high=HIGH[i], max_step=MAX_STEP[i]) for i in range(3)
    ),
    permits=(Condition(pv="PERMIT", min=0.5),),
    holds=(Condition(pv="HOLD", equals=1),),
)
MATRIX = np.array([[1.0, 0.2, 0], [0.3, -1, 0.5], [0, 0.4, 2], [-0.7, 0, 1], [0.1, 0.9, -0.3]])
GUARD = GuardConfig(window_s=1, window_travel=0.3, total_travel=0.6, resume_delay_s=0)

ordinary = st.floats(-2, 2)
numbers = st.one_of(
    ordinary, ordinary, ordinary, st.sampled_from([*LOW, *HIGH, *DRIVE]), st.floats()
)
proposals = st.one_of(
    *[st.lists(ordinary, min_size=3, max_size=3)] * 4, st.lists(numbers, min_size=2, max_size=4)
)
damage = st.tuples(st.integers(0, len(WIRING.signals) - 1), numbers, st.integers(0, DISCONNECTED))
truths = st.sampled_from([1.0, 1.0, 1.0, 0.5, -1.0, 0.0, 30.0])
turns = st.lists(
    st.tuples(proposals, st.integers(1, 6), st.one_of(*[st.none()] * 5, damage)),
    min_size=1,
    max_size=12,
)


class Script(MemoryMachine):
    """A machine and a policy that do as the test says."""

    wanted, damage = (0.0, 0.0, 0.0), None

    def __init__(self, truth):
        """`truth` is the machine's response, in multiples of `MATRIX`."""
        super().__init__(WIRING, lambda setpoints, _: (truth * MATRIX @ setpoints + 0.5, {}))
        self.channels = dict(super().describe()) | dict.fromkeys(
            ("A0", "A1"), ChannelInfo(limits=DRIVE)
        )

    def describe(self):
        return self.channels

    def read(self):
        snapshot = super().read()
        if self.damage:
            row, snapshot.values[row], snapshot.severities[row] = self.damage
        return snapshot

    def whole_move(self, readings):
        return Proposal()

    def propose(self, readings):
        # Saying that the error will grow keeps a script's random steps from tripping for that.
        return Proposal(np.array(self.wanted), predicted=np.full(5, 99.0))


def armed(masked=False, truth=1.0, matrix=MATRIX):
    script = Script(truth)
    parts = Parts(WIRING, script, response=matrix)
    loop = Loop(parts, LoopConfig(kind="seek", guard=GUARD), script)
    loop.command(Adjust(enabled={"A1": not masked}))
    loop.tick()
    loop.tick()
    loop.command(SetMode(mode="closed", confirm=True))
    return script, loop


def play(script, loop, turns):
    for script.wanted, repeats, script.damage in turns:
        for _ in range(repeats):
            yield loop.tick()


@settings(max_examples=300)
@given(turns, st.booleans(), truths, st.sampled_from([MATRIX, None]))
def test_a_written_step_is_inside_every_limit(turns, masked, truth, matrix):
    script, loop = armed(masked, truth, matrix)
    low, high = np.maximum(LOW, [DRIVE[0], DRIVE[0], -9]), np.minimum(HIGH, [DRIVE[1], DRIVE[1], 9])
    path = [script.setpoints]
    for tick in play(script, loop, turns):
        path.append(script.setpoints)
        if not tick.sent:
            continue
        values, severities = tick.snapshot.values, tick.snapshot.severities
        assert tick.mode == "closed"
        assert values[3] >= 0.5
        assert values[4] == 1
        assert (severities[[0, 2, 3, 4]] < INVALID).all()
        moved = list(tick.approved.moved)
        after, before = tick.approved.setpoints[moved], values[moved]
        assert not (masked and 1 in moved)
        assert ((low[moved] <= after) & (after <= high[moved])).all()
        assert (np.abs(after - before) <= MAX_STEP[moved]).all()
        assert (np.abs(after) <= 0.6 * (HIGH - LOW)[moved]).all()
        assert (np.ptp(path[-10:], axis=0) <= 0.301 * (HIGH - LOW))[moved].all()
        asked = np.array(script.wanted)[moved] - before
        np.testing.assert_allclose(after - before, tick.approved.scale * asked, atol=1e-12)


@settings(max_examples=150)
@given(turns, turns, truths)
def test_a_loop_restored_from_its_state_decides_the_same(first, then, truth):
    script, loop = armed(truth=truth)
    list(play(script, loop, first))
    twin_script = Script(truth)
    twin_script.setpoints, twin_script.time_s = script.setpoints, script.time_s
    twin = Loop(replace(loop.parts, policy=twin_script), loop.config, twin_script)
    twin.load(json.loads(json.dumps(loop.save())))
    for one, other in zip(play(script, loop, then), play(twin_script, twin, then), strict=True):
        assert (one.mode, one.verdict, one.reason) == (other.mode, other.verdict, other.reason)
        np.testing.assert_array_equal(script.setpoints, twin_script.setpoints)


def test_the_script_does_get_steps_written():
    script, loop = armed()
    assert sum(tick.sent for tick in play(script, loop, [((0.5, 0.5, 0.05), 6, None)])) >= 4


@given(turns, st.sampled_from([-1.0, 0.0, 30.0]))
def test_a_machine_that_contradicts_the_matrix_gets_few_steps_that_show(turns, truth):
    script, loop = armed(truth=truth)
    undamaged = [(wanted, repeats, None) for wanted, repeats, _ in turns]
    steps = [
        np.abs((tick.approved.setpoints - tick.readings.setpoints) / MAX_STEP).max()
        for tick in play(script, loop, undamaged)
        if tick.sent
    ]
    assert not steps or steps[0] <= 1 / 512
    assert sum(step > 0.05 for step in steps) <= 5


def test_only_the_guard_approves():
    root = Path(beamhelm.__file__).parent
    makers = [path for path in root.rglob("*.py") if "Approved(" in path.read_text()]
    assert makers == [root / "engine" / "guard" / "guard.py"]
