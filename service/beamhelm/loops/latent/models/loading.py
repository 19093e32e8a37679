"""Opens a bundle as the latent model that its card names."""

from collections.abc import Callable
from pathlib import Path

from beamhelm.core.errors import BeamhelmError, user_errors
from beamhelm.loops.latent.model_names import PAPER_CNN, locate
from beamhelm.loops.latent.models.low_rank import LowRankModel
from beamhelm.loops.latent.models.model import Card, LatentModel
from beamhelm.store.bundle import Bundle, load_bundle, shipped

KIND = "latent"


def _low_rank(card: Card, bundle: Bundle) -> LatentModel:
    return LowRankModel(card, bundle.parts["network"], bundle.parts["shapes"], bundle.digest)


def _paper_cnn(card: Card, bundle: Bundle) -> LatentModel:
    with user_errors():
        from beamhelm.loops.latent.models.paper_cnn import PaperCnnModel

    return PaperCnnModel(card, bundle.parts["network"], bundle.parts["convolutions"], bundle.digest)


ARCHITECTURES: dict[str, Callable[[Card, Bundle], LatentModel]] = {
    "low-rank": _low_rank,
    PAPER_CNN: _paper_cnn,
}


def load_model(path: Path | None) -> LatentModel:
    """The model at `path`. None is the shipped low-rank one, and `paper-cnn` the other."""
    if path and locate(path) == Path(PAPER_CNN):
        path = shipped(PAPER_CNN)
    return open_model(load_bundle(path, KIND))


def open_model(bundle: Bundle) -> LatentModel:
    try:
        card = Card.model_validate(bundle.meta)
        return ARCHITECTURES[card.architecture](card, bundle)
    except (KeyError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise BeamhelmError(f"{bundle.path} is not a whole latent model: {cause:.200}") from error
