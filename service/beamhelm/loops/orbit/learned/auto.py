"""The `auto` controller: the network's steps while they help, and least squares otherwise."""

from dataclasses import replace

import numpy as np

from beamhelm.core.arrays import Mask, rms
from beamhelm.core.checkpointed import Checkpointed
from beamhelm.core.proposal import Proposal
from beamhelm.core.protocols import State
from beamhelm.core.snapshot import Readings
from beamhelm.loops.orbit.learned.policies import Lineariser, explained
from beamhelm.loops.orbit.least_squares import LINEAR_M, LeastSquares

DONE_M = 5e-6
"""Once the network is acting, it goes on until its step moves the orbit by less than this."""
HELPFUL = 0.25
"""The share of their promised improvement that learned steps must deliver."""
JUDGED_AFTER = 0.5
"""Learned steps are judged once they should have removed this share of the orbit. Before that,
the network's own error could hide their progress."""

_SMALL = "the orbit is small"
_UNHELPFUL = "a learned step did not help"


class _NetworkState(Checkpointed):
    """Whether the network is acting, and what the learned steps have promised."""

    checkpointed = (
        *("dismissed", "resting_m", "kept"),
        *("judged_m", "due_m", "promised_m", "setpoints", "step"),
    )

    def __init__(self, sensors: int, actuators: int) -> None:
        self.dismissed = _SMALL
        """Why the network is not acting; empty while it is."""
        self.resting_m = 0.0
        """The least correctable orbit since the network stopped. At a limit it never gets to
        zero."""
        self.kept: Mask = np.ones(sensors, dtype=bool)
        """The BPMs that least squares has not rejected."""
        self.judged_m = self.due_m = 0.0
        """What was left to correct at the last verdict, and what the steps since should remove."""
        self.promised_m = 0.0
        self.setpoints, self.step = np.zeros(actuators), np.zeros(actuators)
        """The last learned step, which would remove `promised_m` if it were taken whole."""

    def rest(self, correctable_m: float) -> None:
        self.resting_m = min(self.resting_m, correctable_m)
        if correctable_m > self.resting_m + LINEAR_M:
            self.dismissed = ""
        elif correctable_m < LINEAR_M:
            self.dismissed = _SMALL

    def fell_short(self, readings: Readings, to_go_m: float) -> bool:
        short = False
        if self.step.any() and not readings.resumed:
            # The guard may have taken any fraction of the step, or in shadow none.
            taken = (readings.setpoints - self.setpoints) @ self.step / (self.step @ self.step)
            self.due_m += float(taken) * self.promised_m
            if 0 < self.due_m < max(DONE_M, JUDGED_AFTER * self.judged_m):
                return False
            short = self.due_m > 0 and self.judged_m - to_go_m < HELPFUL * self.due_m
        self.judged_m, self.due_m = to_go_m, 0.0
        return short

    def suspend(self, why: str, correctable_m: float) -> None:
        self.dismissed, self.resting_m = why, correctable_m
        self.step = np.zeros_like(self.step)


class Auto:
    def __init__(self, lineariser: Lineariser, solver: LeastSquares) -> None:
        self._lineariser, self.solver = lineariser, solver
        self._network = _NetworkState(*solver.matrix.shape)

    def propose(self, readings: Readings) -> Proposal:
        network, usable = self._network, readings.weights > 0
        known = usable & network.kept
        error = self._lineariser.error(readings, known)
        correctable_m = self._lineariser.correctable_m(error)
        if network.dismissed:
            network.rest(correctable_m)
        objection = network.dismissed or self._lineariser.familiarity.objection(error)
        # Least squares watches the linearised orbit, or it would learn the sextupoles as optics.
        given = readings if objection else self._lineariser.linearise(readings, error)
        # Progress is judged on it too, since a very large orbit hardly shrinks at first.
        if not objection and network.fell_short(readings, self._to_go_m(given, known)):
            network.suspend(_UNHELPFUL, correctable_m)
            objection, given = _UNHELPFUL, readings
        seen = self.solver.observe(given)
        network.kept = ~usable | self.solver.observer.accepted
        if not objection and (known & ~network.kept).any():
            objection = "a BPM has just been rejected"
        if objection:
            network.step = np.zeros_like(network.step)
            return explained(self.solver.correct(given, seen), objection)
        proposal = self.solver.correct(given, seen, in_full=True)
        self._promise(given, proposal, known, correctable_m)
        why = "the orbit is large and like those that the network was trained on"
        return explained(self._lineariser.credit(proposal, readings, known), why)

    def whole_move(self, readings: Readings) -> Proposal:
        linear = self._lineariser.if_familiar(readings, self.solver.observer.accepted)
        return self.solver.whole_move(linear)

    def _to_go_m(self, linear: Readings, known: Mask) -> float:
        return self._lineariser.correctable_m(self._lineariser.error(linear, known))

    def _promise(self, linear: Readings, proposal: Proposal, known: Mask, now_m: float) -> None:
        if proposal.setpoints is None or proposal.predicted is None:
            return
        network, after = self._network, replace(linear, sensors=proposal.predicted)
        network.setpoints, network.step = (
            linear.setpoints.copy(),
            proposal.setpoints - linear.setpoints,
        )
        network.promised_m = self._to_go_m(linear, known) - self._to_go_m(after, known)
        if rms(self.solver.matrix @ network.step) < DONE_M:
            network.suspend("the learned steps have done all they can", now_m)

    def save(self) -> State:
        return {"turn": self._network.save(), "solver": self.solver.save()}

    def load(self, state: State) -> None:
        self._network.load(state["turn"])
        self.solver.load(state["solver"])
