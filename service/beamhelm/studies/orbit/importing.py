"""Builds an orbit data set from ELEGANT's output, or from a recording of an orbit loop."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from beamhelm.control.orbit.inverse import rf_mask
from beamhelm.core.arrays import Floats, Ints
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.wiring import Signal, Wiring
from beamhelm.nn.orbit.model import KIND
from beamhelm.store.atomic import is_vacant, staged_folder
from beamhelm.store.dataset import Dataset, pack
from beamhelm.studies.orbit.elegant import elegant_corrections, orbit_files
from beamhelm.studies.orbit.ensembles import create_dataset
from beamhelm.studies.orbit.recorded import recorded_corrections

_PER_SHARD = 500


def import_corrections(source: Path, folder: Path, wiring: Wiring, response: Floats) -> Dataset:
    """The wiring and matrix say which ring the source describes."""
    if not is_vacant(folder):
        raise BeamhelmError(f"{folder} is not empty; name a new folder")
    corrections: Iterator[tuple[Floats, Floats]]
    if files := orbit_files(source):
        corrections = (one for file in files for one in elegant_corrections(file, wiring))
    else:
        corrections = recorded_corrections(source, wiring)
    rf = rf_mask(wiring)
    rows = _by_plane(dict(enumerate(wiring.sensors)), "BPMs")
    columns = _by_plane(
        {i: one for i, one in enumerate(wiring.actuators) if not rf[i]}, "correctors"
    )
    bpms = [wiring.sensors[row].name for row in rows]
    correctors = [wiring.actuators[column].name for column in columns]
    with staged_folder(folder) as draft:
        settings, matrix = {"source": source.resolve().name}, response[np.ix_(rows, columns)]
        dataset = create_dataset(draft, settings, bpms, correctors, matrix)
        while shard := list(islice(corrections, _PER_SHARD)):
            orbits, kicks = (np.array(part) for part in zip(*shard, strict=True))
            orbits -= kicks[..., rf] @ response[:, rf].T
            parts = {"orbits": orbits[..., rows], "kicks": kicks[..., columns]}
            dataset.append(pack({name: part.astype(np.float32) for name, part in parts.items()}))
        if not len(dataset):
            raise BeamhelmError(f"{source} holds no complete correction of a disturbed orbit")
    return Dataset.open(folder, KIND)


def _by_plane(devices: dict[int, Signal], noun: str) -> Ints:
    across, up = ([at for at, one in devices.items() if one.plane == plane] for plane in "xy")
    if len(across) != len(up):
        raise BeamhelmError(
            f"the networks need as many {noun} in x as in y, "
            f"and the device table has {len(across)} and {len(up)}"
        )
    return np.array(across + up)
