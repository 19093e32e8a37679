"""`train latent`: the encoder-decoder from a data set, which is read in pieces."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import ZE, Z, total_variation
from beamhelm.core.errors import BeamhelmError
from beamhelm.loops.latent.model_names import PAPER_CNN
from beamhelm.loops.latent.models.columns import Columns
from beamhelm.loops.latent.models.loading import KIND, open_model
from beamhelm.loops.latent.models.low_rank import LowRankModel
from beamhelm.loops.latent.models.model import Card, LatentModel
from beamhelm.store.beams import BeamSet
from beamhelm.store.bundle import Bundle, check_free, save_bundle
from beamhelm.studies.latent.training.calibration import (
    error_model,
    organise,
    with_reference,
)
from beamhelm.studies.latent.training.filament import draw_points, train_filament
from beamhelm.studies.latent.training.image_head import fit_image_head
from beamhelm.studies.latent.training.network import EncoderDecoder, batch_size
from beamhelm.studies.latent.training.paper_cnn import BundleParts, train_paper_cnn
from beamhelm.studies.latent.training.targets import (
    PIECE,
    Targets,
    pieces,
    standardise,
    summarise,
    true_numbers,
)
from beamhelm.studies.training.epochs import InMemory, Schedule, fit, seeded, to_arrays

TEST_BEAMS = 500
FEWEST_BEAMS, FEWEST_REFERENCE_BEAMS = 40, 5
_BLURRED = 0.1
"""Above this error of the linear head's (z,E), a filament is trained to draw it."""


@dataclass(frozen=True)
class TrainingOptions:
    latent: int | None = None
    """None gives one dimension for each input that varies."""
    epochs: int = 150
    seed: int = 0
    architecture: str = "low-rank"
    image_epochs: float = 4.0
    """How often `paper-cnn`'s decoder sees each image, on average."""


@dataclass(frozen=True)
class DataSplit:
    beams: BeamSet
    rows: range
    test_beams: BeamSet
    test_rows: range
    reference: BeamSet | None = None
    """Another code's beams. The model's differences from them go into its intervals."""

    @property
    def varied(self) -> list[str]:
        spans = np.ptp(self.beams.settings[self.rows], axis=0)
        return [
            name for name, span in zip(self.beams.beamline.input_names, spans, strict=True) if span
        ]


def split(
    data: Path, test: Path | None, samples: int | None, reference: Path | None = None
) -> DataSplit:
    """Without a test set, the last tenth of the beams is held back, 500 at most."""
    beams = BeamSet(data)
    if len(beams) < FEWEST_BEAMS:
        raise BeamhelmError(f"{data} has {len(beams)} beams; training needs {FEWEST_BEAMS}")
    held = 0 if test else min(TEST_BEAMS, len(beams) // 10)
    rows = range(len(beams) - held)[:samples]
    simulated = beams.source is not None
    other = BeamSet(reference, beams.beamline, rest_nominal=simulated) if reference else None
    if other is not None and len(other) < FEWEST_REFERENCE_BEAMS:
        raise BeamhelmError(f"{reference} needs at least {FEWEST_REFERENCE_BEAMS} beams")
    if test is None:
        return DataSplit(beams, rows, beams, range(len(beams) - held, len(beams)), other)
    test_beams = BeamSet(test, beams.beamline, rest_nominal=simulated)
    if test_beams.pixels != beams.pixels:
        raise BeamhelmError(f"{test} has {test_beams.pixels} pixels a side, {data} {beams.pixels}")
    if not len(test_beams):
        raise BeamhelmError(f"{test} has no beams")
    trained = {settings.tobytes() for settings in beams.settings[rows]}
    if any(settings.tobytes() in trained for settings in test_beams.settings[:TEST_BEAMS]):
        raise BeamhelmError(f"{test} repeats beams of {data}; generate it with another --seed")
    return DataSplit(beams, rows, test_beams, range(len(test_beams))[:TEST_BEAMS], other)


def train(data: DataSplit, out: Path, recipe: TrainingOptions, *, overwrite: bool = False) -> Card:
    """Train and save a bundle. Run again after an interruption, it resumes the epochs."""
    check_free(out, replace=overwrite)
    out.parent.mkdir(parents=True, exist_ok=True)
    checkpoints = out.resolve().with_name(f".{out.resolve().name}.checkpoint")
    beams, convolutional = data.beams, recipe.architecture == PAPER_CNN
    card = Card(
        architecture=recipe.architecture,
        beamline=beams.beamline,
        source=beams.source,
        varied=data.varied,
        pixels=beams.pixels,
        data=beams.fingerprint,
        beams=len(data.rows),
        epochs=recipe.epochs,
        image_epochs=recipe.image_epochs if convolutional else None,
        seed=recipe.seed,
    )
    if convolutional:
        latent = recipe.latent or len(card.varied)
        parts, trained = train_paper_cnn(beams, data.rows, card, latent, checkpoints)
    else:
        parts, trained = _train_low_rank(data, card, recipe, checkpoints)
    model = open_model(Bundle(KIND, card.model_dump(), parts, "", out))
    errors, card.test = _test(model, data)
    network = parts["network"]
    network |= error_model(trained, errors)
    if (other := data.reference) is not None:
        predicted = model.numbers(model.encode(other.settings)).reshape(len(other), -1)
        network |= with_reference(network, predicted - true_numbers(other, range(len(other))))
    save_bundle(out, KIND, card.model_dump(mode="json"), parts, replace=overwrite)
    shutil.rmtree(checkpoints)
    return card


def _train_low_rank(
    data: DataSplit, card: Card, recipe: TrainingOptions, checkpoints: Path
) -> tuple[BundleParts, Floats]:
    """The bundle's parts, and the model's errors on the training beams [beam, row]."""
    beams, rows = data.beams, data.rows
    summary = summarise(beams, rows)
    targets, scaling = standardise(beams, rows, summary)
    network = _train_network(data, targets, recipe, checkpoints / "network")
    network |= scaling | {"image_modes": summary["image_modes"]}
    network["typical_features"] = _typical_features(data, targets)
    latents = organise(network, targets.features, lambda: LowRankModel(card, network, {}))
    model = LowRankModel(card, network, {})
    shapes = fit_image_head(beams, rows, model.shape_features(latents).astype(np.float64))
    blur = _phase_space_error(LowRankModel(card, network, shapes), data)
    # A latent that is too small for the inputs blurs any head.
    if blur > _BLURRED and model.size >= len(card.varied):
        points, epochs = draw_points(beams, rows), max(recipe.epochs // 3, 1)
        sharp = shapes | train_filament(
            points, beams.pixels, latents, epochs, recipe.seed, checkpoints / "filament"
        )
        if _phase_space_error(LowRankModel(card, network, sharp), data) < blur:
            shapes = sharp
    errors = model.numbers(latents).reshape(len(rows), -1) - summary["numbers"]
    return {"network": network, "shapes": shapes}, errors


def _phase_space_error(model: LatentModel, data: DataSplit) -> float:
    """The mean error of the (z,E) shapes of a few test beams, each on its own window."""
    beams, rows = data.test_beams, data.test_rows[:PIECE]
    latents, places = model.encode(beams.settings[rows], beams.images(rows)), model.columns.places
    drawn = [[model.shape(one, place, [ZE]) for place in range(places)] for one in latents]
    return 1 - float(np.minimum(drawn, beams.shapes(rows, pairs=[ZE])).sum(axis=(-2, -1)).mean())


def _train_network(
    data: DataSplit, targets: Targets, recipe: TrainingOptions, checkpoint: Path
) -> dict[str, NDArray[Any]]:
    columns, settings = Columns(data.beams.beamline), data.beams.settings[data.rows]
    varied = len(data.varied)
    latent = recipe.latent or max(varied, 1)
    projection = np.eye(targets.features.shape[1])
    if latent == varied:
        # The encoder sees only what the features say of the inputs, so its latent holds them all.
        moving = settings[:, np.ptp(settings, axis=0) > 0]
        standard = (moving - moving.mean(axis=0)) / moving.std(axis=0)
        projection = np.linalg.lstsq(targets.features.astype(np.float64), standard, 1e-4)[0]
        targets = replace(targets, features=(targets.features @ projection).astype(np.float32))
    with seeded(recipe.seed):
        transverse = np.tile(columns.transverse, columns.places)
        network = EncoderDecoder(targets, transverse, latent, curved=latent < varied)
    fit(
        network,
        network.loss,
        InMemory([targets.features, targets.numbers, targets.outlines], batch_size(len(data.rows))),
        Schedule(recipe.epochs, 4e-3, weight_decay=0.01, cosine=True, seed=recipe.seed),
        checkpoint=checkpoint,
        fingerprint=f"{latent} {len(settings)} {settings.sum()!r}",
    )
    arrays = to_arrays(network)
    if latent == varied:
        arrays["encoder.direct.weight"] = arrays["encoder.direct.weight"] @ projection.T
        arrays["encoder.out.weight"] = arrays["encoder.out.weight"] @ projection.T
    return arrays


def _typical_features(data: DataSplit, targets: Targets) -> Floats:
    """The linear map, with its offset last, from scaled settings to the encoder's features."""
    line = data.beams.beamline
    scaled = (data.beams.settings[data.rows] - line.nominal) / (line.high - line.low)
    design = np.hstack([scaled, np.ones((len(scaled), 1))])
    slopes: Floats = np.linalg.lstsq(design, targets.features)[0]
    return slopes


def _test(model: LatentModel, data: DataSplit) -> tuple[Floats, dict[str, float]]:
    """Each test beam's error in every number, and the median errors given the true inputs."""
    beams = data.test_beams
    errors, scores = [], []
    for piece in pieces(data.test_rows, "Testing"):
        latents = model.encode(beams.settings[piece], beams.images(piece))
        errors.append(model.numbers(latents).reshape(len(piece), -1) - true_numbers(beams, piece))
        for row, latent in zip(piece, latents, strict=True):
            truth, (centroid, size, _) = beams.beam(row), model.moments(latent)
            error = total_variation(truth, centroid, size, model.shapes(latent))
            length = abs(size[-1, Z] / truth.size[-1, Z] - 1)
            scores.append([error.mean(), error[:, ZE].mean(), length])
    names = ("all_projections", "phase_space", "bunch_length")
    return np.concatenate(errors), dict(zip(names, np.median(scores, axis=0).tolist(), strict=True))
