"""A latent model as a bundle."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, PositiveInt

from beamhelm.core.arrays import Arrays
from beamhelm.core.beam import Beamline
from beamhelm.core.errors import BeamhelmError
from beamhelm.loops.latent.models.decoder import Decoder
from beamhelm.loops.latent.models.encoder import Encoder
from beamhelm.store.bundle import load_bundle

KIND = "latent"


class Card(BaseModel):
    """What a bundle says of itself."""

    beamline: Beamline
    source: str | None
    """The linac that simulates it; None for imported beams."""
    varied: list[str]
    """The inputs that varied in training."""
    pixels: PositiveInt
    data: str = ""
    """The fingerprint of the training set."""
    beams: int
    epochs: int
    seed: int
    test: dict[str, float] = {}
    """Median errors on beams that were not trained on, given their true inputs."""


@dataclass(frozen=True)
class LatentModel:
    card: Card
    encoder: Encoder
    decoder: Decoder
    digest: str = ""


def build_model(card: Card, network: Arrays, shapes: Arrays, digest: str = "") -> LatentModel:
    decoder = Decoder(card.beamline, card.pixels, network, shapes)
    return LatentModel(card, Encoder(card.beamline, network), decoder, digest)


def load_model(path: Path | None) -> LatentModel:
    """The model at `path`, or with None the shipped one. Loads no torch."""
    bundle = load_bundle(path, KIND)
    try:
        card = Card.model_validate(bundle.meta)
        return build_model(card, bundle.parts["network"], bundle.parts["shapes"], bundle.digest)
    except (KeyError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise BeamhelmError(f"{bundle.path} is not a whole latent model: {cause:.200}") from error
