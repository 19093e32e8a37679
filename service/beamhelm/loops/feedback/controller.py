"""Steps through a response matrix: a share of the best step inside the limits.

This is a feedback loop's controller. The orbit controllers change parts of it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.checkpointed import Checkpointed, State
from beamhelm.core.errors import RefusedError
from beamhelm.core.proposal import Proposal
from beamhelm.core.snapshot import Readings
from beamhelm.core.status import PlaneModes
from beamhelm.core.wiring import Wiring
from beamhelm.loops.feedback.config import StepConfig
from beamhelm.loops.feedback.mode_filter import ModeFilter, PlaneSettings
from beamhelm.loops.feedback.self_tuning import SelfTuning
from beamhelm.loops.feedback.settings import planes_of
from beamhelm.solvers.bounded import BoundedSolver
from beamhelm.solvers.inverse import Factors, Inverse, Scales

NO_MATRIX = "there is no response matrix; run `response measure`, then `load` the result"


@dataclass(slots=True)
class ScreenedReadings:
    """What a controller makes of a reading before it steps."""

    error: Floats
    """The readings less their targets; zero where the weight is."""
    weights: Floats
    """The operators' weights, with rejected sensors at zero."""
    rejected: Mapping[str, str] = field(default_factory=dict)
    wait: str = ""
    """Why no step may be made from this reading; empty if one may."""
    counts: Mapping[str, int] = field(default_factory=dict)
    warnings: Sequence[str] = ()


class MatrixController:
    actor = "least-squares"
    noun = "actuators"

    def __init__(
        self,
        response: Floats,
        wiring: Wiring,
        solver: StepConfig,
        planes: Sequence[str] | None = None,
        scales: Scales | None = None,
    ) -> None:
        """`planes` names each actuator's settings. Unless `scales` says otherwise, actuators are
        compared in units of their `max_step`."""
        self.matrix = response
        """May be replaced between steps, but never changed in place."""
        names, self._plane_of = np.unique(planes or planes_of(wiring), return_inverse=True)
        self._solver, self._planes = solver, names.tolist()
        self._settings = PlaneSettings(solver, self._planes, {})
        max_steps = np.array([actuator.max_step for actuator in wiring.actuators])
        weights = np.array([sensor.weight * sensor.enabled for sensor in wiring.sensors], float)
        self._inverse = Inverse(self._plane_of, scales or (lambda squares: max_steps), weights)
        self._bounded = BoundedSolver()
        self._self_tuning = SelfTuning(len(names), len(max_steps))
        self._latest: tuple[ModeFilter, PlaneSettings, float] | None = None
        """The last step's filter and settings, and the pace of its self-tuning gains."""
        # Factorise now, so that the first tick after a `load` need not.
        self._inverse.of(response, weights, np.array([one.enabled for one in wiring.actuators]))

    def propose(self, readings: Readings) -> Proposal:
        return self.correct(readings, self.observe(readings))

    def observe(self, readings: Readings) -> ScreenedReadings:
        """Call once for each reading, whichever controller then steps."""
        error = np.where(readings.weights > 0, readings.sensors - readings.target, 0.0)
        return ScreenedReadings(error, readings.weights)

    def peek(self, readings: Readings) -> ScreenedReadings:
        """What `observe` would make of a reading, with nothing learnt or remembered."""
        return self.observe(readings)

    def correct(
        self, readings: Readings, seen: ScreenedReadings, in_full: bool = False
    ) -> Proposal:
        """The step for an observation. `in_full` is at a gain of 1, with only `tikhonov`."""
        step, why = (None, seen.wait) if seen.wait else self._step(readings, seen, in_full)
        setpoints = predicted = None
        if step is not None:
            wanted = readings.setpoints + step
            setpoints = np.minimum(np.maximum(wanted, readings.low), readings.high)
            predicted = readings.sensors + self.matrix.dot(setpoints - readings.setpoints)
        return Proposal(
            setpoints,
            predicted,
            actor=self.actor,
            why=why,
            rejected=seen.rejected,
            counts=seen.counts,
            warnings=seen.warnings,
        )

    def whole_move(self, readings: Readings) -> Proposal:
        """Where the steps will end. Gains and damping only set the pace, and do not change that."""
        seen = self.peek(readings)
        least, most = readings.low - readings.setpoints, readings.high - readings.setpoints
        factors = self._inverse.of(self.matrix, seen.weights, least < most)
        lasting = self._lasting_filter(factors, self._in_force(readings))
        step = factors.step(-lasting.shares * factors.amplitudes(seen.error))
        if ((step < least) | (step > most)).any():
            # Step by step the loop does use the modes under the cut, as little as it can.
            costs = lasting.costs[lasting.shares > 0]
            costs = np.where(lasting.shares > 0, lasting.costs, 0.01 * costs.min())
            step = BoundedSolver().nearest(factors, costs, step, least, most)
        if self._reason_to_stay(step, seen):
            step = np.zeros_like(step)
        return Proposal(readings.setpoints + step, rejected=seen.rejected)

    def full_step(self, readings: Readings, error: Floats) -> Floats:
        """The whole correction of any `error`, under the readings' weights and limits."""
        least, most = readings.low - readings.setpoints, readings.high - readings.setpoints
        factors = self._inverse.of(self.matrix, readings.weights, least < most)
        modes = self._in_force(readings).filter(factors)
        return self._solve(modes, factors.amplitudes(error), least, most)[0]

    def spectrum(self) -> dict[str, PlaneModes]:
        if self._latest is None:
            return {}
        (factors, shares, *_), settings, pace = self._latest
        gains = settings.gains[factors.groups]
        if pace:
            tuned = pace * self._self_tuning.modal.gains
            gains = np.where(settings.auto[factors.groups], tuned, gains)
        return {
            plane: PlaneModes.model_construct(
                singular_values=factors.values[factors.groups == at].tolist(),
                gains=(gains * shares)[factors.groups == at].tolist(),
                cut=float(settings.cuts[at]),
            )
            for at, plane in enumerate(self._planes)
        }

    def save(self) -> State:
        return {"self_tuning": self._self_tuning.save()}

    def load(self, state: State) -> None:
        self._self_tuning.load(state.get("self_tuning", {}))
        self._latest = None

    def _in_force(self, readings: Readings) -> PlaneSettings:
        known = self._settings.settings
        if readings.settings is not known and readings.settings != known:
            self._settings = PlaneSettings(self._solver, self._planes, readings.settings)
        self._settings.settings = readings.settings
        return self._settings

    def _step(
        self, readings: Readings, seen: ScreenedReadings, in_full: bool
    ) -> tuple[Floats | None, str]:
        """The step, and the reason if there is none or it is not the usual one."""
        settings, self_tuning = self._in_force(readings), self._self_tuning
        least, most = readings.low - readings.setpoints, readings.high - readings.setpoints
        factors = self._inverse.of(self.matrix, seen.weights, least < most)
        amplitudes = factors.amplitudes(seen.error)
        damping = None if in_full else self._damping(factors, amplitudes, settings)
        modes, pace = settings.filter(factors, damping), 0.0
        if settings.any_auto and not in_full:
            pace = self_tuning.follow(factors, amplitudes, seen.error, readings, damping is None)
        else:
            self_tuning.forget()
        self._latest = modes, settings, pace
        full, limited = self._solve(
            modes, self_tuning.modal.estimate if pace else amplitudes, least, most
        )
        if why := self._reason_to_stay(full, seen):
            return None, why
        if in_full:
            step = full
        elif settings.all_auto:
            step = pace * full
        else:
            plain = self._solve(modes, amplitudes, least, most)[0] if pace else full
            step = settings.gains[self._plane_of] * plain
            step += pace * settings.auto[self._plane_of] * full
        return step, f"{limited} of the {self.noun} would pass a limit" if limited else ""

    def _solve(
        self, modes: ModeFilter, amplitudes: Floats, least: Floats, most: Floats
    ) -> tuple[Floats, int]:
        """The full step from `least` to `most`, and how many actuators it takes to a limit."""
        step = modes.factors.step(-modes.shares * amplitudes)
        if not np.count_nonzero((step < least) | (step > most)):
            return step, 0
        step = self._bounded.nearest(modes.factors, modes.costs, step, least, most)
        return step, int(np.count_nonzero(((step <= least) | (step >= most)) & (least < most)))

    def _lasting_filter(self, factors: Factors, settings: PlaneSettings) -> ModeFilter:
        """The mode filter whose single step equals the sum of all the loop's steps."""
        return ModeFilter.of(factors, settings.cuts[factors.groups], 0.0)

    def _damping(
        self, factors: Factors, amplitudes: Floats, settings: PlaneSettings
    ) -> Floats | None:
        """Extra Tikhonov damping for each plane, while the error is too large for the matrix to
        hold."""
        return None

    def _reason_to_stay(self, step: Floats, seen: ScreenedReadings) -> str:
        return ""


class NoMatrix(Checkpointed):
    """The policy of a loop that has no matrix yet. It proposes nothing."""

    def propose(self, readings: Readings) -> Proposal:
        return Proposal(why=NO_MATRIX)

    def whole_move(self, readings: Readings) -> Proposal:
        raise RefusedError(NO_MATRIX)
