"""What operators have changed while running: masks, weights, the golden orbit and bumps.

Everything is kept by device name, so it outlives a restart with a reordered table.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from beamhelm.core.arrays import Mask
from beamhelm.core.errors import RefusedError
from beamhelm.core.protocols import State
from beamhelm.core.status import Change, Event
from beamhelm.core.wiring import Wiring


class Overrides:
    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring
        self.sensor_index = {sensor.name: i for i, sensor in enumerate(wiring.sensors)}
        self._devices = {device.name: device for device in (*wiring.sensors, *wiring.actuators)}
        self.load({})

    def save(self) -> State:
        """A value and its event, by `enabled NAME`, `weight NAME`, `bump NAME`, `golden orbit`."""
        return dict(self._changes)

    def load(self, state: State) -> None:
        self._changes = dict(state)
        sensors, actuators = self._wiring.sensors, self._wiring.actuators
        self.sensors_on = np.array(
            [self._value(f"enabled {s.name}", s.enabled) for s in sensors], bool
        )
        self.actuators_on = np.array(
            [self._value(f"enabled {a.name}", a.enabled) for a in actuators], bool
        )
        self.weights = np.array([self._value(f"weight {s.name}", s.weight) for s in sensors], float)
        golden = self._value("golden orbit", {})
        self.has_golden = bool(golden) or any(s.golden is not None for s in sensors)
        self.golden = np.array([golden.get(s.name, s.golden or 0.0) for s in sensors], float)
        self.target = self.golden.copy()
        for key, change in self._changes.items():
            if key.startswith("bump "):
                self.target += [change["value"].get(sensor.name, 0.0) for sensor in sensors]

    def _value(self, key: str, configured: object) -> Any:
        return self._changes[key]["value"] if key in self._changes else configured

    def sensors_named(self, names: Iterable[str]) -> Mask:
        named = np.zeros(len(self.sensor_index), dtype=bool)
        for name in self.sensor_index.keys() & names:
            named[self.sensor_index[name]] = True
        return named

    def require_sensors(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.sensor_index:
                raise RefusedError(f"this loop has no BPM named {name!r}")

    def changed(self, values: Mapping[str, object], event: Event) -> State:
        """The state with these values set; one that equals the configuration's is dropped."""
        state = self.save()
        for key, value in values.items():
            if value == self._configured(key):
                state.pop(key, None)
            else:
                state[key] = {"value": value, "event": event.model_dump()}
        return state

    def _configured(self, key: str) -> object:
        what, _, name = key.partition(" ")
        if what not in ("enabled", "weight"):
            return {}
        if not hasattr(self._devices.get(name), what):
            raise RefusedError(
                f"this loop has no {'BPM' if what == 'weight' else 'device'} named {name!r}"
            )
        return getattr(self._devices[name], what)

    def differences(self) -> list[Change]:
        """How the loop differs from its configuration, for the next shift."""
        listed = []
        for key, change in self._changes.items():
            value, event = change["value"], Event(**change["event"])
            if isinstance(value, dict):
                peak_um = 1e6 * max(map(abs, value.values()))
                shown = (
                    f"up to {peak_um:.0f} um",
                    "the table's" if key == "golden orbit" else "none",
                )
            elif key.partition(" ")[2] in self._devices:
                shown = str(value).lower(), str(self._configured(key)).lower()
            else:
                shown = str(value).lower(), "no longer in the device table"
            listed.append(
                Change(
                    what=key,
                    value=shown[0],
                    configured=shown[1],
                    wall_s=event.wall_s,
                    origin=event.origin,
                    why=event.message,
                )
            )
        return listed
