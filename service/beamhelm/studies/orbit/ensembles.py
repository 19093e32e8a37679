"""The layout of an orbit data set, whether it was generated or imported.

Each row is one machine. `orbits` (m) and `kicks` (rad) hold its correction from the first reading
to the last. A generated set also has:

- `disturbed_orbits` and `disturbed_kicks`: random kicks added to the first state, and to the last;
- `sextupole_orbits`: the betatron orbit in the sextupoles in the first, last and disturbed states;
- `hard`: machines with larger errors, which the paper's networks do not see.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.errors import BeamhelmError
from beamhelm.loops.orbit.learned.model import KIND
from beamhelm.store.dataset import Dataset

STEPS = 11
SVD_CUT = 1e-3
"""Singular values below this fraction of the largest are left out."""
_TRAINING, _VALIDATION = 0.72, 0.18
_MIN_MACHINES = 3


def create_dataset(
    path: Path,
    settings: Mapping[str, Any],
    bpms: Sequence[str],
    correctors: Sequence[str],
    response: Floats,
    sextupole_response: Floats | None = None,
) -> Dataset:
    constants = {"response": response}
    if sextupole_response is not None and sextupole_response.size:
        constants["sextupole_response"] = sextupole_response
    devices = {"bpms": list(bpms), "correctors": list(correctors)}
    return Dataset.create(path, KIND, {**settings, **devices}, constants)


@dataclass(frozen=True)
class Ensembles:
    """Machines in memory, indexed [machine, state, device]."""

    orbits: Floats
    kicks: Floats
    """The correction's states, followed by any disturbed ones."""
    last: int
    """The state in which the correction ended."""
    sextupole_orbits: Floats | None
    """For each of `distinct`."""
    hard: Mask

    @classmethod
    def read(cls, dataset: Dataset) -> Self:
        rows = dataset.read()
        orbits, kicks = (
            np.concatenate([rows[key] for key in (name, f"disturbed_{name}") if key in rows], 1)
            for name in ("orbits", "kicks")
        )
        hard = rows.get("hard", np.zeros(len(orbits), bool))
        if (~hard).sum() < _MIN_MACHINES:
            raise BeamhelmError(f"{dataset.path}: training needs at least {_MIN_MACHINES} machines")
        sextupoles = rows["sextupole_orbits"] if "sextupole_response" in dataset.constants else None
        return cls(orbits, kicks, rows["orbits"].shape[1] - 1, sextupoles, hard)

    def __len__(self) -> int:
        return len(self.orbits)

    @property
    def distinct(self) -> list[int]:
        """The first, last and disturbed states. The others lie close to the line between two."""
        return [0, *range(self.last, self.orbits.shape[1])]

    @property
    def usual(self) -> Self:
        return self.only(~self.hard)

    def only(self, rows: Mask) -> Self:
        sextupoles = None if self.sextupole_orbits is None else self.sextupole_orbits[rows]
        return type(self)(
            self.orbits[rows], self.kicks[rows], self.last, sextupoles, self.hard[rows]
        )

    def split(self) -> tuple[Self, Self, Self]:
        """Training, validation and test machines, 72/18/10, and at least one of each."""
        usual = int((~self.hard).sum())
        test = min(round((_TRAINING + _VALIDATION) * usual), usual - 1)
        validation = min(round(_TRAINING * usual), test - 1)
        part = np.digitize(np.cumsum(~self.hard) - 1, [validation, test])
        return self.only(part == 0), self.only(part == 1), self.only(part == 2)
