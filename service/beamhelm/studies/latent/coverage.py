"""How well published intervals hold the truth, for each family of quantities."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from beamhelm.core.beam import Beam, X, Y, Z
from beamhelm.core.proposal import Estimate
from beamhelm.loops.latent.models.model import LatentModel

TOO_WIDE = 4.0
"""An interval does not count as covering if it is this many times wider than the errors need."""


class Check(NamedTuple):
    """One quantity of one beam. Positions and spacings are relative to the beam's size there."""

    error: float
    half_width: float | None
    """None if it has no interval."""
    held: bool
    label: str


def family_of(key: str) -> str:
    name = key.partition(":")[2]
    if name.endswith(("_length", "spacing")):
        return "lengths"
    if name.startswith("energy"):
        return "energies"
    return "currents" if name in ("charge", "peak_current") else "transverse"


def check_quantities(model: LatentModel, truth: Beam, estimate: Estimate) -> dict[str, Check]:
    true, checks = np.hstack([truth.centroid, truth.size, truth.scalars]), {}
    for index, place in enumerate(model.beamline.place_names):
        sizes = dict(zip(("x", "y", "bunch_spacing"), truth.size[index, [X, Y, Z]], strict=True))
        for name, (column, _) in model.columns.quantities.items():
            one, value = estimate.quantities[f"{place}:{name}"], true[index, column]
            scale, half, held = sizes.get(name, value), None, False
            if one.low is not None and one.high is not None:
                half, held = (
                    float((one.high - one.low) / 2 / scale),
                    bool(one.low <= value <= one.high),
                )
            checks[f"{place}:{name}"] = Check(
                float(abs(one.value - value) / scale), half, held, one.label
            )
    return checks


def by_key(beams: Iterable[Mapping[str, Check]]) -> dict[str, list[Check]]:
    checks = defaultdict(list)
    for beam in beams:
        for key, check in beam.items():
            checks[key].append(check)
    return checks


def by_family(beams: Iterable[Mapping[str, Check]]) -> dict[str, dict[str, float]]:
    """The share that was given an interval; and of those, the coverage and the median sizes.

    `tight_coverage` counts nothing of a quantity whose median half width is `TOO_WIDE` times the
    90th percentile of its errors.
    """
    rows, totals = defaultdict(list), defaultdict[str, int](int)
    for key, checks in by_key(beams).items():
        totals[family_of(key)] += len(checks)
        given = np.array([check[:3] for check in checks if check.half_width is not None], float)
        if len(given):
            tight = np.median(given[:, 1]) <= TOO_WIDE * np.quantile(given[:, 0], 0.9)
            rows[family_of(key)].append(np.column_stack([given, given[:, 2] * tight]))
    families = {family: {"given": 0.0} for family in sorted(totals)}
    for family, parts in rows.items():
        error, half_width, held, tight = np.concatenate(parts).T
        figures = {"given": len(held) / totals[family], "coverage": held.mean()}
        figures |= {"tight_coverage": tight.mean(), "error": np.median(error)}
        figures["half_width"] = np.median(half_width)
        families[family] = {name: float(f"{value:.3g}") for name, value in figures.items()}
    return families
