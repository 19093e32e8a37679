"""Conditions, and the thresholds of the guard."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from beamhelm.core.config.model import PvName, Strict


class Condition(Strict):
    """What a PV must read for the loop to write. Outside it, a permit trips and a hold pauses."""

    pv: PvName
    min: float | None = None
    """The lowest value at which the loop may write."""
    max: float | None = None
    """The highest value at which the loop may write."""
    equals: float | str | tuple[float | str, ...] | None = None
    """The values, enum states or texts at which the loop may write."""
    max_age_s: PositiveFloat | None = None
    """Fail if the timestamp stands still this long. Unset, the guard's applies to a permit that
    has updated steadily since it connected; any other PV may stay unchanged for ever."""
    hands_over: bool = False
    """For a hold: while it pauses the loop, others may move the actuators."""

    @model_validator(mode="after")
    def _has_a_rule(self) -> Self:
        if self.min is None and self.max is None and not self.allowed:
            raise ValueError("give min, max or equals")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max")
        return self

    @property
    def allowed(self) -> tuple[float | str, ...]:
        if self.equals is None:
            return ()
        return self.equals if isinstance(self.equals, tuple) else (self.equals,)

    @property
    def rule(self) -> str:
        bounds = [(">=", self.min), ("<=", self.max)]
        parts = [f"{sign} {bound:g}" for sign, bound in bounds if bound is not None]
        if self.allowed:
            states = (one if isinstance(one, str) else f"{one:g}" for one in self.allowed)
            parts.append("= " + " or ".join(states))
        return " and ".join(parts)


class GuardConfig(Strict):
    """The guard's thresholds."""

    read_timeout_s: PositiveFloat | None = None
    """How long an IOC has to answer a read. Unset, one period, from 0.1 to 0.5 s."""
    max_silence_s: PositiveFloat = 3.0
    """A late reply pauses the loop. It trips if replies stay away for this long."""
    max_pauses: NonNegativeInt = 9
    """It also trips on more such pauses than this within a minute."""
    max_alarm_s: NonNegativeFloat = 10.0
    """A seek loop pauses while its cost is invalid, and a feedback loop while the latent loop that
    gives its readings is in alarm. Either trips after this."""
    max_age_s: PositiveFloat = 3.0
    """A sensor whose timestamp stands still this long is masked."""
    mask_severity: Literal["major", "invalid"] = "major"
    """A sensor is masked from this alarm severity up."""
    max_masked_fraction: Annotated[float, Field(ge=0, le=1)] = 0.2
    """Writes stop when more than this share of a plane's enabled sensors is masked."""
    resume_delay_s: NonNegativeFloat = 1.0
    """How long every hold must have been clear before writes resume."""
    settle_s: NonNegativeFloat = 0.0
    """An extra wait after the readbacks arrive, for eddy currents and BPM filters."""
    settle_timeout_s: PositiveFloat = 5.0
    """Puts must complete and readbacks follow within this time."""
    readback_tolerance: PositiveFloat = 0.1
    """How far a settled readback may be from its setpoint, as a fraction of `max_step`."""
    window_s: PositiveFloat = 10.0
    """The length of the sliding window of `window_travel`."""
    window_travel: PositiveFloat | None = None
    """The furthest an actuator moves within the window, as a fraction of its range. Unset, a
    quarter of the range and at least 5 `max_step`."""
    total_travel: PositiveFloat | None = None
    """The furthest it moves from where it was armed or renewed, as a fraction of its range.
    Unset, half the range and at least 10 `max_step`."""
    large_move: PositiveFloat = 0.1
    """A move beyond this fraction of an actuator's range needs confirming."""
    soft_start: bool = True
    """Grow the steps from tiny after arming, until the sensors respond as predicted."""
