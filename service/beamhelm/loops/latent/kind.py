"""The `latent` kind of loop."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from beamhelm.core.commands import EVERY_LOOP, Restore, ShowPictures
from beamhelm.core.kind import LoopKind
from beamhelm.loops.latent.commands import (
    ForgetCalibration,
    ForgetLessons,
    MeasureResolution,
    Plan,
    ScanPhase,
    TakeDark,
)
from beamhelm.loops.latent.config import LatentLoop

if TYPE_CHECKING:
    from beamhelm.core.protocols import Parts


class LatentKind(LoopKind):
    config = LatentLoop
    view = Path(__file__).with_name("view.js")
    commands = (
        *EVERY_LOOP,
        Restore,
        ShowPictures,
        TakeDark,
        MeasureResolution,
        ScanPhase,
        ForgetCalibration,
        ForgetLessons,
        Plan,
    )
    controller_key = "tracker"

    def assemble(self, config: LatentLoop) -> "Parts":
        from beamhelm.loops.latent.assembly import assemble

        return assemble(config)

    def recorded(self, keys: dict[str, Any]) -> dict[str, Any]:
        """Before these keys, no GenICam PV was recorded and no tilt was allowed for."""
        earlier = {"driver": "standard", "tilt_error": 0.0}
        return keys | {"cameras": {name: earlier | one for name, one in keys["cameras"].items()}}
