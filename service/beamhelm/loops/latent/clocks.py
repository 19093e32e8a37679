"""How late a reading is, although its IOC's clock may be far off, or may be set back."""

from beamhelm.core.protocols import State

# An IOC's clock may run this much slower than ours without its readings counting as late.
_DRIFT = 1e-3


class Clocks:
    """A reading's *lag* is our time less its timestamp. The least lag is the clock's offset."""

    def __init__(self, latest_s: float) -> None:
        self._latest_s = latest_s
        self._least_lags_s: dict[str, float] = {}
        self._previous: dict[str, list[float]] = {}
        """Each diagnostic's last timestamp and lag."""
        self._jumps: dict[str, list[float]] = {}
        """When a diagnostic's timestamps jumped to a late value, and the lag just after."""

    def lateness_s(self, name: str, clock: str, stamp_s: float, time_s: float) -> float:
        """How much longer this reading took to arrive than the promptest from the same clock."""
        lag_s = time_s * (1 - _DRIFT) - stamp_s
        least_s = min(self._least_lags_s.get(clock, lag_s), lag_s)
        if lag_s - least_s <= self._latest_s:
            self._jumps.pop(name, None)
        elif self._was_set_back(name, stamp_s, lag_s, time_s):
            least_s = lag_s
        self._least_lags_s[clock], self._previous[name] = least_s, [stamp_s, lag_s]
        return lag_s - least_s

    def _was_set_back(self, name: str, stamp_s: float, lag_s: float, time_s: float) -> bool:
        """A queue gives its readings in order, and its delay grows or drains. A clock that is set
        back makes the timestamps jump, and they then keep pace with our clock."""
        last_s, last_lag_s = self._previous.get(name, (stamp_s, lag_s))
        # It may have been set back during a silence, and then the timestamps still advance.
        skipped = min(stamp_s - last_s, lag_s - last_lag_s) > self._latest_s
        if stamp_s < last_s or skipped:
            self._jumps[name] = [time_s, lag_s]
        if name not in self._jumps or time_s - self._jumps[name][0] < self._latest_s:
            return False
        if abs(lag_s - self._jumps[name][1]) < self._latest_s / 4:
            del self._jumps[name]
            return True
        # The first reading after the jump may itself have been slow.
        self._jumps[name] = [time_s, lag_s]
        return False

    def save(self) -> State:
        kept = {"previous": dict(self._previous), "jumps": dict(self._jumps)}
        return {"least_lags_s": dict(self._least_lags_s), **kept}

    def load(self, state: State) -> None:
        self._least_lags_s = dict(state["least_lags_s"])
        self._previous, self._jumps = dict(state.get("previous", {})), dict(state.get("jumps", {}))
