"""The `preset` command: saves, lists, compares and loads whole machine states."""

import time
from collections.abc import Mapping
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from beamhelm.core.arrays import Floats, rms
from beamhelm.core.commands import Preset, Reply
from beamhelm.core.errors import BeamhelmError, RefusedError
from beamhelm.core.setting import LARGEST
from beamhelm.core.text import first_few, one_line, some
from beamhelm.core.wiring import Wiring
from beamhelm.daemon.jobs import Steps, in_process, in_thread
from beamhelm.daemon.loader import Loader
from beamhelm.engine.changes import with_effect
from beamhelm.engine.loop import Loop
from beamhelm.engine.moves import confirm
from beamhelm.engine.overrides import GOLDEN
from beamhelm.store import presets
from beamhelm.store.response import read_response
from beamhelm.store.saved_state import device_pvs, moved_devices

MOST_LINES = 50


class Presets:
    def __init__(self, loop: Loop, folder: Path, loader: Loader) -> None:
        self._loop, self._folder, self._loader = loop, folder, loader
        self._wiring = loop.parts.wiring

    def carry_out(self, command: Preset, origin: str) -> Steps[Reply]:
        if command.do == "save":
            return self._save(command)
        if command.do == "load":
            return self._load(command, origin)
        return self._list() if command.do == "list" else self._diff(command)

    @property
    def _in_use(self) -> str:
        preset = self._loader.loaded.preset
        return preset.value if preset else ""

    def _present_values(self) -> dict[str, Any]:
        overrides, wiring = self._loop.overrides, self._wiring
        keys = [GOLDEN, *overrides.specs]
        keys += [f"enabled {device.name}" for device in (*wiring.sensors, *wiring.actuators)]
        keys += [f"weight {sensor.name}" for sensor in wiring.sensors]
        configured = {key: overrides.configured(key) for key in keys}
        return configured | {key: change["value"] for key, change in overrides.save().items()}

    @property
    def _matrix(self) -> Floats | None:
        """Only one that came from a file. A model's slopes are no part of a machine state."""
        from_file = getattr(self._loader.sources.config, "response", None)
        return self._loop.parts.response if from_file else None

    def _save(self, command: Preset) -> Steps[Reply]:
        confirm(command, f"the loop's present state will be saved as {command.name}")
        response = self._matrix
        info = presets.PresetInfo(
            wall_s=time.time(), by=command.by, why=command.why, has_matrix=response is not None
        )
        values = presets.PresetValues.model_construct(
            pvs=device_pvs(self._wiring), values=self._present_values()
        )
        contents = info, values, self._wiring, response
        name = yield from in_process(
            partial(presets.write_preset, self._folder, command.name, *contents)
        )
        return Reply(message=f"saved as {name}", data={"name": name})

    def _list(self) -> Steps[Reply]:
        rows = yield from in_thread(partial(_rows, self._folder, self._in_use))
        lines = [_line(row) for row in rows]
        title = "presets:" if rows else "no preset is saved"
        return Reply(message="\n  ".join([title, *lines]), data={"presets": rows})

    def _read(self, typed: str) -> tuple[str, presets.PresetValues, Path | None]:
        path = presets.find_preset(self._folder, typed)
        return path.name, *presets.read_preset(path)

    def _diff(self, command: Preset) -> Steps[Reply]:
        if not (typed := command.name or self._in_use):
            raise RefusedError("no preset is loaded, so name one to compare with")
        name, saved, matrix = yield from in_thread(partial(self._read, typed))
        other, ours = "the loop", self._present_values()
        our_matrix: Floats | Path | None = self._matrix
        if command.against:
            other, second, our_matrix = yield from in_thread(partial(self._read, command.against))
            ours = second.values
        sides = name, other
        lines = yield from in_process(partial(_compare_matrices, self._wiring, matrix, our_matrix))
        lines += _compare_values(self._wiring, saved.values, ours, sides)
        title = f"{name} and {other} {'differ:' if lines else 'are the same'}"
        message = "\n  ".join([title, *first_few(lines, MOST_LINES)])
        return Reply(message=message, data={"differences": lines})

    def _load(self, command: Preset, origin: str) -> Steps[Reply]:
        loop, loader = self._loop, self._loader
        name, saved, matrix = yield from in_thread(partial(self._read, command.name))
        # A preset from a rehearsal on the simulator must not reach the real machine unnoticed.
        moved = moved_devices(saved.pvs, self._wiring)
        changed, unknown = self._changes_for(saved)
        # A mask differs from the configuration by being on only for a row that is disabled there.
        revived = [name for name in loop.overrides.excluded if changed.get(f"enabled {name}")]
        doubts = (
            (moved, "it was saved with other PVs for"),
            (revived, "it uses what the table disables:"),
        )
        doubt = "; ".join(f"{text} {some(names)}" for names, text in doubts if names)

        def values() -> dict[str, object]:
            return dict.fromkeys(loop.overrides.save()) | changed

        config = loader.sources.config
        if hasattr(config, "response"):
            config = config.model_copy(update={"response": matrix or dict(loop.config)["response"]})
        # The note marks each value as this preset's, for `revert preset`.
        why = ": ".join(filter(None, [f"preset {name}", command.why]))
        asking = command.ask or bool(doubt and not command.confirm)
        move = command.model_copy(update={"why": why, "ask": asking})
        try:
            effect = yield from loader.swap(config, values, move, origin)
        except RefusedError as error:
            raise type(error)(with_effect(str(error), doubt)) from None
        mark = loader.change(move, origin).model_copy(update={"what": "preset", "value": name})
        loader.loaded = loader.loaded.model_copy(update={"preset": mark})
        message = with_effect(f"using {name} ({loop.parts.model_hash})", effect)
        if unknown:
            message += f"; left out, since the loop no longer has them: {some(unknown)}"
        return Reply(message=message)

    def _changes_for(self, saved: presets.PresetValues) -> tuple[dict[str, object], list[str]]:
        """The values that differ from the configuration, and the keys that it does not have."""
        overrides = self._loop.overrides
        changed: dict[str, object] = {}
        unknown = []
        for key, value in saved.values.items():
            configured = overrides.configured(key)
            if configured is None:
                unknown.append(key)
            elif value == configured:
                continue
            elif key in overrides.specs and isinstance(value, float | str):
                changed[key] = overrides.specs[key].checked(key, value)
            elif isinstance(value, dict) and isinstance(configured, dict):
                # A sensor that had no golden value then must not take the table's now.
                changed[key] = dict.fromkeys(configured.keys() & saved.pvs.keys(), 0.0) | value
                unknown += [
                    f"{key} at {name}" for name in value if name not in overrides.sensor_index
                ]
            elif type(value) is type(configured) and _is_mask_or_weight(value):
                changed[key] = value
            else:
                raise RefusedError(f"the preset is damaged: {key!r:.80} cannot be {value!r:.40}")
        return changed, unknown


def _is_mask_or_weight(value: object) -> bool:
    return isinstance(value, bool | float) and 0 <= value <= LARGEST


def _rows(folder: Path, in_use: str) -> list[dict[str, Any]]:
    rows = []
    for path in presets.preset_folders(folder):
        row: dict[str, Any] = {"name": path.name, "in_use": path.name == in_use}
        try:
            row |= presets.read_info(path).model_dump(include={"wall_s", "by", "why"})
        except BeamhelmError as error:
            row |= {"wall_s": path.stat().st_mtime, "by": "", "why": str(error)}
        rows.append(row)
    return rows


def _line(row: Mapping[str, Any]) -> str:
    date = f"{datetime.fromtimestamp(row['wall_s']):%Y-%m-%d %H:%M}"
    words = row["name"], date, row["by"], row["why"], "(loaded)" if row["in_use"] else ""
    return one_line("  ".join(filter(None, words)))


def _compare_matrices(wiring: Wiring, *matrices: Floats | Path | None) -> list[str]:
    one, other = (read_response(m, wiring) if isinstance(m, Path) else m for m in matrices)
    if one is None or other is None:
        return [] if one is other else ["matrix: only one of them has one"]
    if np.array_equal(one, other):
        return []
    return [f"matrix: differs by {100 * rms((one - other).ravel()) / rms(one.ravel()):.3g}% rms"]


def _compare_values(
    wiring: Wiring, first: Mapping[str, Any], second: Mapping[str, Any], sides: tuple[str, str]
) -> list[str]:
    sensors, lines = {sensor.name: sensor for sensor in wiring.sensors}, []
    for key in {**first, **second}:
        one, other = first.get(key), second.get(key)
        if one == other:
            continue
        if not (isinstance(one, dict) or isinstance(other, dict)):
            shown = (f"{str(v).lower()} in {s}" for v, s in zip((one, other), sides, strict=True))
            lines.append(f"{key}: {', '.join(shown)}")
            continue
        gaps = {
            name: abs((one or {}).get(name, 0) - (other or {}).get(name, 0)) for name in sensors
        }
        if any(gaps.values()):
            name = max(gaps, key=gaps.__getitem__)
            lines.append(f"{key}: differs by up to {sensors[name].show(gaps[name])}, at {name}")
    return lines
