"""The `feedback` kind of loop."""

from typing import TYPE_CHECKING

from beamhelm.core.commands import WITH_MATRIX
from beamhelm.core.kind import LoopKind
from beamhelm.loops.feedback.config import FeedbackLoop

if TYPE_CHECKING:
    from beamhelm.core.protocols import Parts


class FeedbackKind(LoopKind):
    config = FeedbackLoop
    commands = WITH_MATRIX

    def assemble(self, config: FeedbackLoop) -> "Parts":
        from beamhelm.loops.feedback.assembly import assemble

        return assemble(config)
