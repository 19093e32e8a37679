"""Weakens correctors that work against each other, within a stated change of the orbit.

The kicks that are taken out are large and nearly cancel, so a matrix that is a few percent wrong
would move the orbit by far more than it predicts. They therefore go in small steps, and each step
is solved from the orbit that the BPMs then read.
"""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from beamhelm.core.arrays import Floats, Ints, rms
from beamhelm.core.proposal import Proposal
from beamhelm.core.snapshot import Readings
from beamhelm.core.status import Outcome
from beamhelm.engine.modes import Task
from beamhelm.engine.overrides import BUMP
from beamhelm.engine.procedures import Procedure
from beamhelm.loops.orbit.commands import ReduceKicks

if TYPE_CHECKING:
    from beamhelm.engine.loop import Loop

TARGET_CHANGE = BUMP + "reduce"
AIM = 0.8
"""The share of the allowed change that is planned for. The rest is for noise and model errors."""
MATRIX_ERROR = 0.05
"""Steps are sized so that errors of this fraction in each column stay within that rest."""
AVERAGED_READINGS = 8
MAX_STEPS, MAX_EXCESSES = 2000, 5
_DONE = 0.005
_FIRST_PACE = 1 / 256
_DAMPINGS = np.logspace(-8, 4, 481)


class PlaneSolver:
    """Tikhonov's solution, with the least damping of the kicks' change that the orbit allows."""

    def __init__(self, matrix: Floats) -> None:
        self.matrix = matrix
        self._orbits, self._sizes, self._kicks = np.linalg.svd(matrix, full_matrices=False)

    def towards(self, move: Floats, change_m: Floats, allowed_m: float) -> Floats:
        """The move nearest to `move` that leaves `change_m` within an rms of `allowed_m`."""
        excess = change_m + self.matrix @ move
        if rms(excess) <= allowed_m:
            return move
        modes, squares = excess @ self._orbits, self._sizes**2
        removed = squares / (squares + _DAMPINGS[:, None] * squares[0])
        left = excess @ excess - np.sum(modes**2 * removed * (2 - removed), axis=1)
        enough = max(int(np.sum(left <= allowed_m**2 * len(excess))) - 1, 0)
        shares = self._sizes / (squares + _DAMPINGS[enough] * squares[0])
        return np.asarray(move - (shares * modes) @ self._kicks)


class Reduction(Procedure):
    name = "reduce"
    # This procedure keeps the orbit within its own bound, which is tighter than the response check.
    task = Task(response=False)
    checkpointed = (
        *("matrix", "bpm_planes", "corrector_planes", "allowed_m", "start", "note"),
        *("first_m", "last_m", "averaged", "steps", "excesses", "finished", "failure"),
    )

    def __init__(
        self,
        matrix: Floats,
        planes: tuple[Ints, Ints],
        start: Floats,
        command: ReduceKicks,
    ) -> None:
        """`planes` numbers each BPM's plane and each corrector's; -1 leaves the device out."""
        self.matrix, (self.bpm_planes, self.corrector_planes) = matrix, planes
        self.allowed_m, self.start, self.note = command.orbit_m, start, [command.why, command.by]
        self.first_m, self.last_m = np.zeros((2, len(matrix)))
        """The mean orbit before the first step, and after the last."""
        self.averaged = self.steps = self.excesses = 0
        self.finished, self.failure = False, ""

    @cached_property
    def _planes(self) -> list[tuple[Ints, Ints, PlaneSolver]]:
        places = [
            (np.flatnonzero(self.bpm_planes == one), np.flatnonzero(self.corrector_planes == one))
            for one in np.unique(self.corrector_planes[self.corrector_planes >= 0])
        ]
        return [(*pair, PlaneSolver(self.matrix[np.ix_(*pair)])) for pair in places]

    def plan(self) -> Floats:
        """The whole move, if the matrix is exact."""
        move = np.zeros(len(self.start))
        for rows, columns, solver in self._planes:
            zero = np.zeros(len(rows))
            move[columns] = solver.towards(-self.start[columns], zero, AIM * self.allowed_m)
        return move

    def strength(self, kicks: Floats) -> float:
        return rms(kicks[self.corrector_planes >= 0])

    def propose(self, readings: Readings) -> Proposal:
        used = self.bpm_planes >= 0
        if (readings.weights[used] == 0).any():
            # It gives no progress meanwhile, so it expires if the BPM does not come back.
            return Proposal(actor=self.name, why="waiting for a BPM that has dropped out")
        orbit_m = np.where(used, readings.sensors, 0.0)
        if self.averaged < AVERAGED_READINGS or self.finished:
            mean_m = self.last_m if self.finished else self.first_m
            mean_m += orbit_m / AVERAGED_READINGS
            self.averaged += 1
            ended = self.averaged == 2 * AVERAGED_READINGS
            return Proposal(progress=1.0 if ended else 0.99 * self.finished)
        return self._step(readings, orbit_m - self.first_m)

    def _step(self, readings: Readings, change_m: Floats) -> Proposal:
        worst_m = max(rms(change_m[rows]) for rows, _, _ in self._planes)
        self.excesses = self.excesses + 1 if worst_m > self.allowed_m else 0
        self.steps += 1
        if self.excesses >= MAX_EXCESSES or worst_m > 2 * self.allowed_m:
            self.failure = f"the orbit had moved by {1e6 * worst_m:.1f} um rms"
            return Proposal(progress=1.0)
        kicks, pace = readings.setpoints, _FIRST_PACE * 2.0 ** min(self.steps, 8)
        step, whole, aim_m = np.zeros(len(kicks)), np.zeros(len(kicks)), AIM * self.allowed_m
        for rows, columns, solver in self._planes:
            whole[columns] = solver.towards(-kicks[columns], change_m[rows], aim_m)
            mend = solver.towards(np.zeros(len(columns)), change_m[rows], aim_m)
            onwards = whole[columns] - mend
            risk_m = MATRIX_ERROR * np.linalg.norm(solver.matrix * onwards) / np.sqrt(len(rows))
            room_m = self.allowed_m - aim_m
            step[columns] = pace * (mend + onwards * room_m / max(risk_m, room_m))
        first, now, best = map(self.strength, (self.start, kicks, kicks + whole))
        if not self.excesses and (now - best <= _DONE * first or self.steps > MAX_STEPS):
            self.finished = True
            return Proposal(progress=0.99)
        done = np.clip((first - now) / max(first - best, _DONE * first), 0, 0.99)
        goal = np.clip(kicks + step, readings.low, readings.high)
        return Proposal(goal, actor=self.name, progress=float(done))

    def conclude(self, loop: "Loop", folder: Path) -> Outcome:
        """The target follows the orbit, or the closed loop would bring the kicks back."""
        before, now = (1e6 * self.strength(k) for k in (self.start, loop.guard.supplies.expected))
        result = f"the kicks went from {before:.1f} to {now:.1f} urad rms"
        if self.failure:
            message = f"reduce stopped because {self.failure}; {result}, and `restore` undoes that"
            return Outcome(ok=False, message=message)
        change_m = self.last_m - self.first_m
        earlier = loop.overrides.in_force(TARGET_CHANGE)
        moved = loop.overrides.by_sensor(change_m)
        target = {name: earlier.get(name, 0.0) + shift for name, shift in moved.items()}
        why, by = self.note
        command = ReduceKicks(orbit_m=self.allowed_m, confirm=True, why=why, by=by)
        loop.change({TARGET_CHANGE: target}, command, self.name)
        worst_um = 1e6 * max(rms(change_m[rows]) for rows, _, _ in self._planes)
        message = f"{result}; the orbit moved by {worst_um:.1f} um rms, and the target with it"
        return Outcome(ok=True, message=message)
