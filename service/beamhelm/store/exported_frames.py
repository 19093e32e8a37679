"""The whole frames in an HDF5 export of a recording, with what the camera's PVs read."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from beamhelm.core.camera import Frame


@dataclass(frozen=True)
class ExportedCamera:
    file: Any
    name: str
    config: dict[str, Any]
    """The recorded loop's configuration; empty in an export of version 1."""
    columns: dict[str, int]
    """Where each of the camera's PVs stands among the sensors, by its key."""
    shots: list[tuple[int, Any, int]]
    """Each frame's row of the export, its data set, and its index there."""

    def pvs(self, shot: int) -> dict[str, float]:
        row = self.file["sensors"][self.shots[shot][0]] if self.columns else ()
        return {key: float(row[column]) for key, column in self.columns.items()}

    def wall_s(self, shot: int) -> float:
        return float(self.file["wall_s"][self.shots[shot][0]])

    def frame(self, shot: int) -> Frame:
        """Channel Access delivered it flat. It stays so unless its recorded size fits."""
        _, data, index = self.shots[shot]
        frame: Frame = data[index]
        keys = self.config.get("cameras", {}).get(self.name, {}) | self.pvs(shot)
        rows, columns = (keys.get(key) or math.nan for key in ("rows", "columns"))
        if frame.ndim == 1 and min(rows, columns) >= 1 and rows * columns <= frame.size:
            count = int(rows) * int(columns)
            return frame if frame[count:].any() else frame[:count].reshape(int(rows), -1)
        return frame


def is_export(file: Any) -> bool:
    return "format_version" in file.attrs and "tick" in file and "verdict" in file


def exported_cameras(file: Any) -> Iterator[ExportedCamera]:
    config = json.loads(file.attrs.get("config", "{}"))
    sensors = list(file["names/sensors"].asstr()) if "names/sensors" in file else []
    for name, sizes in file.get("arrays", {}).items():
        if name not in config.get("cameras", ()) and f"{name}:columns" not in sensors:
            continue
        own = {
            s.removeprefix(f"{name}:"): i for i, s in enumerate(sensors) if s.startswith(f"{name}:")
        }
        shots = [
            (row, data, index)
            for data, rows in ((stack["data"], stack["row"]) for stack in sizes.values())
            for index, row in enumerate(rows[()].tolist())
        ]
        yield ExportedCamera(file, name, config, own, sorted(shots, key=lambda shot: shot[0]))
