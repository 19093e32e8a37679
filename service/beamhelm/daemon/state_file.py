"""Carries operators' changes, saved setpoints, the last trip and learning across a restart."""

import json
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from beamhelm.core.errors import BeamhelmError
from beamhelm.core.protocols import KeptFiles
from beamhelm.core.text import some
from beamhelm.daemon.alarms import Alarms
from beamhelm.daemon.kept_rejections import read_rejections, write_rejections
from beamhelm.daemon.loader import Loader
from beamhelm.engine.loop import Loop
from beamhelm.store.atomic import write_atomically
from beamhelm.store.saved_state import (
    LearnedState,
    SavedState,
    device_pvs,
    moved_devices,
    write_saved_state,
)

RETRY_S = 1.0
LEARNED_EVERY_S = 60.0


class StateFile:
    def __init__(
        self, folder: Path, saved: SavedState, loop: Loop, loader: Loader, alarms: Alarms
    ) -> None:
        """Gives the loop what it had, but only for devices that are still on the same PVs."""
        self._path, self._learned_path = folder / "memo.json", folder / "learned.json"
        self._loop, self._loader, self._alarms = loop, loader, alarms
        self._written, self._closed = saved, saved.closed
        self._tried_s = self._learned_s = time.monotonic()
        self._pvs = device_pvs(loop.parts.wiring)
        self.problem = ""
        # Setpoints and a golden orbit from a rehearsal must not be applied to the real ring's PVs.
        moved = moved_devices(saved.pvs, loop.parts.wiring)
        kept, reasons = saved.without(set(moved)), []
        if kept != saved:
            reasons.append(f"PVs have changed for {some(moved)}")
        if saved.damaged:
            reasons.append(f"left out for holding impossible numbers: {some(saved.damaged)}")
        state = kept.model_dump()
        if edited := loop.overrides.outdated(state["changes"]):
            reasons.append(f"the configuration was edited, and now applies to {some(edited, 20)}")
        loop.overrides.load({k: v for k, v in state["changes"].items() if k not in edited})
        self._points = loop.restore_points.points = state["restore_points"]
        loop.last_trip = saved.last_trip
        if reasons:
            copy = _dated(self._path)
            write_atomically(copy, self._path.read_bytes())
            loop.note("warning", f"{'; '.join(reasons)}; the earlier values are in {copy}")
        self._read_learned()
        read_rejections(folder, loop.parts)
        self._kept: KeptFiles | None = None
        self.hand_over_files()

    def maintain(self) -> None:
        """Saves what has changed by itself, and tries again after a failure."""
        loop, now_s = self._loop, time.monotonic()
        retry = self.problem and now_s > self._tried_s + RETRY_S
        changed = self._points is not loop.restore_points.points
        if retry or changed or self._closed != (loop.mode == "closed"):
            self.write()
        if now_s > self._learned_s + LEARNED_EVERY_S:
            self.write_learned()

    def write(self) -> None:
        loop, self._tried_s = self._loop, time.monotonic()
        self._points, self._closed = loop.restore_points.points, loop.mode == "closed"
        state = SavedState.model_validate(
            {
                # A device that has left the table keeps its PV, in case it comes back on another.
                "pvs": self._written.pvs | self._pvs,
                "changes": loop.overrides.save(),
                "loaded": self._loader.loaded,
                "restore_points": self._points,
                "last_trip": loop.last_trip,
                "closed": self._closed,
                "crash": self._alarms.crash,
            }
        )
        try:
            if state != self._written:
                write_saved_state(self._path, state)
        except OSError as error:
            self.problem = f"changes will not survive a restart: {self._path}: {error.strerror}"
        else:
            self._written, self.problem = state, ""
            self._loader.remove_unused_copies()

    def hand_over_files(self) -> None:
        """Gives a policy that has just started, or was just loaded, the loop's kept files."""
        if (kept := self._loop.parts.kept) and kept is not self._kept:
            self._write_files()
            self._kept = kept
            try:
                kept.read(self._path.parent)
            except BeamhelmError as error:
                self._loop.note("warning", str(error))

    def _write_files(self) -> None:
        try:
            if self._kept:
                self._kept.write(self._path.parent)
        except OSError as error:
            self._loop.note("warning", f"cannot write {error.filename}: {error.strerror}")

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
            copy = self._learned_path.rename(_dated(self._learned_path))
            self._loop.note("warning", f"what was learned is set aside in {copy}: {error}")

    def write_learned(self) -> None:
        parts, self._learned_s = self._loop.parts, time.monotonic()
        self._write_files()
        # A full disk is reported already, and losing this file only means judging afresh.
        with suppress(OSError):
            write_rejections(self._path.parent, parts, self._loop.rejections)
        if not parts.learned:
            return
        kept = LearnedState(model_hash=parts.model_hash, pvs=self._pvs, state=parts.learned.save())
        try:
            write_atomically(self._learned_path, json.dumps(dict(kept)).encode())
        except OSError as error:
            self._loop.note("warning", f"cannot write {self._learned_path}: {error.strerror}")


def _dated(path: Path) -> Path:
    return path.with_stem(f"{path.stem}-{datetime.now(UTC):%Y%m%d-%H%M%S}")
