"""Carries operators' changes, saved setpoints, the last trip and learning across a restart."""

import json
import time
from datetime import UTC, datetime
from pathlib import Path

from beamhelm.core.text import some
from beamhelm.engine.loop import Loop
from beamhelm.store.atomic import write_atomically
from beamhelm.store.saved_state import (
    LearnedState,
    SavedState,
    read_saved_state,
    write_saved_state,
)

RETRY_S = 2.0
LEARNED_EVERY_S = 60.0


class StateFile:
    def __init__(self, path: Path, loop: Loop) -> None:
        """Gives the loop what it had, but only for devices that are still on the same PVs."""
        self._path, self._loop, self.problem = path, loop, ""
        self._learned_path = path.with_name("learned.json")
        self._tried_s = self._learned_s = time.monotonic()
        wiring = loop.parts.wiring
        self._pvs = {device.name: device.pv for device in (*wiring.sensors, *wiring.actuators)}
        found = self._written = read_saved_state(path)
        # A rehearsal's setpoints and golden orbit must not follow the names to the real ring.
        moved = {name for name, pv in found.pvs.items() if self._pvs.get(name, pv) != pv}
        kept = found.without(moved).model_dump()
        reasons = [f"PVs have changed for {some(sorted(moved))}"] * (kept != found.model_dump())
        if edited := loop.overrides.outdated(kept["changes"]):
            reasons.append(f"the configuration was edited, and now applies to {some(edited, 20)}")
        loop.overrides.load({k: v for k, v in kept["changes"].items() if k not in edited})
        self._points = loop.restore_points.points = kept["restore_points"]
        loop.last_trip = found.last_trip
        if reasons:
            copy = path.with_stem(f"{path.stem}-{datetime.now(UTC):%Y%m%d-%H%M%S}")
            write_saved_state(copy, found)
            self.write()
            loop.note("warning", f"{'; '.join(reasons)}; the earlier values are in {copy}")
        self._read_learned()

    def maintain(self) -> None:
        """Saves what has changed by itself, and tries again after a failure."""
        now_s = time.monotonic()
        retry = self.problem and now_s > self._tried_s + RETRY_S
        if retry or self._points is not self._loop.restore_points.points:
            self.write()
        if now_s > self._learned_s + LEARNED_EVERY_S:
            self.write_learned()

    def write(self) -> None:
        loop, self._tried_s = self._loop, time.monotonic()
        self._points = loop.restore_points.points
        state = SavedState.model_validate(
            {
                # A device that has left the table keeps its PV, in case it comes back on another.
                "pvs": self._written.pvs | self._pvs,
                "changes": loop.overrides.save(),
                "restore_points": self._points,
                "last_trip": loop.last_trip,
            }
        )
        try:
            if state != self._written:
                write_saved_state(self._path, state)
            self._written, self.problem = state, ""
        except OSError as error:
            self.problem = f"changes will not survive a restart: {self._path}: {error.strerror}"

    def _read_learned(self) -> None:
        parts = self._loop.parts
        if not (parts.learned and self._learned_path.exists()):
            return
        try:
            kept = LearnedState.model_validate(json.loads(self._learned_path.read_bytes()))
            if (kept.model_hash, kept.pvs) != (parts.model_hash, self._pvs):
                raise ValueError("the model or the devices have changed")
            parts.learned.load(kept.state)
        except (ValueError, KeyError) as error:
            copy = self._learned_path.with_stem(f"learned-{datetime.now(UTC):%Y%m%d-%H%M%S}")
            self._learned_path.rename(copy)
            self._loop.note("warning", f"what was learned is set aside in {copy}: {error}")

    def write_learned(self) -> None:
        parts, self._learned_s = self._loop.parts, time.monotonic()
        if not parts.learned:
            return
        kept = LearnedState(model_hash=parts.model_hash, pvs=self._pvs, state=parts.learned.save())
        try:
            write_atomically(self._learned_path, json.dumps(dict(kept)).encode())
        except OSError as error:
            self._loop.note("warning", f"cannot write {self._learned_path}: {error.strerror}")
