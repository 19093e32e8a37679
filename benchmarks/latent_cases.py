"""The shipped latent model on beams that are not its own: the figures of docs/figures.md.

    python benchmarks/latent_cases.py drifts|gross|drifting [--beams N] [--model DIR]
    python benchmarks/latent_cases.py deck|direct|learning FOLDER [--model DIR]

FOLDER is what facet2_deck.py wrote for `held-out`, or for `one-machine`. Calibration errors are the
configuration's defaults, and the tilt counts as measured.
"""

import argparse
import csv
from dataclasses import replace
from pathlib import Path

import numpy as np

from beamhelm.core.beam import Z
from beamhelm.loops.latent.models.loading import load_model
from beamhelm.physics.linac.loading import load_linac
from beamhelm.physics.linac.plant import LinacPlant
from beamhelm.physics.linac.projections import observe
from beamhelm.store.particles import read_particles
from beamhelm.studies.latent.coverage import by_family, by_key, check_quantities
from beamhelm.studies.latent.rig import Rig, Truth
from beamhelm.studies.latent.watch import Watch

SEED, PARTICLES, LENGTH = 2028, 32_768, "IP:bunch_length"

# The rms change of each input on an ordinary day.
DAY = {"drive_share": 0.01, "separation": 0.01, "drive_length": 13.5e-6, "witness_length": 9e-6}
DAY |= {"energy_spread": 20e3, "x_emittance": 0.5e-6, "y_emittance": 0.5e-6}
DAY |= {"L3_amplitude": 11e6, "L3_phase": 0.5}

# Inputs' new values; or under "source", keys of the source that no input varies.
DRIFTS = {
    "none": {},
    "spacing +2%": {"separation": 1.02},
    "drive's share 73%": {"drive_share": 0.73},
    "lengths +10%": {"drive_length": 0.495e-3, "witness_length": 0.33e-3},
    "flat tops": {"flatness": 1.0},
    "L3 amplitude -0.5%": {"L3_amplitude": 0.995 * 5.578e9},
    "emittances +30%": {"x_emittance": 4.29e-6, "y_emittance": 4.29e-6},
    "an ordinary day": {"day": True},
    "a 20% ripple on the current": {"ripple": 0.2},
    "injector curvature +15%": {"source": {"curvature_per_m2": -1955.0}},
    "injector chirp 0.1%/mm": {"source": {"chirp_per_m": 1.0}},
    "a 2% halo of twice the length": {"halo": 0.02},
}
GROSS = {
    "one bunch": {"separation": 0.05},
    "equal bunches": {"drive_share": 0.5},
    "charge +35%": {"charge": 2.16e-9},
    "L2 4 degrees off": {"L2_phase": -42.25},
    "streak x2": {"camera": ("streak", 2.0)},
    "streak x0.5": {"camera": ("streak", 0.5)},
    "streak x1.3": {"camera": ("streak", 1.3)},
    "streak's sign": {"camera": ("streak", -1.0)},
    "dispersion's sign": {"camera": ("dispersion_m", -1.0)},
    "dispersion x1.5": {"camera": ("dispersion_m", 1.5)},
    "energy +5%": {"camera": ("energy_ev", 1.05)},
}


class AlteredPlant(LinacPlant):
    def __init__(self, case):
        linac = load_linac("facet2")
        source = linac.beam.model_copy(update=case.get("source", {}))
        super().__init__(linac.model_copy(update={"beam": source}), PARTICLES)
        self.case = case

    def draw(self, source, rng):
        particles = super().draw(source, rng)
        wave = 2 * np.pi / 0.6e-3
        particles[4] += self.case.get("ripple", 0.0) / wave * np.sin(wave * particles[4])
        halo = rng.random(PARTICLES) < self.case.get("halo", 0.0)
        particles[4, halo] += rng.normal(0, 0.75e-3, halo.sum())
        return particles

    def truth(self, rng, **given):
        """The settings vary over their whole ranges, and the slow inputs are the case's."""
        values = {
            one.name: one.nominal if one.slow else rng.uniform(one.low, one.high)
            for one in self.beamline.inputs
        }
        if "day" in self.case:
            values |= {name: rng.normal(values[name], rms) for name, rms in DAY.items()}
        settings = np.array([(values | self.case | given)[name] for name in values])
        incoming, *clouds = self.track(settings, rng)
        return Truth(settings, observe(incoming, clouds, 1.6e-3, 32), clouds)


def deck_truths(folder, beamline):
    for row in csv.DictReader((folder / "runs.csv").read_text().splitlines()):
        yield deck_truth(folder, row, beamline)


def deck_truth(folder, row, beamline):
    clouds = [read_particles(folder / row[place]) for place in beamline.place_names]
    clouds = [
        replace(one, coordinates=one.coordinates[:, one.ids.argsort()], weights=None)
        for one in clouds
    ]
    clouds = [replace(one, leading=int(row["drive_particles"])) for one in clouds]
    settings = np.array([float(row.get(one.name, one.nominal)) for one in beamline.inputs])
    return Truth(settings, observe(clouds[0], clouds, 1.6e-3, 32), clouds)


def summarise(name, rig, shots, keys=(LENGTH,)):
    """`shots` are pairs of a truth and an estimate."""
    estimates = [(truth, one) for truth, one in shots if one and not one.stale]
    checks = [check_quantities(rig.model, truth.beam, one) for truth, one in estimates]
    alarms = sum(bool(one.alarm) for _, one in estimates)
    print(f"{name}: {len(shots)} beams, {alarms} alarms, {len(shots) - len(estimates)} refused")
    for key in keys:
        every = by_key(checks)[key]
        given = [one for one in every if one.half_width is not None]
        line = f"  {key:20} error {np.median([one.error for one in every]):7.2%}"
        if given:
            line += f"  half width {np.median([one.half_width for one in given]):7.2%}"
            line += f"  covered {sum(one.held for one in given)}/{len(given)}"
        print(line)
    trusted = [one for one, (_, e) in zip(checks, estimates, strict=True) if not e.alarm]
    for family, figures in by_family(trusted).items():
        print(
            f"  {family:12}",
            *(f"{name} {value:.2%}" for name, value in figures.items()),
            flush=True,
        )


def cold(rig, truth, names, site, rng, config=None):
    watch = Watch(rig.model, config or rig.config())
    return truth, watch.pulse(rig.render(truth, names, site, rng)).estimate


def drifts(rig, options, rng):
    for name, case in DRIFTS.items():
        plant = AlteredPlant(case)
        sites = rng.integers(2**32, size=options.beams)
        shots = []
        for site in sites:
            truth, estimate = cold(rig, plant.truth(rng), rig.cameras, site, rng)
            shots.append((replace(truth, clouds=None), estimate))
        summarise(name, rig, shots, (LENGTH, "IP:witness_length", "IP:peak_current"))


def gross(rig, options, rng):
    for name, case in GROSS.items():
        plant, cameras = AlteredPlant(case), dict(rig.config().cameras)
        if "camera" in case:
            key, factor = case["camera"]
            told = cameras["TCAV-IP"]
            cameras["TCAV-IP"] = told.model_copy(update={key: getattr(told, key) * factor})
        truths = [plant.truth(rng) for _ in range(options.beams)]
        for names in (list(rig.cameras), ["TCAV-IP"]):
            config = rig.config(cameras=cameras)
            shots = [cold(rig, one, names, site, rng, config)[1] for site, one in enumerate(truths)]
            caught = sum(not one or one.stale or bool(one.alarm) for one in shots)
            print(f"{name}, {len(names)} TCAVs: {caught}/{len(shots)} alarmed or refused")


def drifting(rig, options, rng):
    """Ten minutes, with a pulse every two seconds. Each input follows a sine of its own."""
    plant, watch, line = AlteredPlant({}), Watch(rig.model, rig.config()), rig.model.beamline
    periods, phases = rng.uniform(300, 900, len(line.inputs)), rng.uniform(0, 7, len(line.inputs))
    shots = []
    for time_s in range(0, 600, 2):
        swing = 0.3 * (line.high - line.low) * np.sin(2 * np.pi * time_s / periods + phases)
        settings = (line.low + line.high) / 2 + swing
        truth = plant.truth(rng, **dict(zip(line.input_names, settings, strict=True)))
        estimate = watch.pulse(rig.render(truth, rig.cameras, 0, rng), 1.9).estimate
        shots.append((replace(truth, clouds=None), estimate))
    for start in range(0, 300, 60):
        part, minutes = shots[start : start + 60], f"minutes {start // 30} to {start // 30 + 2}"
        summarise(f"{minutes}, tracked", rig, part)
        summarise(f"{minutes}, frozen", rig, [(truth, shots[0][1]) for truth, _ in part])


def deck(rig, options, rng):
    truths = list(deck_truths(options.folder, rig.model.beamline))
    keys = (LENGTH, "LI15:bunch_length", "BC11:bunch_length", "IP:bunch_spacing")
    keys += ("IP:witness_length", "IP:peak_current", "IP:emittance_x", "LI15:emittance_x")
    for names in (["TCAV-IP"], list(rig.cameras)):
        shots = [cold(rig, truth, names, site, rng) for site, truth in enumerate(truths)]
        summarise(", ".join(names), rig, shots, keys)


def direct(rig, options, rng):
    """Each bunch as the frames alone show it. At the last two TCAVs the drive leads."""
    truths = list(deck_truths(options.folder, rig.model.beamline))
    found = [cold(rig, one, rig.cameras, site, rng)[1] for site, one in enumerate(truths)]
    names = {"leading_length": "drive_length", "trailing_length": "witness_length"}
    for camera, (place, _) in list(rig.cameras.items())[1:]:
        for key, name in (names | {"bunch_spacing": "spacing"}).items():
            column = list(rig.model.beamline.scalars).index(name)
            given = [
                (truth.beam.scalars[place, column], one)
                for truth, estimate in zip(truths, found, strict=True)
                if (one := estimate.quantities.get(f"{camera}:measured:{key}"))
            ]
            error = np.median([abs(one.value / true - 1) for true, one in given])
            half = np.median([(one.high - one.low) / 2 / true for true, one in given])
            held = sum(one.low <= true <= one.high for true, one in given)
            print(f"{camera} {key}: error {error:.1%}, half width {half:.1%}, {held}/{len(given)}")


def learning(rig, options, rng):
    """At each of several sites: shots with the TCAV on, and then readbacks alone."""
    truths = list(deck_truths(options.folder, rig.model.beamline))
    config, read = rig.config(measurements=rig.readbacks), list(rig.readbacks)
    for count in (0, 3, 10, 30):
        inside, outside, plain = [], [], []
        for site in range(options.beams):
            watch, taught = Watch(rig.model, config), []
            for truth in truths[:count]:
                signals = rig.render(truth, [*read, "TCAV-IP"], site, rng)
                found = watch.pulse(signals, 1.0).estimate.quantities
                taught.append(
                    [*map(signals.get, read), found["TCAV-IP:measured:bunch_length"].value]
                )
            for index, truth in enumerate(truths[30:]):
                signals = rig.render(truth, read, site, rng)
                (inside if index < 10 else outside).append(
                    (truth, watch.pulse(signals, 1.0).estimate)
                )
                if count:
                    guess = quadratic(np.array(taught), np.array([signals[name] for name in read]))
                    plain.append(abs(guess / truth.beam.size[-1, Z] - 1))
        summarise(
            f"{count} shots, among their settings", rig, inside, (LENGTH, "LI15:bunch_length")
        )
        summarise(f"{count} shots, outside them", rig, outside)
        if count:
            among, beyond = np.median(np.reshape(plain, (-1, 2, 10)), axis=(0, 2))
            print(f"  a quadratic regression: {among:.2%} among the settings, {beyond:.2%} outside")


def quadratic(taught, readbacks):
    """The baseline: ridge regression of the measured length, with its weight by leave-one-out."""
    seen, lengths = taught[:, :-1], taught[:, -1]
    scaled = (np.vstack([seen, readbacks]) - seen.mean(axis=0)) / seen.std(axis=0)
    kernel = (1 + scaled @ scaled.T / 20) ** 2
    centred, unit = lengths - lengths.mean(), np.eye(len(lengths))
    inverses = [np.linalg.inv(kernel[:-1, :-1] + ridge * unit) for ridge in np.logspace(-7, 0, 8)]
    best = min(inverses, key=lambda inverse: np.sum((inverse @ centred / np.diag(inverse)) ** 2))
    return lengths.mean() + kernel[-1, :-1] @ best @ centred


if __name__ == "__main__":
    studies = {one.__name__: one for one in (drifts, gross, drifting, deck, direct, learning)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--beams", type=int, default=200, help="For `learning`, the sites.")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--seed", type=int, default=SEED)
    given = parser.parse_args()
    rig = Rig(load_model(given.model), exact=False)
    studies[given.study](rig, given, np.random.default_rng(given.seed))
