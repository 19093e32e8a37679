"""The second pass: fits every pixel of every projection to the shape tower's last layer.

The head is linear, so least squares gives it exactly from sums that are gathered piece by piece.
Each projection then keeps only the components that earn their bytes.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.blas import sgemm

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import PAIRS, Shapes
from beamhelm.store.beams import BeamSet
from beamhelm.studies.latent.training.targets import PIECE, pieces

_BYTES_PER_PLACE = 2_000_000
_BEAMS_PER_PRODUCT = 4 * PIECE
_CHARGE_LEFT_OUT = 1e-3


def fit_image_head(beams: BeamSet, rows: range, hidden: Floats) -> dict[str, NDArray[Any]]:
    """The arrays of `loops.latent.models.shapes.ShapeHead`, from each beam's hidden vector."""
    centre = hidden.mean(axis=0)
    variances, axes = np.linalg.eigh(np.cov(hidden, rowvar=False))
    # Leave few enough features for a small data set to fix.
    whiten = (axes / np.sqrt(variances + 1e-6 * variances[-1]))[:, -max(len(rows) // 4, 1) :]
    features = np.hstack([np.ones((len(rows), 1)), (hidden - centre) @ whiten])
    to_features = np.vstack([whiten, -centre @ whiten])
    arrays: dict[str, NDArray[Any]] = {}
    for place in range(len(beams.beamline.places)):
        sums = _regress(beams, rows, place, (features / len(rows)).astype(np.float32))
        heads = [_Head(sums[:, pair]) for pair in range(len(PAIRS))]
        for pair, (head, rank) in enumerate(zip(heads, _ranks(heads), strict=True)):
            arrays |= {f"{place}.{pair}.{k}": v for k, v in head.arrays(rank, to_features).items()}
    return arrays


def _regress(beams: BeamSet, rows: range, place: int, features: Shapes) -> Shapes:
    """Each of a place's images times each feature, summed: [feature, pair, pixel]."""
    sums = np.zeros((features.shape[1], len(PAIRS) * beams.pixels**2), np.float32)
    images = np.empty((_BEAMS_PER_PRODUCT, sums.shape[1]), np.float32)
    description = f"Fitting images at {beams.beamline.place_names[place]}"
    for piece in pieces(rows, description, _BEAMS_PER_PRODUCT):
        # Small reads reuse their memory; large ones spend more time mapping it than filling it.
        for start in range(0, len(piece), PIECE):
            part = piece[start : start + PIECE]
            images[start : start + len(part)] = beams.shapes(part, [place]).reshape(len(part), -1)
        mine = features[piece.start - rows.start : piece.stop - rows.start]
        sgemm(1.0, images[: len(piece)].T, mine, 1.0, sums.T, overwrite_c=True)
    return sums.reshape(len(sums), len(PAIRS), -1)


def _ranks(heads: list["_Head"]) -> list[int]:
    """How many components each head keeps, taking the most useful until the bytes run out."""
    worth = np.concatenate([head.worth for head in heads])
    owner = np.repeat(np.arange(len(heads)), [len(head.worth) for head in heads])
    order = np.argsort(-worth, kind="stable")
    spent = np.cumsum(np.array([head.bytes for head in heads])[owner[order]])
    taken = order[(spent <= _BYTES_PER_PLACE) & (worth[order] > 0)]
    return [int(count) for count in np.bincount(owner[taken], minlength=len(heads))]


class _Head:
    """One projection's slopes, ranked by how much of its variation each explains."""

    def __init__(self, sums: Shapes) -> None:
        self._sums = sums
        mean = sums[0]
        ascending = np.sort(mean)
        self._support = mean >= ascending[np.searchsorted(np.cumsum(ascending), _CHARGE_LEFT_OUT)]
        self._root = np.sqrt(mean[self._support])
        slopes = self._slopes()
        variances, mixes = np.linalg.eigh((slopes @ slopes.T).astype(np.float64))
        variances, self._mixes = variances[::-1].clip(0), mixes[:, ::-1]
        self.bytes = len(self._root) + 4 * len(mixes)
        """The size of one component."""
        # The weakest component is shot noise alone, and so is any that is not well above it.
        signal = np.where(variances > 2 * variances[-1], variances, 0)
        self.worth = signal / np.sqrt(variances.sum() + 1e-12) / self.bytes

    def arrays(self, rank: int, to_features: Floats) -> dict[str, NDArray[Any]]:
        mixes = self._mixes[:, :rank]
        components = mixes.T.astype(np.float32) @ self._slopes()
        step = np.abs(components).max(axis=1, keepdims=True) / 127
        return {
            "support": np.packbits(self._support),
            "root": self._root.astype(np.float16),
            "components": np.rint(components / step).astype(np.int8),
            "mix": (to_features @ mixes * step.T).astype(np.float32),
        }

    def _slopes(self) -> Shapes:
        slopes: Shapes = self._sums[1:, self._support] / self._root
        return slopes
