"""One latent fit from cold, against the paper's extremum seeking."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from beamhelm.core.arrays import Floats
from beamhelm.loops.latent.observations import Observation
from beamhelm.loops.latent.pulses import Pulse
from beamhelm.loops.latent.trackers.costs import Cost
from beamhelm.loops.latent.trackers.es import make_seeker, seek
from beamhelm.loops.latent.tracking import make_tracker
from beamhelm.studies.latent.beams import BeamSource
from beamhelm.studies.latent.gains import STORED, observed
from beamhelm.studies.latent.trials import goal_of
from benchmarks.harness import Comparison, compare

GAINS = STORED["es"]
BEAMS = 40


class Case(NamedTuple):
    pulse: Sequence[Observation]
    cost: Cost
    goal: float


Answer = tuple[Case, Floats]


def run(quick: bool) -> Iterator[Comparison]:
    source = BeamSource(seed=3)
    rig, cases = source.rig, []
    for index in range(1 if quick else BEAMS):
        truth = source.truth(index)
        pulse = observed(source, truth, index, list(rig.cameras))
        cost = Cost(rig.model, pulse, GAINS.cost)
        cases.append(Case(pulse, cost, goal_of(rig.model, truth, cost)))

    def ours(case: Case) -> Answer:
        pulse = Pulse(0.0, 0.0, 0.0, {seen.name: seen for seen in case.pulse})
        config = rig.config(spectra={}, measurements={})
        return case, make_tracker(rig.model, config).follow(pulse).latent

    # As the service and `track` run. It is the faster setting for the peer too.
    threadpool_limits(1)
    # Only beams that both fit are timed, so that no step limit enters the ratio.
    ours_fit, its_fit = ([fitted(side(case)) for case in cases] for side in (ours, papers))
    both = [case for case, *fits in zip(cases, ours_fit, its_fit, strict=True) if all(fits)]
    yield compare(
        f"One latent fit to the same cost, three TCAVs; reached on {sum(ours_fit)} of {len(cases)}",
        f"extremum seeking from the mean beam, on our cost; reached on {sum(its_fit)}",
        *(ours, papers, both or cases),
        lambda one, other: fitted(one) == fitted(other) or not both,
        target=10,
        rounds=1 if quick else 3,
        warm_up=False,
    )


def fitted(answer: Answer) -> bool:
    case, latent = answer
    return case.cost(latent) <= case.goal


def papers(case: Case) -> Answer:
    start = np.zeros(case.cost.model.size)
    steps = islice(seek(case.cost, start, make_seeker(case.cost.model, GAINS)), GAINS.steps)
    return case, next((latent for cost, latent in steps if cost <= case.goal), start)
