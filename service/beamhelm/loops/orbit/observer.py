"""What the least-squares controller makes of each reading before it steps."""

import base64
import copy
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.protocols import State
from beamhelm.core.snapshot import Readings
from beamhelm.core.wiring import Wiring
from beamhelm.loops.orbit.config import SolverConfig
from beamhelm.loops.orbit.learning import Disturbances, LearntMatrix
from beamhelm.loops.orbit.outliers import Outliers
from beamhelm.solvers.inverse import STRONG_MODES, Inverse, rf_mask

MAX_REJECTED = 0.2
"""Of a plane's BPMs. Beyond it, something else is wrong."""
WATCHING = "leaving out a step, to tell a change of optics from a disturbance"


@dataclass(frozen=True, slots=True)
class Observation:
    error: Floats
    """The averaged orbit less its target; zero where the weight is."""
    weights: Floats
    """The operators' weights, with rejected BPMs at zero."""
    rejected: Mapping[str, str]
    wait: str = ""
    """Why no step may be made from it, if so."""
    learnt: bool = False
    """This reading changed the matrix."""


class Observer:
    """Screens the BPMs, keeps the matrix up to date, and averages."""

    def __init__(self, response: Floats, wiring: Wiring, solver: SolverConfig) -> None:
        self._solver = solver
        self._names = [one.name for one in wiring.sensors]
        planes = np.array([one.plane for one in wiring.sensors])
        self._planes = [np.flatnonzero(planes == plane) for plane in np.unique(planes)]
        self._outliers = Outliers(self._planes, len(planes))
        self._learnt = LearntMatrix(response, self._planes)
        self._screen = Inverse(STRONG_MODES, rf_mask(wiring))
        self._orbits: list[Floats] = []
        """The latest readings at `_setpoints`, oldest first; NaN where there was none."""
        self._setpoints = np.zeros(len(wiring.actuators))

    @property
    def matrix(self) -> Floats:
        return self._learnt.matrix

    def observe(self, readings: Readings) -> Observation:
        usable = readings.weights > 0
        orbit = np.where(usable, readings.sensors, np.nan)
        step = readings.setpoints - self._setpoints
        compared = usable & ~np.isnan(self._orbits[-1]) if self._orbits else np.zeros_like(usable)
        effect = self.matrix @ step
        before = self._orbits[-1] if self._orbits else orbit
        surprise = np.where(compared, orbit - before - effect, 0.0)
        weights, were_out = readings.weights, self._outliers.offsets != 0
        if self._solver.reject_bpms:
            self._screen_bpms(readings, surprise, effect, usable, compared)
            weights = np.where(self._outliers.offsets == 0, weights, 0.0)
        out = self._outliers.offsets != 0
        matrix = self.matrix
        # Across a gap the orbit's change counts as a disturbance, never as an answer.
        asked = np.zeros_like(effect) if readings.resumed else effect
        watch = self._solver.learn_matrix and self._learnt.see(
            step, asked, surprise, compared & ~out & ~were_out
        )
        if readings.resumed or step.any() or (out != were_out).any():
            self._orbits.clear()
        self._orbits = [*self._orbits, orbit][-self._solver.average :]
        self._setpoints = readings.setpoints.copy()
        error = np.where(weights > 0, self._mean_orbit() - readings.target, 0.0)
        wait = WATCHING if watch else self._wait(out)
        return Observation(error, weights, self._reasons(out), wait, self.matrix is not matrix)

    def glance(self, readings: Readings) -> Observation:
        """What `observe` would make of one reading, with nothing learnt or remembered."""
        twin = copy.copy(self)
        twin._solver = self._solver.model_copy(update={"learn_matrix": False, "average": 1})
        twin._outliers, twin._orbits = copy.deepcopy(self._outliers), list(self._orbits)
        return twin.observe(readings)

    def _screen_bpms(
        self, readings: Readings, surprise: Floats, effect: Floats, usable: Mask, compared: Mask
    ) -> None:
        outliers, error = self._outliers, readings.sensors - readings.target
        outliers.see_change(surprise, effect, compared, partial(self._basis, compared))
        if (new := usable & ~compared).any():
            trusted = usable & (outliers.offsets == 0)
            outliers.see_newcomers(error, new, trusted, self._basis(trusted))
        if outliers.offsets.any():
            outliers.take_back(error, usable)
            # An operator who masks a BPM has taken charge of it; unmasked, it is judged afresh.
            outliers.offsets[~usable & ~np.isnan(error)] = 0.0

    def _basis(self, rows: Mask) -> Floats:
        everything = np.ones(len(self._setpoints), bool)
        return self._screen.of(self._learnt.configured, rows.astype(float), everything).basis

    def _mean_orbit(self) -> Floats:
        if len(self._orbits) == 1:
            return self._orbits[0]
        counts = np.isfinite(self._orbits).sum(axis=0)
        mean: Floats = np.nansum(self._orbits, axis=0) / np.maximum(counts, 1)
        return mean

    def _reasons(self, out: Mask) -> dict[str, str]:
        offsets = self._outliers.offsets
        return {
            self._names[at]: f"reads {offsets[at] * 1e3:+.2f} mm off, which no real orbit explains"
            for at in out.nonzero()[0]
        }

    def _wait(self, out: Mask) -> str:
        if out.any() and any(out[plane].mean() > MAX_REJECTED for plane in self._planes):
            return "too many BPMs are rejected"
        if len(self._orbits) < self._solver.average:
            return f"averaging: {len(self._orbits)} of {self._solver.average} readings"
        return ""

    def save(self) -> State:
        learnt = self._learnt
        return {
            "matrix": None if learnt.matrix is learnt.configured else _encode(learnt.matrix),
            "disturbances": [asdict(plane) for plane in learnt.disturbances],
            "offsets": _encode(self._outliers.offsets),
            "orbits": [_encode(orbit) for orbit in self._orbits],
            "setpoints": _encode(self._setpoints),
        }

    def load(self, state: State) -> None:
        learnt = self._learnt
        learnt.matrix = learnt.configured
        if state["matrix"]:
            learnt.matrix = _decode(state["matrix"]).reshape(learnt.configured.shape)
        learnt.disturbances = [Disturbances(**plane) for plane in state["disturbances"]]
        self._outliers.offsets = _decode(state["offsets"])
        self._orbits = [_decode(orbit) for orbit in state["orbits"]]
        self._setpoints = _decode(state["setpoints"])


def _encode(values: Floats) -> str:
    """Exact, NaN included, and many times quicker than JSON's numbers."""
    return base64.b64encode(values.astype("<f8").tobytes()).decode()


def _decode(text: str) -> Floats:
    return np.frombuffer(base64.b64decode(text), "<f8").astype(np.float64)
