"""An orbit loop's controller, on orbits in memory."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from beamhelm.core.arrays import Floats
from beamhelm.core.config.file import load_config
from beamhelm.core.errors import BeamhelmError, user_errors
from beamhelm.core.snapshot import Readings
from beamhelm.engine.overrides import Overrides
from beamhelm.loops.assembly import assemble
from beamhelm.loops.orbit.config import OrbitLoop


@dataclass(frozen=True)
class Correction:
    """One step, at the configured gain. In service the guard would still scale it to `max_step`."""

    kicks_rad: Floats
    """Absolute, and inside the limits."""
    predicted_m: Floats | None
    actor: str
    why: str
    rejected: Mapping[str, str]
    """The BPMs that the controller left out, with the reason."""


class OrbitCorrector:
    """Loads a loop's devices, matrix and model. `controller` and `model` override the file's."""

    def __init__(
        self,
        config: Path | str,
        loop: str = "orbit",
        *,
        controller: str | None = None,
        model: Path | str | None = None,
    ) -> None:
        settings = load_config(Path(config)).loop(loop)
        if not isinstance(settings, OrbitLoop):
            raise BeamhelmError(f"{config}: {loop} is a {settings.kind} loop, not an orbit loop")
        changes = {
            "controller": controller or settings.controller,
            "model": Path(model) if model else settings.model,
            # There is only the one reading to average.
            "solver": settings.solver.model_copy(update={"average": 1}),
        }
        with user_errors():
            self._parts = parts = assemble(settings.model_copy(update=changes))
        self._fresh = parts.policy.save()
        self._overrides = Overrides(parts.wiring)
        self.bpms = [sensor.name for sensor in parts.wiring.sensors]
        self.correctors = [actuator.name for actuator in parts.wiring.actuators]
        self.response: Floats = np.array(parts.response)
        """BPMs by correctors, in m/rad."""

    def correct(self, orbit_m: ArrayLike, kicks_rad: ArrayLike | None = None) -> Correction:
        """The step from `kicks_rad` (unset, zeros). NaN masks a BPM. Calls are independent."""
        orbit = _vector("orbit_m", orbit_m, len(self.bpms))
        count = len(self.correctors)
        kicks = np.zeros(count) if kicks_rad is None else _vector("kicks_rad", kicks_rad, count)
        if not np.isfinite(kicks).all() or not np.isfinite(orbit).any():
            raise BeamhelmError("every kick, and at least one BPM, must be a finite number")
        self._parts.policy.load(self._fresh)
        step = self._parts.policy.propose(self._readings(orbit, kicks))
        after = kicks if step.setpoints is None else step.setpoints
        return Correction(after, step.predicted, step.actor, step.why, step.rejected)

    def _readings(self, orbit: Floats, kicks: Floats) -> Readings:
        overrides, known = self._overrides, np.isfinite(orbit)
        low, high, max_step = np.array(
            [(one.low, one.high, one.max_step) for one in self._parts.wiring.actuators]
        ).T
        return Readings(
            time_s=0.0,
            sensors=np.where(known, orbit, np.nan),
            stamps_s=np.zeros(len(orbit)),
            target=overrides.target,
            weights=overrides.weights * (known & overrides.sensors_on),
            setpoints=kicks,
            low=np.where(overrides.actuators_on, np.minimum(low, kicks), kicks),
            high=np.where(overrides.actuators_on, np.maximum(high, kicks), kicks),
            max_step=max_step,
            resumed=True,
        )


def _vector(name: str, values: ArrayLike, count: int) -> Floats:
    try:
        vector = np.array(values, dtype=float)
    except (ValueError, TypeError) as error:
        raise BeamhelmError(f"{name} must hold {count} numbers: {error}") from error
    if vector.shape != (count,):
        raise BeamhelmError(f"{name} must hold {count} numbers; its shape is {vector.shape}")
    return vector
