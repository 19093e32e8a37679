"""What one reading shows by itself, with no model: each quantity with its 90% interval.

Sizes have the instrument's resolution taken out in quadrature. z is positive towards the head.
"""

import math
from bisect import bisect
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.proposal import Quantity, QuantitySpec
from beamhelm.loops.latent.frames.valley import Valley, deepest_valley
from beamhelm.loops.latent.halo import with_halo
from beamhelm.loops.latent.observations import View
from beamhelm.loops.latent.peak import peak_share

LIGHT_M_S = 299_792_458.0
POINTS = 128
SIGMAS_90 = 1.645
RESOLUTION_ERROR = 0.1
"""The rms relative error of an instrument's resolution."""
TAIL_ERROR = 0.5
"""The relative error of an rms size, over the reading's noise-to-peak ratio."""
HIGHEST_VALLEY = 1 / 3
"""Two bunches count as apart if the current between them falls to this share of the lower peak."""
_EMPTY_VALLEY = _SURELY_LIT = 0.05
"""As shares of a peak."""
_LEAST_NOISE = 0.002
_LEAST_SLICE = 0.03
"""The energy of a slice with less than this share of the peak current is mostly noise."""
_GRID = np.linspace(0, 1, POINTS + 1)
_GRID_CENTRES = (_GRID[1:] + _GRID[:-1]) / 2

Quantities = dict[str, Quantity]

ENERGY_SPECS = {
    "energy": QuantitySpec("eV", 1, "Mean energy"),
    "energy_spread": QuantitySpec("eV", 1, "Energy spread, rms"),
    "energy_resolution": QuantitySpec("eV", 1, "Energy resolution, rms"),
}
CURRENT_SPECS = {
    "bunch_length": QuantitySpec("m", 1, "Bunch length, rms"),
    "resolution": QuantitySpec("m", 1, "Resolution in z, rms"),
    "peak_current": QuantitySpec("A", 1, "Peak current"),
    "bunch_spacing": QuantitySpec("m", 1, "Distance between two bunches"),
    **{
        f"{bunch}_{name}": QuantitySpec(unit, 1, f"The {bunch} bunch's {words}")
        for bunch in ("leading", "trailing")
        for name, unit, words in (
            ("length", "m", "length, rms"),
            ("charge", "C", "charge"),
            ("share", "", "share of the charge"),
        )
    },
    "z": QuantitySpec("m", POINTS, "Axis of the profiles"),
    "current_profile": QuantitySpec("A", POINTS, "Current"),
    "line_density": QuantitySpec("1/m", POINTS, "Share of the charge per metre"),
}
SLICE_SPECS = {
    "chirp": QuantitySpec("eV/m", 1, "Energy slope towards the head"),
    "slice_energy_spread": QuantitySpec("eV", 1, "Mean slice energy spread, rms"),
    "slice_energy": QuantitySpec("eV", POINTS, "Slice energy minus the mean"),
    "slice_spread": QuantitySpec("eV", POINTS, "Slice energy spread, rms"),
}


class Split(NamedTuple):
    """A division into two bunches, with the `height` and `size_errors` of its `Valley`."""

    second: Floats
    """The second bunch's part of each slice's share."""
    height: float
    size_errors: tuple[float, float]


@dataclass(frozen=True, slots=True)
class Slices:
    """The beam in equal slices of z, which ascend."""

    z_m: Floats
    """Each slice's centre, measured from the beam's centroid."""
    share: Floats
    blur_m: float
    """The rms resolution, a slice's own width included."""
    energy_moments: tuple[Floats, Floats] | None = None
    """`share` times each slice's mean, and its mean square, of the energy less the centroid."""
    in_energy: Split | None = None
    """Two bunches that overlap in z may be apart in energy."""


def measured(value: float, error: float) -> Quantity:
    """A measured quantity, with the 90% interval of a normal error of this rms."""
    return Quantity(value, value - SIGMAS_90 * error, value + SIGMAS_90 * error, "measured")


def exact(value: float | Floats) -> Quantity:
    return Quantity(value, label="measured")


def measure_energy(view: View) -> Quantities:
    found = _energy(view)
    return _spanning(found, _energy(_at_worst(view))) if view.widths[1].most_blur else found


def measure_slices(view: View, slices: Slices, charge_c: float) -> Quantities:
    """`charge_c` is NaN if unknown; what needs it is then left out, as is a second bunch."""
    found = _sliced(view, slices, charge_c)
    if not any(width.most_blur for width in view.widths):
        return found
    blurred = replace(slices, blur_m=max(slices.blur_m, view.widths[0].most_blur))
    return _spanning(found, _sliced(_at_worst(view), blurred, charge_c))


def _at_worst(view: View) -> View:
    return replace(view, z=view.z and view.z.at_worst, energy=view.energy and view.energy.at_worst)


def _spanning(found: Quantities, others: Quantities) -> Quantities:
    """`found`, with intervals that also hold those of `others`."""
    spanning = dict(found)
    for key, other in others.items():
        one = found[key]
        if isinstance(one.low, float) and isinstance(one.high, float):
            ends = np.array([one.low, one.high, other.low, other.high])
            spanning[key] = one._replace(low=float(ends.min()), high=float(ends.max()))
    return spanning


def _energy(view: View) -> Quantities:
    energy, noise = view.widths[1], _noise(view)
    error_ev = math.hypot(view.energy_error * view.energy_ev, noise * energy.rms)
    return {
        "energy": measured(view.energy_ev, error_ev),
        "energy_spread": _size(energy.rms**2, energy.blur, noise, view.size_error),
        "energy_resolution": _scaled(energy.blur, RESOLUTION_ERROR),
    }


def _sliced(view: View, slices: Slices, charge_c: float) -> Quantities:
    z = view.widths[0]
    scale_error, noise = math.hypot(view.size_error, view.tilt_error), _noise(view)
    count, step_m = len(slices.share), slices.z_m.item(1) - slices.z_m.item(0)
    span_m = count * step_m
    z_m = _GRID_CENTRES * span_m + (slices.z_m.item(0) - step_m / 2)
    sums = np.zeros(count + 1)
    slices.share.cumsum(out=sums[1:])
    below = np.interp(_GRID * count, np.arange(count + 1.0), sums)
    density = (below[1:] - below[:-1]) * (POINTS / span_m)
    found = {
        "bunch_length": _size(z.rms**2, z.blur, noise, scale_error),
        "resolution": _scaled(z.blur, RESOLUTION_ERROR),
        "z": exact(z_m),
        "line_density": exact(density),
        **_two_bunches(slices, noise, scale_error, charge_c),
    }
    if charge_c > 0:
        current = density * (charge_c * LIGHT_M_S)
        margin = SIGMAS_90 * np.sqrt((scale_error * current) ** 2 + (noise * current.max()) ** 2)
        found["current_profile"] = Quantity(current, current - margin, current + margin, "measured")
        peak, error = peak_share(slices.share, slices.blur_m / step_m)
        peak_a = peak / step_m * charge_c * LIGHT_M_S
        found["peak_current"] = _scaled(peak_a, math.hypot(error, scale_error, 2 * noise))
    if view.energy and slices.energy_moments:
        found |= _slice_energies(view, slices, *slices.energy_moments, z_m)
    return found


def _noise(view: View) -> float:
    return TAIL_ERROR * math.hypot(view.noise, _LEAST_NOISE)


def _scaled(value: float, relative_error: float) -> Quantity:
    factor = math.exp(SIGMAS_90 * min(relative_error, 10.0))
    return Quantity(value, value / factor, value * factor, "measured")


def _size(seen_variance: float, blur: float, noise: float, scale_error: float) -> Quantity:
    """An rms size without the blur. The interval of one that is not resolved reaches zero."""
    variance = max(seen_variance - blur**2, 0.0)
    error = 2 * math.hypot(noise * seen_variance, RESOLUTION_ERROR * blur**2)
    size = math.sqrt(variance)
    least = math.sqrt(max(variance - SIGMAS_90 * error, 0.0))
    most = math.sqrt(variance + SIGMAS_90 * error)
    stretch = math.exp(SIGMAS_90 * min(scale_error, 10.0))
    below = math.hypot(size - least, size * (1 - 1 / stretch))
    above = math.hypot(most - size, size * (stretch - 1))
    return Quantity(size, max(size - below, 0.0), size + above, "measured")


def _is_folded(slices: Slices, valley: Valley) -> bool:
    """Whether the beam crosses the cut at two energies, as one bunch does between its horns."""
    if slices.energy_moments is None or valley.height < _EMPTY_VALLEY:
        return False
    sums = np.array([slices.share, *slices.energy_moments])
    share, first, second = cv2.boxFilter(
        sums, -1, (3, 1), normalize=False, borderType=cv2.BORDER_CONSTANT
    )
    share = np.maximum(share, 1e-12)
    variances, cut = (second - first * first / share) / share, (valley.beyond > 0).argmax()
    if variances[cut] <= slices.energy_moments[1].sum() / 4:
        return False
    return bool(variances[cut] > 4 * variances[share > share.max() / 2].min())


def _without_wings(part: Floats) -> slice:
    """One bunch's slices, out to where it ends in the noise.

    Noise far from a short bunch would outweigh all of its variance.
    """
    (lit,) = (part >= _SURELY_LIT * part.max()).nonzero()
    dark = [-1, *(part <= 0).nonzero()[0].tolist(), len(part)]
    return slice(dark[bisect(dark, lit.item(0)) - 1] + 1, dark[bisect(dark, lit.item(-1))])


class _Bunch(NamedTuple):
    centre_m: float
    variance_m2: float
    share: float
    error: float
    """The relative error of its length."""


def _two_bunches(slices: Slices, noise: float, scale_error: float, charge_c: float) -> Quantities:
    """Cut at the deepest valley in z or in energy, if there is one."""
    split = slices.in_energy
    valley = deepest_valley(slices.share, split.height if split else HIGHEST_VALLEY)
    if valley and not _is_folded(slices, valley):
        split = Split(slices.share * valley.beyond, valley.height, valley.size_errors)
    if split is None:
        return {}
    parts = slices.share - split.second, split.second
    shares = [float(part.sum()) for part in parts]
    # Where the bunches overlap, some charge lands on the wrong side of the cut.
    share_error = math.hypot(0.2 * split.height * min(shares), noise)
    z_m, z_m2, bunches = slices.z_m, slices.z_m**2, []
    for index, (part, share) in enumerate(zip(parts, shares, strict=True)):
        core = _without_wings(part) if index == shares.index(min(shares)) else slice(None)
        weights = part[core] / part[core].sum()
        centre_m = float(weights.dot(z_m[core]))
        variance_m2 = max(float(weights.dot(z_m2[core])) - centre_m**2, 0.0)
        error = math.hypot(share_error / share, split.size_errors[index])
        bunches.append(_Bunch(centre_m, variance_m2, share, error))
    trailing, leading = sorted(bunches)
    spacing_m = leading.centre_m - trailing.centre_m
    spacing_error_m = math.sqrt(sum(one.error**2 * one.variance_m2 for one in bunches)) / 2
    found = {
        "bunch_spacing": measured(spacing_m, math.hypot(scale_error * spacing_m, spacing_error_m))
    }
    whole_length_m = math.sqrt(slices.share.dot(z_m2))
    for name, one in (("trailing", trailing), ("leading", leading)):
        length = _size(one.variance_m2, slices.blur_m, one.error, scale_error)
        found[f"{name}_length"] = with_halo(length, whole_length_m)
        found[f"{name}_share"] = measured(one.share, share_error)
        if charge_c > 0:
            found[f"{name}_charge"] = measured(one.share * charge_c, share_error * charge_c)
    return found


def _slice_energies(
    view: View, slices: Slices, first: Floats, second: Floats, grid_m: Floats
) -> Quantities:
    (z, energy), noise = view.widths, _noise(view)
    chirp = float(first.dot(slices.z_m)) / z.unblurred**2
    unresolved = 2 * RESOLUTION_ERROR * (z.blur / z.unblurred) ** 2
    relative = math.hypot(view.size_error, view.size_error, view.tilt_error, unresolved)
    error = math.hypot(relative * chirp, 2 * noise * energy.rms / z.unblurred)
    found = {"chirp": measured(chirp, error)}
    lit = slices.share > _LEAST_SLICE * slices.share.max()
    if np.count_nonzero(lit) < 3:
        return found
    share, z_m = slices.share[lit], slices.z_m[lit]
    mean_ev = first[lit] / share
    seen = second[lit] / share - mean_ev**2
    # Through the local chirp, the blur in z widens each slice in energy.
    smear = _slopes(mean_ev, z_m) * (slices.blur_m * z.rms / z.unblurred)
    blur2, total = energy.blur**2 + smear * smear, float(share.sum())
    mean_seen, mean_blur2 = float(share.dot(seen)) / total, float(share.dot(blur2)) / total
    found["slice_energy_spread"] = _size(
        mean_seen, math.sqrt(mean_blur2), 8 * noise, view.size_error
    )
    shown = np.interp(grid_m, slices.z_m, lit) >= 0.5
    spread_ev = np.sqrt(np.maximum(seen - blur2, 0.0))
    found["slice_energy"] = exact(np.interp(grid_m, z_m, mean_ev) * shown)
    found["slice_spread"] = exact(np.interp(grid_m, z_m, spread_ev) * shown)
    return found


def _slopes(values: Floats, z_m: Floats) -> Floats:
    """As `np.gradient`, which takes as long as the rest of the slices' measurement."""
    steps_m = z_m[1:] - z_m[:-1]
    chords, slopes = (values[1:] - values[:-1]) / steps_m, np.empty(len(values))
    slopes[1:-1] = (chords[1:] * steps_m[:-1] + chords[:-1] * steps_m[1:]) / (z_m[2:] - z_m[:-2])
    slopes[0], slopes[-1] = chords[0], chords[-1]
    return slopes
