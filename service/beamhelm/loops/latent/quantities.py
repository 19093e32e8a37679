"""What physicists read of a posterior: each quantity with its 90% interval and its label."""

from collections.abc import Sequence

import numpy as np
from scipy.constants import speed_of_light

from beamhelm.core.arrays import Floats, Mask
from beamhelm.core.beam import window_edges
from beamhelm.core.proposal import Label, Quantity, QuantitySpec
from beamhelm.loops.latent.halo import with_halo
from beamhelm.loops.latent.models.model import LatentModel
from beamhelm.loops.latent.models.shapes import COARSE
from beamhelm.loops.latent.observations import Observation, Readback
from beamhelm.loops.latent.trackers.costs import Cost
from beamhelm.loops.latent.trackers.tracker import NINETY, Posterior

_DRAWS, _PROFILE_DRAWS = 120, 16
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
        cost = Cost(model, seen, "overlap") if seen else lambda _: 0.0
        half = None if root is None else NINETY * np.linalg.norm(root, axis=0)
        quantities = {
            "latent": Quantity(latent, *(() if half is None else (latent - half, latent + half))),
            "residual": Quantity(cost(latent)),
            "untuned_residual": Quantity(cost(np.zeros_like(latent))),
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
        if posterior.numbers is None:
            values = self._plain(self._readout(posterior.latent)).tolist()
            return {key: Quantity(value) for key, value in zip(keys, values, strict=True)}
        coded, (below, above) = posterior.numbers[self._rows], self._reach(posterior)
        half = (below + above) / 2
        prior = half >= _PRIOR_SHARE * NINETY * self._spread
        withheld = self._transverse & (prior | (self._logged & (half > np.log(_WIDEST_TRANSVERSE))))
        plain = self._plain(np.array([coded, coded - below, coded + above])).T.tolist()
        found = {
            key: _labelled(*numbers, prior=unseen, withheld=hidden)
            for key, numbers, unseen, hidden in zip(keys, plain, prior, withheld, strict=True)
        }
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
        if not (loose & self._telling).any():
            return half, half
        drawn = self._readout(posterior.latent + self._draws @ root)
        low, high = np.quantile(drawn, [0.05, 0.95], axis=0) - self._readout(posterior.latent)
        share = (high - low) / (2 * NINETY * self._spread)
        weight = np.clip((share - _LINEAR) / (_CURVED - _LINEAR), 0, 1)
        margins = self._model.margins[self._rows]
        below, above = (np.hypot(np.maximum(end, 0), margins) for end in (-low, high))
        return half + weight * (below - half), half + weight * (above - half)

    def _plain(self, coded: Floats) -> Floats:
        plain: Floats = np.exp(coded.clip(max=300), where=self._logged, out=coded.copy())
        return plain

    def _inputs(self, posterior: Posterior) -> dict[str, Quantity]:
        inputs, root = self._model.inputs, posterior.root
        values, quantities = inputs.settings(posterior.latent).tolist(), {}
        if root is None:
            pairs = zip(inputs.names, values, strict=True)
            return {f"input:{name}": Quantity(value) for name, value in pairs}
        left = np.hypot(np.linalg.norm(root @ inputs.from_latent.T, axis=0), inputs.missed)
        for one, value, share, rms in zip(inputs.inputs, values, left, inputs.rms, strict=True):
            half, prior = float(NINETY * share * rms), bool(share >= _PRIOR_SHARE)
            read = one.name in posterior.readbacks
            quantities[f"input:{one.name}"] = _labelled(
                value, value - half, value + half, prior=prior, withheld=prior and one.transverse
            )
            if one.name in self._read:
                offset = value - posterior.readbacks.get(one.name, value)
                quantities[f"offset:{one.name}"] = _labelled(
                    offset, offset - half, offset + half, prior=prior, withheld=not read
                )
        return quantities

    def _profiles(self, posterior: Posterior, known: dict[str, Quantity]) -> dict[str, Quantity]:
        """At each place: the current in each bin of the standard window, and where those lie."""
        latent, root, nudge = posterior.latent, posterior.root, 0.2
        steps = (
            np.zeros((0, len(latent))) if root is None else self._draws[::2][:_PROFILE_DRAWS] @ root
        )
        shares = self._model.current_profiles(np.vstack([latent, latent + nudge * steps]))
        spread = np.sqrt(((shares[1:] - shares[0]) ** 2).sum(axis=0) / max(len(steps), 1)) / nudge
        edges = window_edges(0.0, 1.0, self._model.pixels)
        centres, quantities = (edges[1:] + edges[:-1]) / 2, dict[str, Quantity]()
        for place, share, rms in zip(self._places, shares[0], spread, strict=True):
            length, peak = known[f"{place}:bunch_length"], known[f"{place}:peak_current"]
            bin_s = length.value * (edges[1] - edges[0]) / speed_of_light
            amperes = known[f"{place}:charge"].value / bin_s
            current = (amperes * share).astype(np.float64)
            profile, axis = Quantity(current), Quantity(centres * length.value)
            if length.low is not None and length.high is not None and peak.high is not None:
                # The scale is as uncertain as the peak current, and each bin as the shape there.
                margin = current * np.log(peak.high / peak.value) + _PROFILE_ERROR * current.max()
                half = np.hypot(NINETY * amperes * rms, margin)
                ends = np.sort([centres * length.low, centres * length.high], axis=0)
                profile = Quantity(current, (current - half).clip(0), current + half, length.label)
                axis = Quantity(axis.value, ends[0], ends[1], length.label)
            quantities |= {f"{place}:current_profile": profile, f"{place}:z": axis}
        return quantities


def _labelled(value: float, low: float, high: float, *, prior: bool, withheld: bool) -> Quantity:
    label: Label = "prior" if prior else "inferred"
    return Quantity(value, label="withheld") if withheld else Quantity(value, low, high, label)
