"""The direct measurement's errors and coverage, on simulated particles that it has not seen.

Each frame has its own errors of scale and resolution, of the sizes that a camera's defaults state.
"""

from collections import defaultdict

import numpy as np
from scipy.constants import speed_of_light

from benchmarks.harness import Figure
from rig.camera import CHARGE_C, camera_with, photograph, read

PARTICLES, SPREAD_EV = 200_000, 1e7


def single(rng):
    return rng.normal(0, 10e-6, PARTICLES), {"peak_current": _peak_a(1.0, 10e-6)}, 3.0, 0.0


def flat_top(rng):
    peak_a = CHARGE_C * speed_of_light / 200e-6
    return rng.uniform(-100e-6, 100e-6, PARTICLES), {"peak_current": peak_a}, 6.0, 0.0


def two_bunches(rng):
    share, spacing_m = rng.uniform(0.2, 0.35), rng.uniform(90e-6, 160e-6)
    lengths_m, trailing = rng.uniform((18e-6, 8e-6), (28e-6, 15e-6)), rng.random(PARTICLES) < share
    z = rng.normal(np.where(trailing, -0.6, 0.4) * spacing_m, lengths_m[trailing.astype(int)])
    truth = {
        "peak_current": max(map(_peak_a, (1 - share, share), lengths_m)),
        "bunch_spacing": spacing_m,
        "leading_length": lengths_m[0],
        "trailing_length": lengths_m[1],
        "trailing_charge": share * CHARGE_C,
    }
    return z, truth, 6.0, 0.0


def tilted(rng):
    return rng.normal(0, 45e-6, PARTICLES), {}, 6.0, rng.choice((-0.6, 0.6))


CASES = {
    "A single 10 µm bunch": single,
    "A flat top": flat_top,
    "Two bunches": two_bunches,
    "Tilted by 10% of the streak": tilted,
}


def run(quick):
    rng = np.random.default_rng(2027)
    for name, case in CASES.items():
        errors, held = defaultdict(list), defaultdict(list)
        for _ in range(2 if quick else 40):
            truth, found = _measure(*case(rng), rng)
            for key in truth.keys() & found.keys():
                errors[key].append(abs(found[key].value / truth[key] - 1))
                held[key].append(found[key].low <= truth[key] <= found[key].high)
        others = (
            f"{k} {np.median(errors[k]):.1%} ({np.mean(held[k]):.0%})" for k in sorted(errors)
        )
        met = np.median(errors["bunch_length"]) < 0.03
        yield Figure(f"{name}: median error (coverage)", ", ".join(others), "length to 3%", met)


def _measure(z, truth, streak, tilt, rng):
    """Three shots at each zero crossing measure the tilt; the next is scored."""
    energy = 1e10 - 5e11 * z + rng.normal(0, SPREAD_EV, PARTICLES)
    scale, spot_px = 1 + rng.normal(0, 0.005), np.exp(rng.normal(0, 0.1))
    camera = camera_with(streak=streak, dispersion_m=0.05 * (1 + rng.normal(0, 0.005)))
    for shot, sign in enumerate((-1, -1, -1, 1, 1, 1, 1), 1):
        frame = photograph(z, energy, rng, sign * streak * scale, tilt, spot_px)
        found = read(camera, frame, shot, streak=sign * streak).measured
    moments = {"bunch_length": z.std(), "energy_spread": energy.std()}
    return truth | moments | {"chirp": -5e11, "slice_energy_spread": SPREAD_EV}, found


def _peak_a(share, length_m):
    return share * CHARGE_C * speed_of_light / (length_m * np.sqrt(2 * np.pi))
