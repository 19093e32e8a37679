"""A fast orbit feedback, which holds the orbit that it finds when it is switched on."""

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.wiring import FastFeedback
from beamhelm_sim.conditions import ConditionPvs
from beamhelm_sim.records import Database

CUT = 1e-3
GAIN_ERROR = 0.02
ROUNDS = 4
"""It is far faster than the simulator's tick, and so corrects this often within each."""


class Regulator:
    def __init__(self, response: Floats) -> None:
        self._inverse = np.linalg.pinv(response, CUT)
        self._reference: Floats | None = None

    def step(self, orbit: Floats, running: bool) -> Floats:
        if not running or self._reference is None:
            self._reference = orbit if running else None
            return np.zeros(len(self._inverse))
        return np.asarray(self._inverse @ (self._reference - orbit))


class FastCorrectors:
    """A fast feedback with correctors of its own. Stopped, it leaves its kicks where they are."""

    def __init__(self, database: Database, fast: FastFeedback, rng: np.random.Generator) -> None:
        self._regulator, count = Regulator(fast.response), len(fast.correctors)
        self._response = fast.response * rng.normal(1, GAIN_ERROR, count)
        self._limits = np.array([(one.low, one.high) for one in fast.correctors]).T
        self._pvs = [database.cell(one.pv, one.unit, one.scale) for one in fast.correctors]
        self._flag = ConditionPvs(database, [fast.running])
        self._kicks = np.zeros(count)

    def correct(self, orbit: Floats, running: bool) -> Floats:
        """From the orbit without its kicks to the orbit with them."""
        for _ in range(ROUNDS):
            step = self._regulator.step(orbit + self._response @ self._kicks, running)
            self._kicks = np.clip(self._kicks + step, *self._limits)
        return orbit + self._response @ self._kicks

    def show(self, stamp_s: float, running: bool) -> None:
        self._flag.show(stamp_s, met=running)
        for pv, kick in zip(self._pvs, self._kicks.tolist(), strict=True):
            pv.post(kick, stamp_s)
