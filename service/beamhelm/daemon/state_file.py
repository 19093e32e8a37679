"""Carries operators' changes, the saved setpoints and the last trip across a restart."""

from datetime import UTC, datetime
from pathlib import Path

from beamhelm.engine.guard.stop import some
from beamhelm.engine.loop import Loop
from beamhelm.store.saved_state import SavedState, read_saved_state, write_saved_state


class StateFile:
    def __init__(self, path: Path, loop: Loop) -> None:
        """Gives the loop what it had, but only for devices that are still on the same PVs."""
        self._path, self._loop, self.problem = path, loop, ""
        wiring = loop.parts.wiring
        self._pvs = {device.name: device.pv for device in (*wiring.sensors, *wiring.actuators)}
        memo = self._written = read_saved_state(path)
        # A rehearsal's setpoints and golden orbit must not follow the names to the real ring.
        moved = {name for name, pv in memo.pvs.items() if self._pvs.get(name, pv) != pv}
        kept = memo.without(moved).model_dump()
        loop.overrides.load(kept["changes"])
        loop.saved, loop.last_trip = kept["saved"], memo.last_trip
        if kept != memo.model_dump():
            copy = path.with_stem(f"{path.stem}-{datetime.now(UTC):%Y%m%d-%H%M%S}")
            write_saved_state(copy, memo)
            self.write()
            names = some(sorted(moved))
            loop.note("warning", f"PVs have changed for {names}; their settings are now in {copy}")

    def write(self) -> None:
        loop = self._loop
        fields = {
            "changes": loop.overrides.save(),
            "saved": loop.saved,
            "last_trip": loop.last_trip,
        }
        # A device that has left the table keeps its PV here, in case it comes back on another.
        memo = SavedState.model_validate(fields | {"pvs": self._written.pvs | self._pvs})
        try:
            if memo != self._written:
                write_saved_state(self._path, memo)
            self._written, self.problem = memo, ""
        except OSError as error:
            self.problem = f"changes will not survive a restart: {self._path}: {error.strerror}"
