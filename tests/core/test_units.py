import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamhelm.core.units import egu_matches, parse_unit, same_unit


@pytest.mark.parametrize(
    ("egu", "unit"),
    [
        *[("µm", "um"), ("\N{GREEK SMALL LETTER MU}rad", "urad"), ("micron", "um")],
        *[("millimeter", "mm"), ("microrad", "urad"), ("[mm]", "mm"), ("Hertz", "Hz")],
        *[("millime", "mm"), ("microra", "urad"), ("[microm", "um"), ("Amperes", "A")],
        *[("MM", "mm"), ("mhz", "MHz"), ("MRAD", "mrad"), ("Mev", "MeV"), ("MBAR", "mbar")],
        *[("kG-m", "kGm"), ("Counts", "count"), ("mv/m", "mv/M"), ("DAC ste", "DAC steps")],
    ],
)
def test_a_sites_spelling_is_accepted(egu, unit):
    assert egu_matches(egu, unit)


@pytest.mark.parametrize(
    ("egu", "unit"),
    [
        *[("MV", "mV"), ("mW", "MW"), ("MV/m", "mV/m"), ("mHz", "MHz"), ("MPa", "mPa")],
        *[("mv", "MV"), ("meV", "MeV"), ("mm", "um"), ("millime", "um"), ("millime", "mrad")],
        *[("microra", "rad"), ("milli", "mm"), ("kG", "kGm"), ("Amperes", "mA"), ("m-1", "m1")],
    ],
)
def test_another_unit_is_not(egu, unit):
    assert not egu_matches(egu, unit)


@given(st.text("mMµkVAHz/[] -rad", max_size=8), st.text("mMµkVAHz/[] -rad", max_size=8))
def test_equal_units_have_one_meaning(one, other):
    assert same_unit(one, one)
    assert same_unit(one, other) == same_unit(other, one)
    if parse_unit(one) and parse_unit(other):
        assert same_unit(one, other) == (parse_unit(one) == parse_unit(other))


@given(
    st.sampled_from([("n", "nano", 1e-9), ("µ", "micro", 1e-6), ("m", "milli", 1e-3)]),
    st.sampled_from([("m", "metres"), ("rad", "radian"), ("A", "amps"), ("s", "second")]),
    st.sampled_from([str, str.upper, str.title]),
    st.sampled_from(["{}", "[{}]", "({})", " {} "]),
)
def test_a_unit_has_its_size_however_it_is_spelt(prefix, names, case, frame):
    for text in (prefix[0] + names[0], case(prefix[1] + names[1])):
        assert parse_unit(frame.format(text)) == (names[0], prefix[2])
