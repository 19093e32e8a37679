"""Assembles any kind of loop."""

from dataclasses import replace

from beamhelm.core.config.loop import LoopConfig
from beamhelm.core.kind import loop_kind
from beamhelm.core.protocols import Parts


def assemble(config: LoopConfig) -> Parts:
    """Reads the loop's files. No kind can leave out the permits and holds."""
    parts = loop_kind(config.kind).assemble(config)
    return replace(parts, wiring=replace(parts.wiring, permits=config.permits, holds=config.holds))
