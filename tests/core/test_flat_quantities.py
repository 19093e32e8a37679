import numpy as np
import pytest

from beamhelm.core.flat_quantities import FlatQuantities, unpack
from beamhelm.core.proposal import Quantity

QUANTITIES = {
    "profile": Quantity(np.arange(3.0), np.zeros(3), np.full(3, 9.0), "measured"),
    "length": Quantity(2.0, 1.0, 3.0),
    "image": Quantity(np.arange(4.0).reshape(2, 2)),
    "count": Quantity(np.int64(7), label="withheld"),
    "least": Quantity(5.0, 4.0),
}


@pytest.mark.parametrize("lists", [True, False])
@pytest.mark.parametrize("without", [set(), {"profile"}])
def test_quantities_come_back_as_they_were_packed(lists, without):
    found = dict(unpack(*FlatQuantities(QUANTITIES).pack(without), lists=lists))
    assert found.keys() == QUANTITIES.keys() - without
    for key, fields in found.items():
        assert all(map(np.array_equal, fields, QUANTITIES[key])), key
    assert isinstance(found["image"][0], list if lists else np.ndarray)
