"""The handlers of an orbit loop's own commands."""

from collections.abc import Mapping
from functools import partial

from beamhelm.core.protocols import Handler
from beamhelm.loops.orbit import kicks, targets
from beamhelm.loops.orbit.twiss import Twiss


def handlers(twiss: Twiss | None) -> Mapping[str, Handler]:
    return {
        "golden": targets.set_golden,
        "offsets": targets.set_offsets,
        "bump": partial(targets.set_bump, twiss),
        "reduce": kicks.reduce_kicks,
        "locate": partial(kicks.locate_kick, twiss),
    }
