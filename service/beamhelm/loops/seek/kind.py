"""The `seek` kind of loop."""

from typing import TYPE_CHECKING

from beamhelm.core.kind import LoopKind
from beamhelm.loops.seek.config import SeekLoop

if TYPE_CHECKING:
    from beamhelm.core.protocols import Parts


class SeekKind(LoopKind):
    config = SeekLoop

    def assemble(self, config: SeekLoop) -> "Parts":
        from beamhelm.loops.seek.assembly import assemble

        return assemble(config)
