"""The named states of the response check."""

from enum import StrEnum

from beamhelm.core.checkpointed import State, decode, encode


class Phase(StrEnum):
    STEPPING = "stepping"
    WATCHING = "watching"
    """No step is taken, to see how much the readings move by themselves."""


class Start(StrEnum):
    SOFT = "soft"
    """The steps are still growing after arming, and a mere hint of a fault counts."""
    OVER = "over"


def from_version_1(state: State) -> State:
    """A checkpoint of version 1, which had flags in place of these states."""
    old = {key: decode(kept) for key, kept in state.items()}
    new = {
        "phase": Phase.WATCHING if old["watch"] else Phase.STEPPING,
        "start": Start.SOFT if old["unproven"] else Start.OVER,
        "stepped": old["predicted"] is not None,
        "on_purpose": True,
        "jitters": old["jitters_m"],
        "drift": old["drift_m"],
        "first_error": old["first_error_m"],
    }
    return state | {key: encode(value) for key, value in new.items()}
