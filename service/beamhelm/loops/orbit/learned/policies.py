"""The learned controllers. Least squares makes the final step in each, so that weights, masks and
limits mean the same as they do without a network."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from beamhelm.core.arrays import Floats, Ints, Mask
from beamhelm.core.proposal import Proposal
from beamhelm.core.protocols import State
from beamhelm.core.snapshot import Readings
from beamhelm.loops.orbit.learned.feed_down import Familiarity, FeedDownModel
from beamhelm.loops.orbit.least_squares import LeastSquares

NEURAL = "neural"


@dataclass(frozen=True)
class Lineariser:
    """`neural`'s network on a loop's readings. `rows` is where each of its BPMs is in them."""

    network: FeedDownModel
    familiarity: Familiarity
    rows: Ints

    def error(self, readings: Readings, known: Mask) -> Floats:
        """The orbit less its target, as the network takes it.

        A golden orbit's own feed-down belongs to the optics, and so to the matrix.
        """
        error = readings.sensors - readings.target
        return self.familiarity.complete(error[self.rows], known[self.rows])

    def correctable_m(self, error: Floats) -> float:
        return float(np.linalg.norm(self.network.basis @ error)) / math.sqrt(len(error))

    def linearise(self, readings: Readings, error: Floats) -> Readings:
        """What the BPMs would read if the sextupoles acted only as they will at the floor."""
        sensors = readings.sensors.copy()
        sensors[self.rows] -= self._removable(error)
        return replace(readings, sensors=sensors)

    def if_familiar(self, readings: Readings, accepted: Mask) -> Readings:
        """The linearised readings; or the plain ones, if the network should not be trusted on
        them."""
        error = self.error(readings, accepted & (readings.weights > 0))
        return readings if self.familiarity.objection(error) else self.linearise(readings, error)

    def credit(self, proposal: Proposal, readings: Readings, known: Mask) -> Proposal:
        """A step solved on linearised readings, with the sextupoles put back in its prediction."""
        if proposal.predicted is None:
            return proposal
        predicted = proposal.predicted.copy()
        left = self.error(replace(readings, sensors=predicted), known)
        predicted[self.rows] += self._removable(left)
        return replace(proposal, predicted=predicted, actor=NEURAL)

    def _removable(self, error: Floats) -> Floats:
        floor = error - (self.network.basis @ error) @ self.network.basis
        return self.network(error) - self.network(floor)


class Neural:
    """The whole correction in every step. On a strange orbit it does without its network."""

    def __init__(self, lineariser: Lineariser, solver: LeastSquares) -> None:
        self._lineariser, self.solver = lineariser, solver

    def propose(self, readings: Readings) -> Proposal:
        known = readings.weights > 0
        error = self._lineariser.error(readings, known)
        if objection := self._lineariser.familiarity.objection(error):
            return explained(self.solver.propose(readings), objection)
        linear = self._lineariser.linearise(readings, error)
        proposal = self.solver.correct(linear, self.solver.observe(linear), in_full=True)
        return self._lineariser.credit(proposal, readings, known)

    def whole_move(self, readings: Readings) -> Proposal:
        linear = self._lineariser.if_familiar(readings, self.solver.observer.accepted)
        return self.solver.whole_move(linear)

    def save(self) -> State:
        return self.solver.save()

    def load(self, state: State) -> None:
        self.solver.load(state)


@dataclass(frozen=True)
class PaperPolicy:
    """The paper's controller, which maps the uncorrected orbit to absolute kicks."""

    name: str
    network: Callable[[Floats], Floats]
    familiarity: Familiarity
    solver: LeastSquares
    rows: Ints
    columns: Ints
    """Where each of the network's BPMs and correctors is in the loop's wiring."""

    def propose(self, readings: Readings) -> Proposal:
        matrix, known = self.solver.matrix, readings.weights > 0
        response, kicks = matrix[:, self.columns], readings.setpoints[self.columns]
        # Given the live reading, it would undo its own correction.
        uncorrected = (readings.sensors - readings.target - response @ kicks)[self.rows]
        wanted = self.network(self.familiarity.complete(uncorrected, known[self.rows]))
        # This is the network's own step unless a corrector is masked or would pass a limit.
        step = self.solver.full_step(readings, response @ (kicks - wanted))
        setpoints = np.clip(readings.setpoints + step, readings.low, readings.high)
        return Proposal(setpoints, readings.sensors + matrix @ step, actor=self.name)

    def save(self) -> State:
        return {}

    def load(self, state: State) -> None:
        """It has no memory."""


def explained(proposal: Proposal, why: str) -> Proposal:
    return replace(proposal, why=f"{why}; {proposal.why}" if proposal.why else why)
