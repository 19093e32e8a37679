import math

from hypothesis import given
from hypothesis import strategies as st

from beamhelm.loops.latent.observations import Number
from beamhelm.loops.latent.pulses import Arrival, PulseMatcher

BOTH = {"camera", "toroid"}


def reading(name, key):
    return Arrival(name, key, key, Number(name, 0, 0, key, 1.0, 1.0))


def matcher(horizon=math.inf):
    return PulseMatcher(tolerance=0.002, horizon=horizon, wait_s=0.3, forget_s=3.0)


def contents(release):
    return [[(seen.name, seen.value) for seen in pulse.observations] for pulse in release.pulses]


def test_a_pulse_waits_for_its_slow_camera():
    one = matcher()
    assert not one.match([reading("toroid", 10.0)], BOTH, 0.0).pulses
    release = one.match([reading("toroid", 10.1), reading("camera", 10.001)], BOTH, 0.1)
    assert contents(release) == [[("camera", 10.001), ("toroid", 10.0)]]
    assert release.unmatched == 0


def test_a_pulse_goes_on_alone_and_is_counted_and_its_late_frame_is_dropped():
    one = matcher()
    one.match([reading("toroid", 10.0)], BOTH, 0.0)
    alone = one.match([], BOTH, 0.35)
    assert (contents(alone), alone.unmatched) == ([[("toroid", 10.0)]], 1)
    late = one.match([reading("camera", 10.0)], BOTH, 0.4)
    assert (late.pulses, late.late, late.unmatched) == ([], ["camera"], 1)


def test_a_clock_that_was_set_back_is_believed_after_a_silence():
    one = matcher()
    one.match([reading("camera", 5000.0)], {"camera"}, 0.0)
    assert one.match([reading("camera", 10.0)], {"camera"}, 0.1).late
    assert one.match([reading("camera", 14.0)], {"camera"}, 4.0).pulses


def test_pulse_ids_may_wrap_around():
    one = matcher(horizon=10_000)
    one.match([reading("camera", 131_070)], {"camera"}, 0.0)
    assert one.match([reading("camera", 2)], {"camera"}, 0.1).pulses


@given(st.lists(st.dictionaries(st.sampled_from(sorted(BOTH)), st.integers(0, 12)), max_size=25))
def test_pulses_never_mix_and_never_go_back(ticks):
    one, keys = matcher(), []
    for tick, readings in enumerate(ticks):
        release = one.match([reading(*item) for item in readings.items()], BOTH, 0.1 * tick)
        for pulse in release.pulses:
            assert {seen.value for seen in pulse.observations} == {pulse.key}
            keys.append(pulse.key)
    assert keys == sorted(set(keys))
