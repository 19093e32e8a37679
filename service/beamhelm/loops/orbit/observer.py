"""What the least-squares controller makes of each reading before it steps."""

import numpy as np

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.checkpointed import Checkpointed, State, decode, encode
from beamhelm.core.snapshot import Readings
from beamhelm.core.wiring import Wiring
from beamhelm.loops.feedback.controller import ScreenedReadings
from beamhelm.loops.orbit.config import SolverConfig
from beamhelm.loops.orbit.learning import LearnedMatrix
from beamhelm.loops.orbit.screen import BpmScreen

FAR_M = 10.0
"""Readings are clipped here, so that one absurd number cannot round the others away."""
WATCHING = "leaving out a step, to tell a change of optics from a disturbance"


class OrbitObserver(Checkpointed):
    """Screens the BPMs, keeps the matrix up to date, and averages."""

    checkpointed = ("orbits", "usable", "setpoints")

    def __init__(self, response: Floats, wiring: Wiring, solver: SolverConfig) -> None:
        self._solver = solver
        planes = np.array([one.plane for one in wiring.sensors])
        self._planes = [np.flatnonzero(planes == plane) for plane in np.unique(planes)]
        self._screen = BpmScreen(response, wiring, self._planes)
        self._learnt = LearnedMatrix(response, self._planes)
        self.orbits = np.full((1, len(planes)), np.nan)
        """The latest readings at `setpoints`, oldest first; NaN where there was none."""
        self.usable = np.zeros(len(planes), bool)
        """The BPMs that could be used in the latest reading."""
        self.setpoints = np.zeros(len(wiring.actuators))

    @property
    def matrix(self) -> Floats:
        return self._learnt.matrix

    @property
    def screens(self) -> bool:
        return self._solver.reject_bpms

    @property
    def accepted(self) -> Mask:
        """The BPMs that are not rejected."""
        return self._screen.accepted

    def observe(self, readings: Readings, large: bool) -> ScreenedReadings:
        """`large` says that the last step was made on an orbit too large to be linear."""
        screen, matrix, was_accepted = self._screen, self.matrix, self._screen.accepted
        step, any_out = readings.setpoints - self.setpoints, bool(screen.reasons)
        orbit, effect, innovation, usable, compared = self._compare(readings, step, screen)
        watch = False
        if self._solver.learn_matrix:
            # Across a gap the orbit's change counts as a disturbance, never as an answer.
            asked = np.zeros_like(effect) if readings.resumed else effect
            trusted = compared
            if any_out or screen.reasons:
                trusted = compared & screen.accepted & was_accepted
            watch = self._learnt.see(step, asked, innovation, trusted, large)
        earlier, self.orbits = self.orbits, orbit[None]
        if (average := self._solver.average) > 1 and self.usable.any():
            if not (readings.resumed or step.any() or (screen.accepted != was_accepted).any()):
                self.orbits = np.vstack([earlier[1 - average :], orbit])
            counts = np.isfinite(self.orbits).sum(axis=0)
            mean = np.nansum(self.orbits, axis=0) / np.maximum(counts, 1)
            orbit = np.where(screen.accepted, mean, orbit)
        self.usable, self.setpoints = usable, readings.setpoints.copy()
        seen = self._screened(readings, orbit, screen)
        seen.wait = WATCHING if watch else self._wait()
        if self.matrix is not matrix:
            seen.counts = {"matrix_updates": 1}
        return seen

    def peek(self, readings: Readings) -> ScreenedReadings:
        """What `observe` would make of one reading, with nothing learnt or remembered."""
        screen = self._screen.twin()
        orbit, *_ = self._compare(readings, readings.setpoints - self.setpoints, screen)
        return self._screened(readings, orbit, screen)

    def _compare(
        self, readings: Readings, step: Floats, screen: BpmScreen
    ) -> tuple[Floats, Floats, Floats, Mask, Mask]:
        """The orbit, the step's expected effect, what happened besides, the BPMs that can be used,
        and those that also could in the last reading. The screen is shown them all."""
        usable = readings.weights > 0
        orbit = np.where(usable, np.minimum(np.maximum(readings.sensors, -FAR_M), FAR_M), np.nan)
        compared, effect = usable & self.usable, self.matrix.dot(step)
        innovation = np.where(compared, orbit - self.orbits[-1] - effect, 0.0)
        if self._solver.reject_bpms:
            screen.see(readings, orbit, effect, innovation, usable, compared)
        return orbit, effect, innovation, usable, compared

    def _screened(self, readings: Readings, orbit: Floats, screen: BpmScreen) -> ScreenedReadings:
        weights = readings.weights
        if screen.reasons and self._solver.infer_rejected:
            orbit = orbit - screen.offsets
        elif screen.reasons:
            weights = weights * screen.accepted
        error = np.where(weights > 0, orbit - readings.target, 0.0)
        return ScreenedReadings(error, weights, screen.reasons, warnings=screen.warnings)

    def _wait(self) -> str:
        if self._screen.too_many:
            return "too many BPMs are rejected"
        if len(self.orbits) < self._solver.average:
            return f"averaging: {len(self.orbits)} of {self._solver.average} readings"
        return ""

    def save(self) -> State:
        return self.save_screening() | {"learnt": self._learnt.save()}

    def load(self, state: State) -> None:
        self.load_screening(state)
        self._learnt.load(state["learnt"])

    def save_screening(self) -> State:
        """All but the matrix."""
        return super().save() | {"screen": self._screen.save()}

    def load_screening(self, state: State) -> None:
        super().load(state)
        self._screen.load(state["screen"])

    def upgraded(self, state: State) -> State:
        """From a recording of version 1, which has bare base64 arrays and tracks no drift."""
        offsets, setpoints = _bare(state["offsets"]), _bare(state["setpoints"])
        orbits = np.array([*map(_bare, state["orbits"])] or [np.full(len(offsets), np.nan)])
        usable, zeros = encode(np.isfinite(orbits[-1])), np.zeros(len(offsets))
        planes = [
            {name: encode(zeros[rows]) for name in ("suspected", "unexplained", "slack")}
            | {name: encode(offsets[rows]) for name in ("offsets", "drift")}
            | {"reference": encode(orbits[-1, rows])}
            for rows in self._planes
        ]
        screen = {"expected": encode(orbits[-1]), "moved": encode(zeros), "usable": usable}
        matrix = encode(_bare(state["matrix"]) if state["matrix"] else None)
        return {
            "orbits": encode(orbits),
            "usable": usable,
            "setpoints": encode(setpoints),
            "screen": screen | {"planes": planes},
            "learnt": {"matrix": matrix, "disturbances": state["disturbances"]},
        }


class Rejections:
    """An observer's state without its matrix. A fault often shows only in its first jump."""

    def __init__(self, observer: OrbitObserver) -> None:
        self._observer = observer

    def save(self) -> State:
        if self._observer.accepted.all():
            return {}
        return self._observer.save_screening()

    def load(self, state: State) -> None:
        if state:
            self._observer.load_screening(self._observer.save_screening() | state)


def _bare(text: str) -> Floats:
    values: Floats = decode({"bytes": text, "dtype": "<f8", "shape": -1})
    return values
