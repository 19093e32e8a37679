"""The dense towers that give a model's numbers, with their derivatives."""

from collections.abc import Sequence

import numpy as np

from beamhelm.core.arrays import Arrays, Floats, Ints
from beamhelm.loops.latent.models.columns import Columns
from beamhelm.loops.latent.models.model import Readout
from beamhelm.loops.latent.models.tower import Tower


def decoder_tower(network: Arrays, name: str) -> Tower:
    """A decoder tower that takes the standardised latent."""
    return Tower.from_arrays(network, name).fed_by(network["axes"], network["centre"])


class NumberTowers:
    def __init__(self, columns: Columns, network: Arrays) -> None:
        transverse = np.tile(columns.transverse, columns.places)
        scale, offset = network["scale"], network["offset"]
        self._towers = [
            (decoder_tower(network, name).scaled(scale[mine], offset[mine]), mine)
            for name, mine in (("longitudinal", ~transverse), ("transverse", transverse))
        ]

    def readout(self, rows: Ints) -> Readout:
        parts = []
        for tower, mine in self._towers:
            slots = np.flatnonzero(mine[rows])
            if len(slots):
                parts.append((tower.only(np.cumsum(mine)[rows[slots]] - 1), slots))
        return _TowerReadout(parts)


class _TowerReadout:
    """Computes only the outputs that were asked for."""

    def __init__(self, parts: list[tuple[Tower, Ints]]) -> None:
        """Each part is a tower, and where its outputs go."""
        self._towers = [tower for tower, _ in parts]
        self._order = np.argsort(np.concatenate([slots for _, slots in parts]))

    def __call__(self, latent: Floats) -> Floats:
        return self._gather([tower(latent) for tower in self._towers])

    def linearise(self, latent: Floats) -> tuple[Floats, Floats]:
        values, slopes = zip(*[tower.linearise(latent) for tower in self._towers], strict=True)
        return self._gather(values), self._gather(slopes).T

    def _gather(self, outputs: Sequence[Floats]) -> Floats:
        if len(outputs) == 1:
            return outputs[0]
        return np.concatenate(outputs, axis=-1).take(self._order, axis=-1)
