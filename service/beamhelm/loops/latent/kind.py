"""The `latent` kind of loop."""

from typing import TYPE_CHECKING

from beamhelm.core.commands import EVERY_LOOP, ShowPictures
from beamhelm.core.kind import LoopKind
from beamhelm.loops.latent.config import LatentLoop

if TYPE_CHECKING:
    from beamhelm.core.protocols import Parts


class LatentKind(LoopKind):
    config = LatentLoop
    commands = (*EVERY_LOOP, ShowPictures)
    controller_key = "tracker"

    def assemble(self, config: LatentLoop) -> "Parts":
        from beamhelm.loops.latent.assembly import assemble

        return assemble(config)
