"""What is measured of a trained network: its latent's prior, and its own errors."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import Shapes
from beamhelm.loops.latent.models.model import LatentModel
from beamhelm.loops.latent.models.tower import Tower

EXAMPLES = 4096
_UNSEEN_SHARE = 0.3


def organise(
    network: dict[str, NDArray[Any]], features: Shapes, build: Callable[[], LatentModel]
) -> Floats:
    """Whiten the latent, order its axes, and return those of the training beams.

    The axes go into `network`, from which `build` makes the model.
    """
    raw = Tower.from_arrays(network, "encoder")(features.astype(np.float64))
    network["centre"] = raw.mean(axis=0)

    def along(axes: Floats) -> Floats:
        latents: Floats = (raw - network["centre"]) @ np.linalg.inv(axes)
        network.update(axes=axes, examples=latents[:EXAMPLES].astype(np.float32))
        return latents

    along(whitening(raw))
    return along(by_visibility(build()) @ network["axes"])


def whitening(latents: Floats) -> Floats:
    """The axes [new, old] in which the latents have unit covariance."""
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(latents, rowvar=False)))
    # A latent with more dimensions than the inputs have leaves some all but empty.
    whiten: Floats = (axes * np.sqrt(variances + 1e-10 * variances[-1])).T
    return whiten


def by_visibility(model: LatentModel) -> Floats:
    """The rotation [new, old] that puts first the axes that change (z,E) most."""
    rotation: Floats = np.linalg.eigh(model.visibility)[1].T[::-1]
    return rotation


def error_model(trained: Floats, tested: Floats) -> dict[str, Floats]:
    """The covariance and 90% margin of each number's error, from errors [beam, row].

    Correlations come from the many training beams, and sizes from the few test beams. Each beam
    counts alike: a few near full compression are far worse, and a fit finds that out by itself.
    """
    typical = np.median(np.abs(trained), axis=0) + 1e-30
    scaled = trained / typical
    badness = np.sqrt(np.mean(scaled**2, axis=1, keepdims=True))
    scaled *= np.median(badness) / badness * np.median(np.abs(tested), axis=0)
    return {
        "errors": scaled.T @ scaled / len(scaled),
        "margins": np.quantile(np.abs(tested), 0.9, axis=0),
    }


def with_reference(own: dict[str, Floats], differences: Floats) -> dict[str, Floats]:
    """The error model, widened by the model's differences [beam, row] from another code's beams.

    Their mean is not taken off: the other code is no more the machine than this one is.
    """
    other = error_model(differences, differences)
    # A few beams cannot show every way in which the two differ.
    diagonal = _UNSEEN_SHARE * np.diag(np.diag(other["errors"]))
    return {
        "errors": own["errors"] + (1 - _UNSEEN_SHARE) * other["errors"] + diagonal,
        "margins": np.maximum(own["margins"], other["margins"]),
    }
