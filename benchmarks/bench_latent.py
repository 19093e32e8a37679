"""One latent fit from cold, by each tracker, and how often it reaches the true beam's cost.

No ratio is given: extremum seeking stops at its step limit, so its time only reflects that limit.
"""

from collections.abc import Iterator
from functools import partial

from threadpoolctl import threadpool_limits

from beamhelm.loops.latent.pulses import Pulse
from beamhelm.loops.latent.trackers.costs import Cost
from beamhelm.loops.latent.tracking import make_tracker
from beamhelm.studies.latent.beams import BeamSource
from beamhelm.studies.latent.gains import STORED, observed
from beamhelm.studies.latent.trials import goal_of
from benchmarks.harness import Figure, duration, timed

BEAMS = 40


def run(quick: bool) -> Iterator[Figure]:
    source, gains = BeamSource(seed=3), STORED["es"]
    rig, pulses, goals = source.rig, [], []
    for index in range(1 if quick else BEAMS):
        truth = source.truth(index)
        seen = observed(source, truth, index, list(rig.cameras))
        cost = Cost(rig.model, seen, gains.cost)
        pulses.append(Pulse(0.0, 0.0, 0.0, {one.name: one for one in seen}))
        goals.append((cost, goal_of(rig.model, truth, cost)))

    def fit(config, pulse):
        return make_tracker(rig.model, config).follow(pulse).latent

    # As the service and `track` run.
    threadpool_limits(1)
    for tracker in ("auto", "es"):
        config = rig.config(tracker=tracker, es=gains, spectra={}, measurements={})
        fit(config, pulses[0])
        timing, latents = timed(partial(fit, config), pulses)
        reached = sum(cost(one) <= goal for one, (cost, goal) in zip(latents, goals, strict=True))
        yield Figure(
            f"One latent fit from cold to three TCAVs, by `{tracker}`",
            f"{duration(timing.cpu_s)} of CPU; fits {reached} of {len(pulses)} beams",
        )
