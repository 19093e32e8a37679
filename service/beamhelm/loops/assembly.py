"""Assembles any kind of loop."""

from dataclasses import replace
from importlib.metadata import entry_points

from beamhelm.core.config.file import AnyLoop
from beamhelm.core.protocols import Parts
from beamhelm.loops.latent.config import LatentLoop
from beamhelm.loops.orbit.config import OrbitLoop


def assemble(config: AnyLoop) -> Parts:
    """Reads the loop's files. Each kind's code is imported only by a loop of that kind."""
    if isinstance(config, OrbitLoop):
        parts = _orbit(config)
    elif isinstance(config, LatentLoop):
        from beamhelm.loops.latent import assembly as latent

        parts = latent.assemble(config)
    else:
        from beamhelm.loops.seek import assembly as seek

        parts = seek.assemble(config)
    return replace(parts, wiring=replace(parts.wiring, permits=config.permits, holds=config.holds))


def _orbit(config: OrbitLoop) -> Parts:
    from beamhelm.loops.orbit import assembly as orbit

    for plugin in entry_points(group="beamhelm.policies", name=config.controller):
        parts = orbit.assemble(config.model_copy(update={"controller": "svd"}))
        return replace(parts, policy=plugin.load()(config, parts))
    return orbit.assemble(config)
