"""Misaligned Elettra 2.0 machines, each corrected in 11 SVD steps at a gain of 0.7.

Needs `elegant` on the PATH; conda-forge has it. Each side draws its own errors from the same
distributions, so their mean orbits are compared. ELEGANT's start-up is shared between its machines.
"""

import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from beamhelm.core.arrays import rms
from beamhelm.physics.ring.lattice import load_ring
from beamhelm.physics.ring.plant import draw_plant
from beamhelm.studies.orbit.elegant import elegant_corrections
from beamhelm.studies.orbit.generate import SVD_GAIN, correct
from beamhelm.studies.site import ring_wiring
from benchmarks.harness import Comparison, Figure, Timing, compare

INPUTS = Path(__file__).parents[1] / "tests" / "data" / "sdds"


def run(quick):
    work = "One machine corrected in 11 steps"
    if not shutil.which("elegant"):
        yield Figure(work, "not run: `elegant` is not on the PATH")
        return
    ring, count = load_ring(), 5 if quick else 20
    inverse = np.linalg.pinv(ring.response)

    def ours(seed):
        rngs = (np.random.default_rng([seed, index]) for index in range(count))
        runs = [correct(draw_plant(ring, rng), inverse, SVD_GAIN, rng) for rng in rngs]
        return np.median([rms(orbits[-1]) for orbits, _ in filter(None, runs)])

    with TemporaryDirectory() as name:
        folder = Path(shutil.copytree(INPUTS, Path(name, "run")))
        commands = re.sub(r"n_steps=\d+", f"n_steps={count}", (INPUTS / "ens.ele").read_text())
        (folder / "many.ele").write_text(commands)

        def theirs(seed):
            environment = os.environ | {"RPN_DEFNS": "defns.rpn"}
            subprocess.run(
                ["elegant", "many.ele"],
                cwd=folder,
                env=environment,
                check=True,
                capture_output=True,
            )
            return folder / "many.orb"

        def agree(our_rms_m, path):
            runs = elegant_corrections(path, ring_wiring(ring))
            return 0.8 < our_rms_m / np.median([rms(orbits[-1]) for orbits, _ in runs]) < 1.25

        rounds = 1 if quick else 3
        whole = compare(work, "ELEGANT", ours, theirs, [1], agree, rounds=rounds, warm_up=False)
    yield _each(whole, count)


def _each(whole: Comparison, count: int) -> Comparison:
    ours, theirs = (
        [Timing(one.wall_s / count, one.cpu_s / count) for one in side]
        for side in (whole.ours, whole.theirs)
    )
    return replace(whole, ours=ours, theirs=theirs, target=8)
