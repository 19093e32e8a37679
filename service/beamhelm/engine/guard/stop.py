"""Why a tick ends without a step."""

from dataclasses import dataclass

from beamhelm.core.status import Verdict


@dataclass(frozen=True, slots=True)
class Stop:
    """`tripped` latches if the loop is writing; in `shadow` it is only shown."""

    verdict: Verdict
    reason: str
