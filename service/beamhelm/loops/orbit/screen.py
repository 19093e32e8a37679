"""Screens a ring's BPMs, plane by plane, and says which are rejected and why."""

import copy
from collections.abc import Sequence

import numpy as np

from beamhelm.core.arrays import Floats, Ints, Mask
from beamhelm.core.checkpointed import Checkpointed, State
from beamhelm.core.snapshot import Readings
from beamhelm.core.text import some
from beamhelm.core.wiring import Wiring
from beamhelm.loops.orbit.orbit_fit import MAX_LEVERAGE
from beamhelm.loops.orbit.outliers import MAX_REJECTED, Outliers, PlaneReading
from beamhelm.loops.orbit.rf import rf_mask

NOTICED_M = 8e-6
"""The BPMs are examined once any has moved this far unexpectedly, which spares most ticks."""


class BpmScreen(Checkpointed):
    checkpointed = ("expected", "moved", "usable")

    def __init__(self, response: Floats, wiring: Wiring, planes: Sequence[Ints]) -> None:
        self._names, self._planes = [bpm.name for bpm in wiring.sensors], planes
        acts_in = np.where(rf_mask(wiring), "", [one.plane for one in wiring.actuators])
        self._columns = [acts_in == wiring.sensors[rows[0]].plane for rows in planes]
        self._outliers = [
            Outliers(response[np.ix_(*plane)]) for plane in zip(planes, self._columns, strict=True)
        ]
        self.expected = np.full(len(response), np.nan)
        """The last orbit; where a BPM could not be used, what it should have read."""
        self.moved = np.zeros(len(response))
        """The sum of the innovations since the BPMs were last examined."""
        self.usable = np.zeros(len(response), bool)
        self._summarise()

    def see(
        self,
        readings: Readings,
        orbit: Floats,
        effect: Floats,
        innovation: Floats,
        usable: Mask,
        compared: Mask,
    ) -> None:
        """Takes a reading. `effect` and `innovation` are those of the last step."""
        expected = self.expected + effect
        self.moved += innovation
        due = usable.tobytes() != self.usable.tobytes()
        if due:
            self.moved += np.nan_to_num(orbit - expected) * (usable & ~compared)
        self.expected, self.usable = np.where(usable, orbit, expected), usable
        if not (due or self.reasons or np.count_nonzero(np.abs(self.moved) > NOTICED_M)):
            return
        # An operator who masks a BPM has taken charge of it; unmasked, it is judged afresh.
        masked = ~usable & np.isfinite(readings.sensors)
        for rows in self._planes:
            # Switching a whole plane off says nothing of its BPMs.
            masked[rows] &= usable[rows].any()
        self.expected[masked] = np.nan
        orbit = np.where(usable, orbit, 0.0)
        arrays = orbit, readings.target, effect, innovation, self.moved, usable, compared
        for rows, columns, outliers in zip(
            self._planes, self._columns, self._outliers, strict=True
        ):
            outliers.forget(masked[rows])
            seen = PlaneReading._make([*(a[rows] for a in arrays), readings.setpoints[columns]])
            self.expected[rows] += outliers.examine(seen)
        self.moved = np.zeros(len(usable))
        self._summarise()

    def twin(self) -> "BpmScreen":
        """A copy that can take a reading without changing this one."""
        twin = copy.copy(self)
        twin.moved = self.moved.copy()
        twin._outliers = [copy.deepcopy(one, {id(one.fit): one.fit}) for one in self._outliers]
        return twin

    def save(self) -> State:
        return super().save() | {"planes": [one.save() for one in self._outliers]}

    def load(self, state: State) -> None:
        super().load(state)
        for outliers, kept in zip(self._outliers, state["planes"], strict=True):
            outliers.load(kept)
        self._summarise()

    def _summarise(self) -> None:
        self.offsets = np.zeros(len(self._names))
        """How wrong each rejected BPM is thought to be; zero for the others."""
        self.reasons: dict[str, str] = {}
        """Why each rejected BPM is rejected, by its name."""
        self.too_many = False
        blind, suspected = [], []
        for rows, outliers in zip(self._planes, self._outliers, strict=True):
            self.offsets[rows] = outliers.offsets
            self.too_many |= bool(np.count_nonzero(outliers.offsets) > MAX_REJECTED * len(rows))
            for at in np.flatnonzero(outliers.offsets):
                name, offset_mm = self._names[rows[at]], 1e3 * outliers.offsets[at]
                self.reasons[name] = f"reads {offset_mm:+.2f} mm off, which no real orbit explains"
                blind += [name] * bool(outliers.fit.leverage[at] > MAX_LEVERAGE)
            suspected += [self._names[row] for row in rows[outliers.suspected != 0]]
        self.accepted: Mask = self.offsets == 0
        doubts = (
            (blind, "the other BPMs cannot show the orbit where one is rejected"),
            (
                suspected,
                "the loop is following a drift that few BPMs show, "
                "and the others cannot tell whether it is real",
            ),
        )
        self.warnings = tuple(f"{doubt}: {some(names, 5)}" for names, doubt in doubts if names)
