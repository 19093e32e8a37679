"""What physicists read of a belief: each quantity with its 90% interval and its label."""

from collections.abc import Sequence

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import window_edges
from beamhelm.core.proposal import Label, Quantity, QuantitySpec
from beamhelm.loops.latent.models.decoder import Decoder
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
    def __init__(self, decoder: Decoder) -> None:
        self._decoder, columns = decoder, decoder.columns
        self._places = decoder.beamline.place_names
        own = [column for column, _ in columns.quantities.values()]
        self._keys = [f"{place}:{name}" for place in self._places for name in columns.quantities]
        self._rows = np.concatenate([columns.at(place, own) for place in range(columns.places)])
        self._logged = np.tile(columns.logged[own], columns.places)
        self._readout = decoder.readout(self._rows)
        # Training latents stand in for normal draws: where nothing is seen, they are the prior.
        half = decoder.examples[: _DRAWS // 2]
        self._draws = np.stack([half, -half], axis=1).reshape(-1, decoder.size)

    @property
    def specs(self) -> dict[str, QuantitySpec]:
        decoder = self._decoder
        specs = {
            "latent": QuantitySpec("", decoder.size, "The latent vector"),
            "residual": QuantitySpec("", 1, "Share of the measured beam missed"),
            "untuned_residual": QuantitySpec("", 1, "The residual of the mean latent"),
        }
        for place in self._places:
            for name, (_, unit) in decoder.columns.quantities.items():
                words = f"{name.replace('_', ' ').capitalize()} at {place}"
                specs[f"{place}:{name}"] = QuantitySpec(unit, 1, words)
            specs[f"{place}:current_profile"] = QuantitySpec(
                "A", decoder.pixels, f"Current at {place}"
            )
            specs[f"{place}:z"] = QuantitySpec("m", decoder.pixels, "Axis of the current profile")
        last = self._places[-1]
        specs[f"{last}:phase_space"] = QuantitySpec("", COARSE**2, f"(z,E) at {last}, on 4 sigma")
        return specs

    def quantities(self, belief: Posterior, pulse: Sequence[Observation]) -> dict[str, Quantity]:
        decoder, latent = self._decoder, belief.latent
        draws = None if belief.root is None else latent + self._draws @ belief.root
        cost = Cost(decoder, pulse, "overlap")
        bounds = () if draws is None else _bounds(latent, draws, 0.0)
        quantities = {
            "latent": Quantity(latent, *bounds),
            "residual": Quantity(cost(latent), label="measured"),
            "untuned_residual": Quantity(cost(np.zeros_like(latent)), label="measured"),
            **self._numbers(belief, draws, self._measured(pulse)),
        }
        hidden = decoder.hidden(latent)
        others = None if draws is None else decoder.hidden(draws[:_PROFILE_DRAWS])
        for index in range(len(self._places)):
            quantities |= self._profile(index, quantities, hidden, others)
        image = decoder.phase_spaces[-1].coarse(hidden).ravel().astype(np.float64)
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
            margins = self._decoder.margins[self._rows] * min(belief.doubt**0.5, _MOST_WIDENING)
            columns += _bounds(columns[0], drawn, margins)
            unseen = drawn.std(axis=0) >= _PRIOR_SHARE * self._decoder.spread[self._rows]
        coded = np.array(columns)
        plain = np.exp(coded.clip(max=300), where=self._logged, out=coded)
        quantities = {}
        for key, numbers, prior in zip(self._keys, plain.T.tolist(), unseen, strict=True):
            label: Label = "prior" if prior else "measured" if key in measured else "inferred"
            low, high = numbers[1:] or (None, None)
            quantities[key] = Quantity(numbers[0], low, high, label)
        return quantities

    def _measured(self, pulse: Sequence[Observation]) -> set[str]:
        names = {column: name for name, (column, _) in self._decoder.columns.quantities.items()}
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
        self, index: int, known: dict[str, Quantity], hidden: Floats, others: Floats | None
    ) -> dict[str, Quantity]:
        """The current in each bin of the standard window, and where those bins lie."""
        place, head = self._places[index], self._decoder.phase_spaces[index]
        length, charge = known[f"{place}:bunch_length"], known[f"{place}:charge"]
        peak = known[f"{place}:peak_current"]
        edges = window_edges(0.0, 1.0, self._decoder.pixels)
        centres = (edges[1:] + edges[:-1]) / 2
        amperes = charge.value * LIGHT_M_S / (length.value * (edges[1] - edges[0]))
        current = (amperes * head.profile(hidden)).astype(np.float64)
        label: Label = "inferred" if length.label == "measured" else length.label
        if others is None or length.low is None or length.high is None or peak.high is None:
            profile, axis = Quantity(current), Quantity(centres * length.value)
        else:
            # The scale is as uncertain as the peak current, and each bin as the shape there.
            margin = current * np.log(peak.high / peak.value) + _PROFILE_ERROR * current.max()
            low, high = _bounds(current, amperes * head.profile(others), margin)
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
