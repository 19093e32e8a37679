"""The RF frequency as one more horizontal actuator."""

import numpy as np

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.units import is_frequency
from beamhelm.core.wiring import Wiring
from beamhelm.solvers.inverse import Scales


def rf_mask(wiring: Wiring) -> Mask:
    return np.array([is_frequency(one.unit) for one in wiring.actuators])


def planes_with_rf(wiring: Wiring) -> list[str]:
    """Whose settings each actuator follows: `x`, `y` or `rf`."""
    return ["rf" if is_frequency(one.unit) else one.plane for one in wiring.actuators]


def rf_scales(wiring: Wiring) -> Scales:
    """Hertz do not compare with radians, so the RF is made about as strong as the top mode.

    It then takes most of any orbit that either could correct, and spares the beam's energy.
    """
    rf = rf_mask(wiring)

    def scales(squares: Floats) -> Floats:
        found, acting = np.ones(len(squares)), rf & (squares > 0)
        # Two betatron modes in each plane hold nearly all of a ring's response.
        if top := squares[~rf].sum() / 4:
            found[acting] = np.sqrt(top / squares[acting])
        return found

    return scales
