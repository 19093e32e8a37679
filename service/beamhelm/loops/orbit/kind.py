"""The `orbit` kind of loop."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from beamhelm.core.commands import WITH_MATRIX
from beamhelm.core.kind import LoopKind
from beamhelm.core.pv import Pv, Sample
from beamhelm.core.status import Layout, LoopStatus
from beamhelm.loops.orbit.commands import LocateKick, ReduceKicks, SetBump, SetGolden, SetOffsets
from beamhelm.loops.orbit.config import OrbitLoop

if TYPE_CHECKING:
    from beamhelm.core.protocols import Parts


class OrbitKind(LoopKind):
    config = OrbitLoop
    commands = (*WITH_MATRIX, SetGolden, SetOffsets, SetBump, ReduceKicks, LocateKick)

    def assemble(self, config: OrbitLoop) -> "Parts":
        from beamhelm.loops.orbit.assembly import assemble

        return assemble(config)

    def recorded(self, keys: dict[str, Any]) -> dict[str, Any]:
        """The release that wrote recordings of version 1 had no damping."""
        return keys | {"solver": {"damping": 0.0} | keys["solver"]}

    def pvs(self, layout: Layout) -> Sequence[Pv]:
        return [
            Pv(
                f"Rms{plane.upper()}-Mon",
                "double",
                f"The orbit's rms distance from its target in {plane}.",
                partial(_rms, plane),
                unit="um",
                precision=2,
            )
            for plane in "xy"
        ]


def _rms(plane: str, status: LoopStatus) -> Sample | None:
    rms_m = status.rms_m.get(plane)
    return None if rms_m is None else Sample(1e6 * rms_m, stamp_s=status.stamp_s)
