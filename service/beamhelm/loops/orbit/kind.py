"""The `orbit` kind of loop."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from beamhelm.core.commands import WITH_MATRIX
from beamhelm.core.kind import LoopKind
from beamhelm.core.pv import Pv
from beamhelm.core.status import Layout
from beamhelm.loops.orbit.commands import LocateKick, ReduceKicks, SetBump, SetGolden, SetOffsets
from beamhelm.loops.orbit.config import OrbitLoop
from beamhelm.loops.orbit.pvs import orbit_pvs

if TYPE_CHECKING:
    from beamhelm.core.protocols import Parts


class OrbitKind(LoopKind):
    config = OrbitLoop
    view = Path(__file__).with_name("view.js")
    commands = (*WITH_MATRIX, SetGolden, SetOffsets, SetBump, ReduceKicks, LocateKick)

    def assemble(self, config: OrbitLoop) -> "Parts":
        from beamhelm.loops.orbit.assembly import assemble

        return assemble(config)

    def recorded(self, keys: dict[str, Any]) -> dict[str, Any]:
        """The release that wrote recordings of version 1 had no damping, and inferred no BPM."""
        return keys | {"solver": {"damping": 0.0, "infer_rejected": False} | keys["solver"]}

    def pvs(self, layout: Layout) -> Sequence[Pv]:
        return list(orbit_pvs(layout))
