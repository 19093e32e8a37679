"""Whether a loop is alive and ticking. HTTP, metrics and PVs must agree on this."""

from beamhelm.core.status import LoopStatus


def is_ticking(status: LoopStatus) -> bool:
    return status.alive and status.wall_s > 0
