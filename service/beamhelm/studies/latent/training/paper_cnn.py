"""Trains `paper-cnn`: first the encoder with the dense towers, then the convolutional decoder.

Decoding a beam costs a thousand times as much as its numbers do. So the encoder learns from each
projection's principal components, and the decoder afterwards turns those into images.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from beamhelm.core.arrays import Arrays, Floats
from beamhelm.core.beam import ZE, Shapes
from beamhelm.core.errors import BeamhelmError
from beamhelm.loops.latent.models.columns import Columns
from beamhelm.loops.latent.models.conv_layers import SPOT_FEATURES, SpotEncoder
from beamhelm.loops.latent.models.model import Card, LatentModel
from beamhelm.loops.latent.models.number_towers import decoder_tower
from beamhelm.loops.latent.models.paper_cnn import (
    PaperCnnModel,
    centred_spots,
    known_settings,
    varied_settings,
)
from beamhelm.store.beams import BeamSet
from beamhelm.studies.latent.training.calibration import organise
from beamhelm.studies.latent.training.image_decoder import Sketches, train_decoder
from beamhelm.studies.latent.training.network import EncoderDecoder, TorchTower, batch_size
from beamhelm.studies.latent.training.targets import Targets, coded_numbers, pieces, standardise
from beamhelm.studies.training.epochs import InMemory, Schedule, fit, seeded, to_arrays

_ENCODER_SHARE = 0.25
"""The convolutional encoder is trained for this share of the towers' epochs."""
BundleParts = dict[str, dict[str, NDArray[Any]]]
FitStage = Callable[[str, nn.Module, Callable[..., Tensor], list[NDArray[Any]], float], None]


def train_paper_cnn(
    beams: BeamSet, rows: range, card: Card, latent: int, checkpoints: Path
) -> tuple[BundleParts, Floats]:
    """The bundle's parts, and the model's errors on the training beams [beam, row]."""
    if not card.varied:
        raise BeamhelmError(f"no input varies in {beams.path}")
    fingerprint = f"{card.data} {card.beams} {latent} {card.epochs} {card.seed}"

    def fit_stage(
        name: str, model: nn.Module, loss: Callable[..., Tensor], data: list[Any], share: float
    ) -> None:
        epochs = max(1, round(share * card.epochs))
        fit(
            model,
            loss,
            InMemory(data, batch_size(len(rows))),
            Schedule(epochs, 4e-3, weight_decay=0.01, cosine=True, seed=card.seed),
            checkpoint=checkpoints / name,
            fingerprint=fingerprint,
            description=f"Training the {name}",
        )

    with seeded(card.seed):
        sketches = Sketches(beams, rows)
        summary = _summarise(beams, rows, card, sketches)
        targets, scaling = standardise(beams, rows, summary)
        targets = replace(targets, outlines=summary["outlines"])
        spot, towers, features = _train_encoder(card, targets, summary["spots"], latent, fit_stage)
        settings = varied_settings(card, beams.settings[rows])
        shown = features[:, known_settings(card, card.beamline.nominal).size :]
        network = {**to_arrays(towers), **scaling, **_typical_spot(settings, shown, fit_stage)}
        layers = to_arrays(nn.ModuleDict({"spot": spot, "decoder": sketches.decoder}))

    def build() -> LatentModel:
        return PaperCnnModel(card, network, layers)

    latents = organise(network, features, build)
    codes = decoder_tower(network, "shape")(latents)
    train_decoder(sketches, codes, card, checkpoints / "decoder", fingerprint)
    errors = build().numbers(latents).reshape(len(rows), -1) - summary["numbers"]
    # Half precision halves the bundle, and rounds by far less than the decoder's error.
    decoder = to_arrays(nn.ModuleDict({"decoder": sketches.decoder}))
    layers |= {name: one.astype(np.float16) for name, one in decoder.items()}
    return {"network": network, "convolutions": layers}, errors


def _summarise(beams: BeamSet, rows: range, card: Card, sketches: Sketches) -> Arrays:
    """As `targets.summarise` gives, with the `spots`. Noise stands in for their features."""
    found = []
    for piece in pieces(rows, "Reading the beams"):
        shapes = beams.shapes(piece)
        moments, spots = centred_spots(beams.images(piece))
        unknown = torch.randn(len(piece), SPOT_FEATURES).numpy()
        features = np.hstack([known_settings(card, beams.settings[piece]), moments, unknown])
        numbers = coded_numbers(beams, piece, shapes[:, :, ZE])
        found.append((features, numbers, sketches.codes(shapes), spots))
    names = ("features", "numbers", "outlines", "spots")
    return dict(zip(names, map(np.concatenate, zip(*found, strict=True)), strict=True))


def _train_encoder(
    card: Card, targets: Targets, spots: Shapes, latent: int, fit_stage: FitStage
) -> tuple[SpotEncoder, EncoderDecoder, Shapes]:
    """Also returns the features that the encoder's dense part gets of each beam."""
    columns, spot = Columns(card.beamline), SpotEncoder()
    transverse = np.tile(columns.transverse, columns.places)
    towers = EncoderDecoder(targets, transverse, latent, curved=latent < len(card.varied))
    plain, wanted = targets.features[:, :-SPOT_FEATURES], [targets.numbers, targets.outlines]

    def loss(numbers: Tensor, images: Tensor, *truth: Tensor) -> Tensor:
        return towers.loss(torch.cat([numbers, spot(images)], dim=1), *truth)

    both = nn.ModuleList([spot, towers])
    fit_stage("encoder", both, loss, [plain, spots, *wanted], _ENCODER_SHARE)
    with torch.no_grad():
        patterns = torch.cat([spot(some) for some in torch.split(torch.from_numpy(spots), 256)])
    features = np.hstack([plain, patterns.numpy()])
    fit_stage("towers", towers, towers.loss, [features, *wanted], 1.0)
    return spot, towers, features


def _typical_spot(settings: Floats, features: Shapes, fit_stage: FitStage) -> Arrays:
    """A tower that gives an image's features from the settings alone, for use as a plant."""
    tower = TorchTower([settings.shape[1], 48, 48], features.shape[1])
    tower.start_from(np.linalg.lstsq(settings, features - features.mean(axis=0))[0])
    tower.direct.bias.data += torch.from_numpy(features.mean(axis=0))

    def loss(inputs: Tensor, truth: Tensor) -> Tensor:
        return functional.mse_loss(tower(inputs), truth)

    fit_stage("typical spot", tower, loss, [settings.astype(np.float32), features], _ENCODER_SHARE)
    return to_arrays(nn.ModuleDict({"typical": tower}))
