"""An orbit bundle: the ring that it was trained for, and its networks' weights. Loads no torch."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from beamhelm.core.arrays import Arrays, Floats
from beamhelm.core.errors import BeamhelmError
from beamhelm.loops.orbit.learned.feed_down import Familiarity, FeedDown, FeedDownModel, NetworkPair
from beamhelm.store.bundle import Bundle, load_bundle

KIND = "orbit"
TOLERANT = "neural-tolerant"
PAPER_CONTROLLERS = ("paper-cnn-untuned", "paper-cnn", "mlp")


@dataclass(frozen=True)
class OrbitModel:
    bundle: Bundle

    @property
    def hash(self) -> str:
        return self.bundle.digest

    @property
    def bpm_names(self) -> tuple[str, ...]:
        """Every horizontal one in ring order, then every vertical one; correctors likewise."""
        return tuple(self.bundle.meta["bpms"])

    @property
    def corrector_names(self) -> tuple[str, ...]:
        return tuple(self.bundle.meta["correctors"])

    @property
    def response(self) -> Floats:
        return self.weights("ring")["response"]

    @property
    def machines(self) -> Floats:
        """Uncorrected orbits of machines that no network was trained on."""
        return self.weights("ring")["machines"]

    @cached_property
    def familiarity(self) -> Familiarity:
        return Familiarity.from_arrays(self.weights("familiarity"))

    @property
    def feed_down(self) -> FeedDownModel:
        """A bundle from the first release has only the precise network."""
        precise = FeedDown.from_arrays(self.weights("neural"))
        if TOLERANT not in self.bundle.parts:
            return precise
        return NetworkPair(precise, FeedDown.from_arrays(self.weights(TOLERANT)), self.familiarity)

    def weights(self, network: str) -> Arrays:
        if network not in self.bundle.parts:
            raise BeamhelmError(
                f"{self.bundle.path} holds no {network} network; train one without --neural-only"
            )
        return self.bundle.parts[network]


def load_model(path: Path | None = None) -> OrbitModel:
    """With no path, the shipped model of Elettra 2.0."""
    return OrbitModel(load_bundle(path, KIND))
