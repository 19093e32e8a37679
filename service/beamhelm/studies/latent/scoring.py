"""Compares an estimate with the true beam."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import PAIRS, ZE, Beam, Shapes, Z, overlap, total_variation, window_edges
from beamhelm.core.proposal import Proposal
from beamhelm.loops.latent.models.model import LatentModel
from beamhelm.studies.latent.coverage import Check, check_quantities
from beamhelm.studies.latent.rig import Truth

_BEAMS_IN_THE_MEAN = 200


@dataclass(frozen=True)
class Score:
    """One tracker on one beam. With no estimate, everything is as wrong as it can be."""

    unseen_error: float = 1.0
    bunch_length_error: float = 1.0
    alarm: bool = False
    refused: int = 0
    errors: Floats | None = None
    """[place, pair]"""
    checks: Mapping[str, Check] = field(default_factory=dict)
    """By key, for each scalar quantity."""


def unseen(model: LatentModel, errors: Floats) -> float:
    """The mean over the projections that no TCAV sees: 72 of FACET-II's 75."""
    hidden = np.ones(errors.shape, bool)
    hidden[model.beamline.tcavs, ZE] = False
    return float(errors[hidden].mean())


def split_errors(model: LatentModel, errors: Floats) -> tuple[float, float]:
    """The mean over the purely transverse projections, and over the other unseen ones."""
    transverse = np.array([second < Z for _, second in PAIRS])
    others = np.tile(~transverse, (len(errors), 1))
    others[model.beamline.tcavs, ZE] = False
    return float(errors[:, transverse].mean()), float(errors[others].mean())


def latent_errors(model: LatentModel, truth: Beam, latent: Floats) -> Floats:
    """Total variations, [place, pair]."""
    centroid, size, _ = model.moments(latent)
    return total_variation(truth, centroid, size, model.shapes(latent))


def identifiable_error(model: LatentModel, truth: Truth) -> float:
    """The model's error, given the true longitudinal inputs and the nominal transverse ones."""
    line = model.card.beamline
    settings = np.where([one.transverse for one in line.inputs], line.nominal, truth.settings)
    latent = model.encode(settings)
    return unseen(model, latent_errors(model, truth.beam, latent))


@cache
def mean_image(model: LatentModel) -> tuple[Floats, Floats, Shapes]:
    """The average of training beams on physical axes: its centroids, sizes and shapes."""
    latents, pixels = model.examples[:_BEAMS_IN_THE_MEAN], model.pixels
    centroids, sizes, _ = model.moments(latents)
    centroid = centroids.mean(axis=0)
    size = np.sqrt(centroids.var(axis=0) + np.mean(sizes**2, axis=0))
    across, up = np.transpose(PAIRS)
    total = np.zeros((len(centroid), len(PAIRS), pixels, pixels), np.float32)
    for latent, *window in zip(latents, centroids, sizes, strict=True):
        rebin = overlap(
            window_edges(window[0], window[1], pixels), window_edges(centroid, size, pixels)
        )
        total += rebin[:, up] @ model.shapes(latent) @ rebin[:, across].swapaxes(-1, -2)
    total /= len(latents)
    return centroid, size, total


def score(model: LatentModel, truth: Beam, proposal: Proposal) -> Score:
    estimate, refused = proposal.estimate, proposal.counts["refused"]
    if estimate is None or estimate.stale:
        return Score(refused=refused)
    places = model.beamline.place_names
    length = estimate.quantities[f"{places[-1]}:bunch_length"].value
    errors = latent_errors(model, truth, np.asarray(estimate.quantities["latent"].value))
    return Score(
        unseen(model, errors),
        float(abs(length / truth.size[-1, Z] - 1)),
        bool(estimate.alarm),
        refused,
        errors,
        check_quantities(model, truth, estimate),
    )
