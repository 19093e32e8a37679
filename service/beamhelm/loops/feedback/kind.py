"""The `feedback` kind of loop."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from beamhelm.core.commands import WITH_MATRIX
from beamhelm.core.kind import LoopKind
from beamhelm.core.pv import Pv
from beamhelm.core.status import Layout
from beamhelm.loops.feedback.config import FeedbackLoop
from beamhelm.loops.feedback.pvs import feedback_pvs
from beamhelm.loops.latent.commands import ApplyPlan, Plan

if TYPE_CHECKING:
    from beamhelm.core.protocols import Parts


class FeedbackKind(LoopKind):
    config = FeedbackLoop
    commands = (*WITH_MATRIX, Plan, ApplyPlan)

    def assemble(self, config: FeedbackLoop) -> "Parts":
        if config.latent:
            from beamhelm.loops.feedback.model_assembly import assemble_with
            from beamhelm.loops.latent.models.loading import load_model

            return assemble_with(config, load_model(config.model))
        from beamhelm.loops.feedback.assembly import assemble

        return assemble(config)

    def pvs(self, layout: Layout) -> Sequence[Pv]:
        return feedback_pvs(layout)
