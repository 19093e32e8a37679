"""The keys that every kind of loop has."""

from typing import Annotated, Self

from pydantic import Field, field_validator

from beamhelm.core.config.guard import Condition, GuardConfig
from beamhelm.core.config.model import Strict


class LoopConfig(Strict):
    kind: str
    """The name of an installed kind of loop."""
    period_s: Annotated[float, Field(ge=0.001, le=3600)] = 0.1
    """The time from one tick to the next."""
    permits: tuple[Condition, ...] = ()
    """Conditions whose failure trips the loop. A loop that moves hardware needs one."""
    holds: tuple[Condition, ...] = ()
    """Conditions whose failure only pauses it."""
    procedure_timeout_s: Annotated[float, Field(gt=0, le=3600)] = 30.0
    """A step, ramp or measurement that is kept waiting this long, and for at least 30 periods, is
    dropped, so that nothing moves by surprise later."""
    pause_alarm_s: Annotated[float, Field(gt=0)] = 60.0
    """A closed loop that is kept from writing for longer than this raises an alarm."""
    guard: GuardConfig = Field(default_factory=GuardConfig)

    @field_validator("permits")
    @classmethod
    def _permits_keep_the_actuators(cls, permits: tuple[Condition, ...]) -> tuple[Condition, ...]:
        if any(permit.hands_over for permit in permits):
            raise ValueError("only a hold can have hands_over")
        return permits

    @property
    def read_timeout_s(self) -> float:
        return self.guard.read_timeout_s or min(max(self.period_s, 0.1), 0.5)

    @property
    def upstream(self) -> str | None:
        """The name of the loop that gives this one its readings, if one does."""
        return None

    def fed_by(self, upstream: "LoopConfig") -> Self:
        """With what it needs of that loop's keys, so that a recording of it stands alone."""
        return self
