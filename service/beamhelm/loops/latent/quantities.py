"""What physicists read of a posterior: each quantity with its 90% interval and its label."""

from collections.abc import Sequence

import numpy as np
from scipy.constants import speed_of_light

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.beam import pixel_centres, window_edges
from beamhelm.core.proposal import Quantity, QuantitySpec
from beamhelm.loops.latent.halo import with_halo
from beamhelm.loops.latent.models.model import LatentModel
from beamhelm.loops.latent.models.shapes import COARSE
from beamhelm.loops.latent.observations import Observation, Readback
from beamhelm.loops.latent.trackers.costs import Cost
from beamhelm.loops.latent.trackers.tracker import NINETY, Posterior

_DRAWS, _PROFILE_DRAWS = 120, 16
_NUDGE = 0.2
"""A profile's spread comes from draws that are scaled down by this factor."""
_PROFILE_ERROR = 0.01
"""What the image head misses in any bin, as a share of the peak current."""
_PRIOR_SHARE = 0.8
"""A quantity is `prior` if this much of its spread over the training beams is left."""
_WIDEST_TRANSVERSE = 1.6
"""A transverse size or emittance is withheld unless it is known to within this factor."""
# Shares of a quantity's spread: below the first it counts as linear, above the second as curved.
_LINEAR, _CURVED = 0.3, 0.6


class Publisher:
    def __init__(self, model: LatentModel, read: Sequence[str] = ()) -> None:
        """`read` names the inputs that have a readback."""
        self._model, self._read, columns = model, read, model.columns
        self._places, self._rows = model.beamline.place_names, columns.published_rows
        self._logged = columns.logged[self._rows % columns.width]
        self._transverse = columns.transverse[self._rows % columns.width]
        self._spread = model.spread[self._rows] + 1e-300
        self._readout = model.readout(self._rows)
        self._telling: Mask = np.char.endswith(list(columns.published), ":bunch_length")
        self._telling |= np.char.endswith(list(columns.published), ":energy")
        self._bunches = {
            f"{place}:{name}": f"{place}:bunch_length"
            for place in self._places
            for name in columns.quantities
            if name.endswith("_length") and name != "bunch_length"
        }
        """The key of each single bunch's length, with that of the whole beam's."""
        # Training latents stand in for normal draws: where nothing is seen, they are the prior.
        half = model.examples[: _DRAWS // 2]
        self._draws = np.stack([half, -half], axis=1).reshape(-1, model.size)
        # The first is the fitted latent itself.
        self._nudges = _NUDGE * np.vstack([np.zeros(model.size), half[:_PROFILE_DRAWS]])
        edges = window_edges(0.0, 1.0, model.pixels)
        self._centres, self._bin = pixel_centres(model.pixels), float(edges[1] - edges[0])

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
        for one in model.inputs.inputs:
            specs[f"input:{one.name}"] = QuantitySpec(
                one.unit, 1, f"{one.name}, as the beam shows it"
            )
            if one.name in self._read:
                specs[f"offset:{one.name}"] = QuantitySpec(
                    one.unit, 1, f"{one.name} less its readback"
                )
        return specs

    def quantities(self, posterior: Posterior, pulse: Sequence[Observation]) -> dict[str, Quantity]:
        model, latent, root = self._model, posterior.latent, posterior.root
        seen = [one for one in pulse if not isinstance(one, Readback)]
        tuned, untuned = Cost(model, seen, "overlap").with_untuned(latent) if seen else (0.0, 0.0)
        half = None if root is None else NINETY * np.sqrt(np.vecdot(root.T, root.T))
        quantities = {
            "latent": Quantity(latent, *(() if half is None else (latent - half, latent + half))),
            "residual": Quantity(tuned),
            "untuned_residual": Quantity(untuned),
            **self._numbers(posterior),
            **self._inputs(posterior),
        }
        quantities |= self._profiles(posterior, quantities)
        image = model.coarse_phase_spaces(latent, [-1]).ravel().astype(np.float64)
        last = self._places[-1]
        quantities[f"{last}:phase_space"] = Quantity(image, label=quantities[f"{last}:z"].label)
        if posterior.alarm:
            return {key: Quantity(one.value, label=one.label) for key, one in quantities.items()}
        return quantities

    def _numbers(self, posterior: Posterior) -> dict[str, Quantity]:
        keys = self._model.columns.published
        if posterior.values is None:
            values = self._plain(self._readout(posterior.latent)).tolist()
            return {key: Quantity(value) for key, value in zip(keys, values, strict=True)}
        coded, (below, above) = posterior.values, self._reach(posterior)
        half = (below + above) / 2
        prior = half >= _PRIOR_SHARE * NINETY * self._spread
        withheld = self._transverse & (prior | (self._logged & (half > np.log(_WIDEST_TRANSVERSE))))
        plain = self._plain(np.array([coded, coded - below, coded + above])).tolist()
        found = dict(
            zip(keys, map(_labelled, *plain, prior.tolist(), withheld.tolist()), strict=True)
        )
        for key, whole in self._bunches.items():
            found[key] = with_halo(found[key], float(found[whole].value))
        return found

    def _reach(self, posterior: Posterior) -> tuple[Floats, Floats]:
        """How far each interval reaches below its value, and above.

        Draws from a Gaussian leave the curved set of beams that fit, and so overstate the range of
        what was seen. Slopes understate the range of what was not, as near full compression.
        """
        half, root = posterior.half_widths, posterior.root
        assert half is not None
        assert root is not None
        loose = half > _LINEAR * NINETY * self._spread
        if self._model.inputs.exact and not (loose & self._telling).any():
            return half, half
        drawn = self._readout(posterior.latent + self._draws @ root)
        low, high = np.quantile(drawn, [0.05, 0.95], axis=0) - self._readout(posterior.latent)
        share = (high - low) / (2 * NINETY * self._spread)
        weight = np.clip((share - _LINEAR) / (_CURVED - _LINEAR), 0, 1)
        margins = self._model.margins[self._rows]
        below, above = (np.hypot(np.maximum(end, 0), margins) for end in (-low, high))
        if not self._model.inputs.exact:
            # A bent latent hides from the slopes what the unseen inputs do to the transverse beam.
            weight[self._transverse & (np.maximum(below, above) > half)] = 1
        return half + weight * (below - half), half + weight * (above - half)

    def _plain(self, coded: Floats) -> Floats:
        plain: Floats = np.exp(np.minimum(coded, 300), where=self._logged, out=coded.copy())
        return plain

    def _inputs(self, posterior: Posterior) -> dict[str, Quantity]:
        inputs, root = self._model.inputs, posterior.root
        values, quantities = inputs.settings(posterior.latent).tolist(), {}
        if root is None:
            pairs = zip(inputs.names, values, strict=True)
            return {f"input:{name}": Quantity(value) for name, value in pairs}
        spread = inputs.from_latent @ root.T
        left = np.sqrt(np.vecdot(spread, spread) + inputs.missed**2)
        halves, priors = (NINETY * left * inputs.rms).tolist(), (left >= _PRIOR_SHARE).tolist()
        for one, value, half, prior in zip(inputs.inputs, values, halves, priors, strict=True):
            quantities[f"input:{one.name}"] = _labelled(
                value, value - half, value + half, prior, prior and one.transverse
            )
            if one.name in self._read:
                offset = value - posterior.readbacks.get(one.name, value)
                unread = one.name not in posterior.readbacks
                quantities[f"offset:{one.name}"] = _labelled(
                    offset, offset - half, offset + half, prior, unread
                )
        return quantities

    def _profiles(self, posterior: Posterior, known: dict[str, Quantity]) -> dict[str, Quantity]:
        """At each place: the current in each bin of the standard window, and where those lie."""
        latent, root = posterior.latent, posterior.root
        latents = latent[None] if root is None else latent + self._nudges @ root
        shares = self._model.current_profiles(latents)
        lengths, peaks, charges = (
            [known[f"{place}:{name}"] for place in self._places]
            for name in ("bunch_length", "peak_current", "charge")
        )
        # Each of these is [place, 1]. The end of an interval that there is not becomes NaN.
        length_m, shortest_m, longest_m, peak_a, highest_a, charge_c = np.array(
            [
                (length.value, length.low, length.high, peak.value, peak.high, charge.value)
                for length, peak, charge in zip(lengths, peaks, charges, strict=True)
            ],
            np.float64,
        ).T[..., None]
        amperes = charge_c / length_m * (speed_of_light / self._bin)
        current, changes = amperes * shares[0], shares[1:] - shares[0]
        # The scale is as uncertain as the peak current, and each bin as the shape there.
        margin = current * np.log(highest_a / peak_a)
        margin += _PROFILE_ERROR * current.max(axis=1, keepdims=True)
        variance = (changes * changes).sum(axis=0) / max(len(changes), 1)
        half = np.sqrt((NINETY / _NUDGE * amperes) ** 2 * variance + margin**2)
        ends_m = self._centres * shortest_m, self._centres * longest_m
        profiles = zip(current, np.maximum(current - half, 0), current + half, strict=True)
        axes = zip(self._centres * length_m, np.minimum(*ends_m), np.maximum(*ends_m), strict=True)
        quantities = {}
        for place, length, *vectors in zip(self._places, lengths, profiles, axes, strict=True):
            for name, (value, low, high) in zip(("current_profile", "z"), vectors, strict=True):
                quantities[f"{place}:{name}"] = (
                    Quantity(value) if root is None else Quantity(value, low, high, length.label)
                )
        return quantities


def _labelled(value: float, low: float, high: float, prior: bool, withheld: bool) -> Quantity:
    if withheld:
        return Quantity(value, label="withheld")
    return Quantity(value, low, high, "prior" if prior else "inferred")
