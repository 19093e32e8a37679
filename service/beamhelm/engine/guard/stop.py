"""Why a tick ends without a step."""

from collections.abc import Iterable
from dataclasses import dataclass

from beamhelm.core.status import Verdict


@dataclass(frozen=True, slots=True)
class Stop:
    """`tripped` latches if the loop is writing; in `shadow` it is only shown."""

    verdict: Verdict
    reason: str


def some(items: Iterable[str], most: int = 3) -> str:
    """The first few of a list that may name every device in the ring."""
    listed = list(items)
    more = f"; and {len(listed) - most} more" if len(listed) > most else ""
    return "; ".join(listed[:most]) + more
