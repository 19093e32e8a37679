"""The numbers in a loop's statuses, each under a key that stays the same across restarts."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.proposal import instrument_of
from beamhelm.core.status import EstimateStatus, Layout, LoopStatus

LONGEST_VECTOR = 48
"""Longer vectors are profiles and pictures, which have no trend."""
LIMITS = (" low", " high")
"""What the keys of an interval's ends add to their quantity's."""


class Series(NamedTuple):
    key: str
    unit: str = ""
    scale: float = 1.0
    """SI units in one `unit`."""


class Published:
    """Lists a loop's numbers. `series` only grows, so each keeps its index."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        parts = {"sensor": layout.sensors, "target": layout.sensors, "setpoint": layout.actuators}
        self.series = [
            Series(f"{part}:{device.name}", device.unit, device.scale)
            for part, devices in parts.items()
            for device in devices
        ]
        self._places: dict[str, int] = {}

    def numbers(self, status: LoopStatus) -> Floats:
        """In the order of `series`; NaN for what is missing or not valid."""
        places, values = [], []
        for key, value, unit in self._named(status):
            if key not in self._places:
                self._places[key] = len(self.series)
                self.series.append(Series(key, *unit))
            places.append(self._places[key])
            values.append(value)
        numbers = np.full(len(self.series), np.nan)
        devices = status.sensors + status.target + status.setpoints
        numbers[: len(devices)] = np.array(devices, float)
        numbers[places] = np.array(values, float)
        numbers[np.isinf(numbers)] = np.nan
        return numbers

    def _named(self, status: LoopStatus) -> Iterator[tuple[str, float | None, tuple[str, float]]]:
        for plane, rms_m in status.rms_m.items():
            yield f"rms:{plane}", rms_m, ("um", 1e-6)
        for condition in status.conditions:
            yield f"condition:{condition.pv}", condition.value, ("", 1.0)
        for key, value in status.settings.items():
            if not isinstance(value, str) and (spec := self._layout.settings.get(key)):
                yield f"setting:{key}", value, (spec.unit, 1.0)
        for stage, time_s in status.timings_s.items():
            yield f"timing:{stage}", time_s, ("ms", 1e-3)
        totals = {key: getattr(status, key) for key in ("writes", "trips", "missed_deadlines")}
        for key, count in (totals | status.counts).items():
            yield f"count:{key}", count, ("", 1.0)
        if status.estimate:
            yield from self._estimated(status.estimate)

    def _estimated(
        self, estimate: EstimateStatus
    ) -> Iterator[tuple[str, float | None, tuple[str, float]]]:
        for key, quantity in estimate.quantities.items():
            if instrument := estimate.instruments.get(instrument_of(key)):
                valid = not instrument.problem
            else:
                # The misfit is what an alarm is about, so it is worth seeing during one.
                valid = not estimate.stale and (not estimate.alarm or key.endswith("residual"))
            spec = self._layout.quantities.get(key)
            if not (valid and spec) or spec.length > LONGEST_VECTOR:
                continue
            parts = quantity.value, quantity.low, quantity.high
            for end, part in zip(("", *LIMITS), parts, strict=True):
                if isinstance(part, list):
                    yield from (
                        (f"{key}[{i}]{end}", x, (spec.unit, 1.0)) for i, x in enumerate(part)
                    )
                elif part is not None:
                    yield key + end, part, (spec.unit, 1.0)
