"""Builds an orbit data set from ELEGANT's output, or from a recording of an orbit loop."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from beamhelm.core.arrays import Floats, Ints
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.wiring import Signal, Wiring
from beamhelm.loops.orbit.config import OrbitLoop
from beamhelm.loops.orbit.learned.model import KIND
from beamhelm.loops.orbit.rf import rf_mask
from beamhelm.loops.sources import recorded_config
from beamhelm.physics.ring.lattice import load_ring
from beamhelm.store.atomic import is_vacant, staged_folder
from beamhelm.store.dataset import Dataset, pack
from beamhelm.store.devices import read_devices
from beamhelm.store.flight.recording import Recording
from beamhelm.store.response import read_response
from beamhelm.studies.orbit.elegant import elegant_corrections, orbit_files
from beamhelm.studies.orbit.ensembles import create_dataset
from beamhelm.studies.orbit.recorded import recorded_corrections
from beamhelm.studies.site import ring_wiring

_PER_SHARD = 500


def import_corrections(source: Path, folder: Path, loop: OrbitLoop | None) -> Dataset:
    """`loop` gives the devices and the matrix. Without it, a recording's own or Elettra's."""
    if not is_vacant(folder):
        raise BeamhelmError(f"{folder} is not empty; name a new folder")
    corrections: Iterator[tuple[Floats, Floats]]
    if files := orbit_files(source):
        wiring, response = (
            _devices(loop) if loop else (ring_wiring(load_ring()), load_ring().response)
        )
        corrections = (one for file in files for one in elegant_corrections(file, wiring))
    else:
        wiring, response = _devices(loop) if loop else _recorded_devices(source)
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


def _devices(loop: OrbitLoop) -> tuple[Wiring, Floats]:
    wiring = read_devices(loop.devices)
    return wiring, read_response(loop.required_response(), wiring)


def _recorded_devices(source: Path) -> tuple[Wiring, Floats]:
    stretch = next(Recording(source).stretches(), None)
    with TemporaryDirectory() as folder:
        loop = stretch and recorded_config(stretch, Path(folder))
        if not isinstance(loop, OrbitLoop):
            raise BeamhelmError(f"{source} records no tick of an orbit loop")
        return _devices(loop)


def _by_plane(devices: dict[int, Signal], noun: str) -> Ints:
    across, up = ([at for at, one in devices.items() if one.plane == plane] for plane in "xy")
    if len(across) != len(up):
        raise BeamhelmError(
            f"the networks need as many {noun} in x as in y, "
            f"and the device table has {len(across)} and {len(up)}"
        )
    return np.array(across + up)
