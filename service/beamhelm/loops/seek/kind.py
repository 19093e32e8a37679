"""The `seek` kind of loop."""

from typing import TYPE_CHECKING, Any

from beamhelm.core.kind import LoopKind
from beamhelm.loops.seek.config import SeekLoop

if TYPE_CHECKING:
    from beamhelm.core.protocols import Parts


class SeekKind(LoopKind):
    config = SeekLoop

    def assemble(self, config: SeekLoop) -> "Parts":
        from beamhelm.loops.seek.assembly import assemble

        return assemble(config)

    def recorded(self, keys: dict[str, Any]) -> dict[str, Any]:
        """Before this key, an invalid cost tripped the loop at once."""
        return keys | {"guard": {"max_alarm_s": 0.0} | keys.get("guard", {})}
