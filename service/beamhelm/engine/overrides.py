"""What operators have changed while running: masks, weights, settings and the target.

Everything is kept by device name, so it outlives a restart with a reordered table. The keys are
`enabled NAME`, `weight NAME`, `golden orbit`, `offsets`, `bump NAME`, and each setting's own.
"""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.errors import RefusedError
from beamhelm.core.protocols import State
from beamhelm.core.setting import Setting
from beamhelm.core.status import Change, Event, Exclusion
from beamhelm.core.wiring import Actuator, Sensor, Wiring

GOLDEN, OFFSETS, BUMP = "golden orbit", "offsets", "bump "


class Overrides:
    """Operators' changes, and the masks, weights, settings and target that result from them."""

    def __init__(self, wiring: Wiring, specs: Mapping[str, Setting] | None = None) -> None:
        self._wiring, self.specs = wiring, specs or {}
        self.sensor_index = {sensor.name: i for i, sensor in enumerate(wiring.sensors)}
        devices: list[Sensor | Actuator] = [*wiring.sensors, *wiring.actuators]
        self._devices = {device.name: device for device in devices}
        self._device_index = {name: i for i, name in enumerate(self._devices)}
        self._enabled = np.array([one.enabled for one in self._devices.values()], bool)
        self._planes = np.array([one.plane for one in self._devices.values()], str)
        self._weights = np.array([sensor.weight for sensor in wiring.sensors], float)
        self._golden = {s.name: s.golden for s in wiring.sensors if s.golden is not None}
        self.settings: Mapping[str, float | str] = {}
        self.load({})

    def save(self) -> State:
        """By key: the `value`, its `event`, and what was `configured` when it was set."""
        return dict(self._changes)

    def load(self, state: State) -> None:
        """Its work grows with the changes and not with the devices, since it delays a tick."""
        self._changes = dict(state)
        settings = {key: self._value(key, spec.configured) for key, spec in self.specs.items()}
        if settings != self.settings:
            self.settings = settings
        values = {key: change["value"] for key, change in state.items()}
        self.excluded = self._exclusions(_after("enabled ", values))
        self.sensors_on = ~self.sensors_named(self.excluded)
        actuators = self._wiring.actuators
        self.actuators_on = np.array([a.name not in self.excluded for a in actuators], bool)
        self.weights = _patched(self._weights, self.sensor_index, _after("weight ", values))
        golden, zeros = self._golden | values.get(GOLDEN, {}), np.zeros(len(self._weights))
        self.has_golden = bool(golden)
        self.golden = _patched(zeros, self.sensor_index, golden | _after("target.", settings))
        self.target = self.golden.copy()
        """What the sensors should read: the golden values, plus their offsets and any bumps."""
        for key, value in values.items():
            if key == OFFSETS or key.startswith(BUMP):
                self.target += _patched(zeros, self.sensor_index, value)

    def _value(self, key: str, configured: object) -> Any:
        return self._changes[key]["value"] if key in self._changes else configured

    def _exclusions(self, masks: Mapping[str, bool]) -> dict[str, Exclusion]:
        enabled, names = _patched(self._enabled, self._device_index, masks), list(self._devices)
        out = ~enabled
        for plane, switch in _after("plane.", self.settings).items():
            if switch == "off":
                out |= self._planes == plane
        return {names[i]: "plane" if enabled[i] else "operator" for i in np.flatnonzero(out)}

    def sensors_named(self, names: Iterable[str]) -> Mask:
        named = np.zeros(len(self.sensor_index), dtype=bool)
        for name in self.sensor_index.keys() & names:
            named[self.sensor_index[name]] = True
        return named

    def by_sensor(self, values: Floats) -> dict[str, float]:
        """The finite values, by sensor name."""
        pairs = zip(self.sensor_index, values.tolist(), strict=True)
        return {name: value for name, value in pairs if np.isfinite(value)}

    def configured(self, key: str) -> Any:
        """The configuration's value; None for a device or a setting that it does not have."""
        what, _, name = key.partition(" ")
        if what in ("enabled", "weight"):
            return getattr(self._devices.get(name), what, None)
        if key == GOLDEN:
            return dict(self._golden)
        if key == OFFSETS or key.startswith(BUMP):
            return {}
        return self.specs[key].configured if key in self.specs else None

    def in_force(self, key: str) -> Any:
        """An operator's value, or else the configuration's."""
        return self._value(key, self.configured(key))

    def trial(self, values: Mapping[str, object], event: Event) -> "Overrides":
        """A copy with these values set. None, or the configuration's value, drops the change."""
        state, author = self.save(), event.model_dump()
        for key, value in values.items():
            if value is None or value == (configured := self.configured(key)):
                state.pop(key, None)
            else:
                state[key] = {"value": value, "event": author, "configured": configured}
        trial = copy.copy(self)
        trial.load(state)
        if not np.isfinite(trial.target).all():
            raise RefusedError("the target would not be a finite number")
        return trial

    def outdated(self, state: State) -> list[str]:
        """The keys whose configured value has been edited since they were set. The edit wins."""
        return [
            key
            for key, change in state.items()
            if change.get("configured") is not None
            and self.configured(key) not in (None, change["configured"])
        ]

    def differences(self) -> list[Change]:
        """How the loop differs from its configuration, for the next shift."""
        listed, terms = [], self._wiring.terms
        for key, change in self._changes.items():
            value, event = change["value"], Event(**change["event"])
            configured = self.configured(key)
            if isinstance(value, dict):
                peak = max(map(abs, value.values()), default=0.0) / terms.rms_scale
                size = f"{peak:.0f} {terms.rms_unit}" if terms.rms_unit else f"{peak:g}"
                shown = f"up to {size}", "the table's" if key == GOLDEN else "none"
            elif configured is None:
                shown = str(value).lower(), "no longer in the configuration"
            else:
                shown = str(value).lower(), str(configured).lower()
            listed.append(
                Change(
                    what=key,
                    value=shown[0],
                    configured=shown[1],
                    wall_s=event.wall_s,
                    origin=event.origin,
                    why=event.message,
                    by=event.by,
                )
            )
        return listed


def _after(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """The values whose keys begin with `prefix`, by the rest of the key."""
    return {key[len(prefix) :]: value for key, value in values.items() if key.startswith(prefix)}


def _patched(
    array: NDArray[Any], index: Mapping[str, int], values: Mapping[str, Any]
) -> NDArray[Any]:
    """A copy with these values, by name. A name that has left the table is ignored."""
    known, array = [name for name in values if name in index], array.copy()
    array[[index[name] for name in known]] = [values[name] for name in known]
    return array
