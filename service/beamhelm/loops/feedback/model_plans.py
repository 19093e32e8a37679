"""`plan` and `apply` on a loop that works through a latent model, with that loop's knobs."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from beamhelm.core.bulletin import TAKEN
from beamhelm.core.commands import Reply
from beamhelm.core.errors import NotYetError, RefusedError
from beamhelm.core.status import Outcome
from beamhelm.engine import moves
from beamhelm.engine.fed_machine import FedMachine
from beamhelm.engine.procedures import Ramp
from beamhelm.loops.feedback.model_controller import ModelController
from beamhelm.loops.latent.commands import ApplyPlan, Plan
from beamhelm.loops.latent.plans import Knobs, Planned, make_plan

if TYPE_CHECKING:
    from beamhelm.engine.loop import Loop


class PlanRamp(Ramp):
    name = "plan"

    def conclude(self, loop: "Loop", folder: Path) -> Outcome:
        if doubt := loop.guard.response_check.doubt:
            return Outcome(ok=False, message=f"the plan is applied, but {doubt}")
        pairs = zip(loop.parts.wiring.sensors, loop.guard.sensors.values, strict=True)
        beam = (f"; {one.name} is {one.show(value)}" for one, value in pairs if np.isfinite(value))
        return Outcome(ok=True, message="the plan is applied" + "".join(beam))


class ModelPlans:
    def __init__(self, controller: ModelController) -> None:
        self._controller = controller

    def plan(self, loop: "Loop", command: Plan, origin: str) -> Reply:
        return self._planned(loop, command).reply

    def apply(self, loop: "Loop", command: ApplyPlan, origin: str) -> Reply:
        loop.check_arming(PlanRamp.task)
        planned, guard = self._planned(loop, command), loop.guard
        large = moves.is_large(guard, planned.setpoints - guard.supplies.expected)
        moves.confirm(command, planned.reply.message, large, doubt="a ramp has no soft start")
        loop.save_setpoints()
        loop.start(PlanRamp(planned.setpoints), Outcome(ok=True, message="the ramp has ended"))
        return planned.reply

    def _planned(self, loop: "Loop", command: Plan) -> Planned:
        guard, now_s = loop.guard, loop.require_snapshot().time_s
        assert guard.upstream
        assert isinstance(loop.machine, FedMachine)
        if not loop.task.proposes:
            raise RefusedError(f"a plan needs the loop in shadow or closed, and it is {loop.mode}")
        readings = self._controller.readings
        bulletin = readings and loop.machine.bulletins.get(readings.upstream[TAKEN])
        # A closed loop has always just stepped. Its plan starts from where it was before that.
        current = readings and now_s - readings.time_s <= loop.config.guard.max_age_s
        if readings and loop.mode != "closed":
            current = current and (readings.setpoints == guard.supplies.expected).all()
        if guard.upstream.problem or not (readings and bulletin and current):
            why = (loop.last and loop.last.reason) or "waiting for a pulse"
            raise NotYetError(f"a plan needs a current estimate of the beam: {why}")
        limits = guard.readings(loop.require_snapshot())
        knobs = Knobs(loop.parts.wiring.actuators, readings.setpoints, limits.low, limits.high)
        return make_plan(self._controller.planner.model, bulletin, knobs, command)
