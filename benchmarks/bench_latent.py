"""One latent fit from cold, against the paper's extremum seeking and Xopt's."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits
from xopt import VOCS, Evaluator, Xopt
from xopt.generators.sequential import ExtremumSeekingGenerator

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
# Xopt shares each frequency between two axes, and is stuck less often with a smaller dither.
XOPT_GAINS = GAINS.model_copy(update={"amplitude": 0.1, "decay": 0.999, "steps": 900})


class Case(NamedTuple):
    pulse: Sequence[Observation]
    cost: Cost
    goal: float


Answer = tuple[Case, Floats]


def run(quick: bool) -> Iterator[Comparison]:
    source = BeamSource(seed=3)
    rig, cases = source.rig, []
    for index in range(1 if quick else 5):
        truth = source.truth(index)
        pulse = observed(source, truth, index, list(rig.cameras))
        cost = Cost(rig.model, pulse, GAINS.cost)
        cases.append(Case(pulse, cost, goal_of(rig.model, truth, cost)))

    def ours(case: Case) -> Answer:
        pulse = Pulse(0.0, 0.0, 0.0, {seen.name: seen for seen in case.pulse})
        config = rig.config(spectra={}, measurements={})
        return case, make_tracker(rig.model, config).follow(pulse).latent

    def measure(name: str, peer: Callable[[Case], Answer], rounds: int) -> Comparison:
        """A peer that gets stuck is timed only up to its step limit, which flatters it."""
        outcomes = []

        def agree(one: Answer, other: Answer) -> bool:
            outcomes.append(fitted(other))
            return fitted(one)

        work = "One latent fit to the same cost, three TCAVs"
        result = compare(
            work, name, ours, peer, cases, agree, target=10, rounds=rounds, warm_up=False
        )
        return replace(result, peer=f"{name}; stuck on {1 - np.mean(outcomes):.0%} of beams")

    # As the service and `track` run. It is the faster setting for the peers too.
    threadpool_limits(1)
    ours(cases[0])
    yield measure("the paper's cold extremum seeking", papers, 1 if quick else 5)
    yield measure("Xopt's extremum seeking", xopts, 1 if quick else 2)


def fitted(answer: Answer) -> bool:
    case, latent = answer
    return case.cost(latent) <= case.goal


def papers(case: Case) -> Answer:
    start = np.zeros(case.cost.model.size)
    steps = islice(seek(case.cost, start, make_seeker(case.cost.model, GAINS)), GAINS.steps)
    return case, next((latent for cost, latent in steps if cost <= case.goal), start)


def xopts(case: Case) -> Answer:
    """Xopt has one dither size for all, so wider bounds give it our size on each axis."""
    reach = case.cost.model.half_range
    amplitude = make_seeker(case.cost.model, XOPT_GAINS).amplitude
    bounds = reach * amplitude / np.min(amplitude)
    names = [f"latent{axis:02}" for axis in range(len(reach))]
    latest = [np.inf, np.zeros(len(reach))]

    def evaluate(inputs: dict[str, float]) -> dict[str, float]:
        latent = np.clip([inputs[name] for name in names], -reach, reach)
        latest[:] = case.cost(latent), latent
        return {"cost": latest[0]}

    variables = {name: [-bound, bound] for name, bound in zip(names, bounds, strict=True)}
    generator = ExtremumSeekingGenerator(
        vocs=VOCS(variables=variables, objectives={"cost": "MINIMIZE"}),
        k=XOPT_GAINS.gain,
        oscillation_size=np.min(amplitude),
        decay_rate=XOPT_GAINS.decay,
    )
    optimiser = Xopt(generator=generator, evaluator=Evaluator(function=evaluate))
    optimiser.evaluate_data(dict.fromkeys(names, 0.0))
    for _ in range(XOPT_GAINS.steps):
        if latest[0] <= case.goal:
            break
        optimiser.step()
    return case, latest[1]
