"""What physicists read of a belief: each quantity with its 90% interval and its label."""

from collections.abc import Sequence

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import Shapes, window_edges
from beamhelm.core.proposal import Label, Quantity, QuantitySpec
from beamhelm.loops.latent.models.model import LatentModel
from beamhelm.loops.latent.models.shapes import COARSE
from beamhelm.loops.latent.observations import Number, Observation
from beamhelm.loops.latent.trackers.costs import Cost
from beamhelm.loops.latent.trackers.tracker import Posterior

LIGHT_M_S = 299_792_458.0
_DRAWS, _PROFILE_DRAWS = 240, 40
_PROFILE_ERROR = 0.01
"""What the image head misses in any bin, as a share of the peak current."""
_MOST_WIDENING = 100.0
_PRIOR_SHARE = 0.8
"""A quantity is `prior` if this much of its spread over the training beams is left."""
_IN_A_SPECTRUM = ("energy", "energy_spread")
_IN_A_FRAME = (*_IN_A_SPECTRUM, "bunch_length", "bunch_spacing")


class Publisher:
    def __init__(self, model: LatentModel) -> None:
        self._model, columns = model, model.columns
        self._places = model.beamline.place_names
        own = [column for column, _ in columns.quantities.values()]
        self._keys = [f"{place}:{name}" for place in self._places for name in columns.quantities]
        self._rows = np.concatenate([columns.at(place, own) for place in range(columns.places)])
        self._logged = np.tile(columns.logged[own], columns.places)
        self._readout = model.readout(self._rows)
        # Training latents stand in for normal draws: where nothing is seen, they are the prior.
        half = model.examples[: _DRAWS // 2]
        self._draws = np.stack([half, -half], axis=1).reshape(-1, model.size)

    @property
    def specs(self) -> dict[str, QuantitySpec]:
        model = self._model
        specs = {
            "latent": QuantitySpec("", model.size, "The latent vector"),
            "residual": QuantitySpec("", 1, "Share of the measured beam missed"),
            "untuned_residual": QuantitySpec("", 1, "The residual of the mean latent"),
        }
        for place in self._places:
            for name, (_, unit) in model.columns.quantities.items():
                words = f"{name.replace('_', ' ').capitalize()} at {place}"
                specs[f"{place}:{name}"] = QuantitySpec(unit, 1, words)
            specs[f"{place}:current_profile"] = QuantitySpec(
                "A", model.pixels, f"Current at {place}"
            )
            specs[f"{place}:z"] = QuantitySpec("m", model.pixels, "Axis of the current profile")
        last = self._places[-1]
        specs[f"{last}:phase_space"] = QuantitySpec("", COARSE**2, f"(z,E) at {last}, on 4 sigma")
        return specs

    def quantities(self, belief: Posterior, pulse: Sequence[Observation]) -> dict[str, Quantity]:
        model, latent = self._model, belief.latent
        draws = None if belief.root is None else latent + self._draws @ belief.root
        cost = Cost(model, pulse, "overlap")
        bounds = () if draws is None else _bounds(latent, draws, 0.0)
        quantities = {
            "latent": Quantity(latent, *bounds),
            "residual": Quantity(cost(latent), label="measured"),
            "untuned_residual": Quantity(cost(np.zeros_like(latent)), label="measured"),
            **self._numbers(belief, draws, self._measured(pulse)),
        }
        others: Floats = np.zeros((0, model.size)) if draws is None else draws[:_PROFILE_DRAWS]
        profiles = model.current_profiles(np.array([latent, *others]))
        for index in range(len(self._places)):
            quantities |= self._profile(index, quantities, profiles[:, index])
        image = model.coarse_phase_spaces(latent, [-1]).ravel().astype(np.float64)
        last = self._places[-1]
        label = quantities[f"{last}:z"].label
        return quantities | {f"{last}:phase_space": Quantity(image, label=label)}

    def _numbers(
        self, belief: Posterior, draws: Floats | None, measured: set[str]
    ) -> dict[str, Quantity]:
        columns = [self._readout(belief.latent)]
        unseen = np.zeros(len(self._keys), bool)
        if draws is not None:
            drawn = self._readout(draws)
            margins = self._model.margins[self._rows] * min(belief.doubt**0.5, _MOST_WIDENING)
            columns += _bounds(columns[0], drawn, margins)
            unseen = drawn.std(axis=0) >= _PRIOR_SHARE * self._model.spread[self._rows]
        coded = np.array(columns)
        plain = np.exp(coded.clip(max=300), where=self._logged, out=coded)
        quantities = {}
        for key, numbers, prior in zip(self._keys, plain.T.tolist(), unseen, strict=True):
            label: Label = "prior" if prior else "measured" if key in measured else "inferred"
            low, high = numbers[1:] or (None, None)
            quantities[key] = Quantity(numbers[0], low, high, label)
        return quantities

    def _measured(self, pulse: Sequence[Observation]) -> set[str]:
        names = {column: name for name, (column, _) in self._model.columns.quantities.items()}
        return {
            f"{self._places[seen.place]}:{name}"
            for seen in pulse
            for name in (
                [names[seen.column]]
                if isinstance(seen, Number)
                else (_IN_A_FRAME if seen.z else _IN_A_SPECTRUM)
            )
        }

    def _profile(
        self, index: int, known: dict[str, Quantity], profiles: Shapes
    ) -> dict[str, Quantity]:
        """The current in each bin of the standard window, and where those bins lie."""
        place, others = self._places[index], profiles[1:]
        length, charge = known[f"{place}:bunch_length"], known[f"{place}:charge"]
        peak = known[f"{place}:peak_current"]
        edges = window_edges(0.0, 1.0, self._model.pixels)
        centres = (edges[1:] + edges[:-1]) / 2
        amperes = charge.value * LIGHT_M_S / (length.value * (edges[1] - edges[0]))
        current = (amperes * profiles[0]).astype(np.float64)
        label: Label = "inferred" if length.label == "measured" else length.label
        if length.low is None or length.high is None or peak.high is None:
            profile, axis = Quantity(current), Quantity(centres * length.value)
        else:
            # The scale is as uncertain as the peak current, and each bin as the shape there.
            margin = current * np.log(peak.high / peak.value) + _PROFILE_ERROR * current.max()
            low, high = _bounds(current, amperes * others, margin)
            ends = np.sort([centres * length.low, centres * length.high], axis=0)
            profile = Quantity(current, low.clip(0), high, label)
            axis = Quantity(centres * length.value, ends[0], ends[1], label)
        return {f"{place}:current_profile": profile, f"{place}:z": axis}


def _bounds(value: Floats, drawn: Floats, margin: Floats | float) -> tuple[Floats, Floats]:
    """The central 90% of the draws, widened in quadrature by the model's own 90% margin."""
    ordered = np.sort(drawn, axis=0)
    tail = len(ordered) // 20
    below = np.maximum(value - (ordered[tail - 1] + ordered[tail]) / 2, 0)
    above = np.maximum((ordered[-tail] + ordered[-tail - 1]) / 2 - value, 0)
    return value - np.hypot(below, margin), value + np.hypot(above, margin)
