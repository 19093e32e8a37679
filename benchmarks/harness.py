"""Times Beamhelm and a peer on the same work, in turns, and checks that their answers agree."""

import importlib
import resource
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

HEADER = """\
| Work | Peer | Beamhelm | Peer's time | Ratio (range) | CPU ratio | Target |
|---|---|---|---|---|---|---|"""
FIGURES_HEADER = """\
| Measure | Result | Target |
|---|---|---|"""


class Timing(NamedTuple):
    """The mean of one round, for one piece of work."""

    wall_s: float
    cpu_s: float


@dataclass(frozen=True)
class Comparison:
    work: str
    peer: str
    ours: Sequence[Timing]
    theirs: Sequence[Timing]
    """Round by round, beside `ours`."""
    target: float | None = None

    def ratios(self, clock: str = "wall_s") -> list[float]:
        pairs = zip(self.ours, self.theirs, strict=True)
        return [getattr(them, clock) / max(getattr(us, clock), 1e-9) for us, them in pairs]

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios())

    def __str__(self) -> str:
        times = (statistics.median(t.wall_s for t in side) for side in (self.ours, self.theirs))
        return _line(
            self.work,
            self.peer,
            *map(duration, times),
            f"{self.ratio:.1f}× ({min(self.ratios()):.1f} to {max(self.ratios()):.1f})",
            f"{statistics.median(self.ratios('cpu_s')):.1f}×",
            _verdict(f"{self.target:g}×", self.ratio >= self.target) if self.target else "",
        )


@dataclass(frozen=True)
class Figure:
    """A result that has no peer, such as a rate or a size."""

    measure: str
    result: str
    target: str = ""
    met: bool = True

    def __str__(self) -> str:
        return _line(self.measure, self.result, self.target and _verdict(self.target, self.met))


def results_of(name: str, quick: bool) -> list[Comparison | Figure]:
    results = []
    for result in importlib.import_module(f"benchmarks.bench_{name}").run(quick):
        print(result, file=sys.stderr, flush=True)
        results.append(result)
    return results


def compare(
    work: str,
    peer: str,
    ours: Callable[[Any], Any],
    theirs: Callable[[Any], Any],
    cases: Sequence[Any],
    agree: Callable[[Any, Any], Any],
    *,
    target: float | None = None,
    rounds: int = 7,
    warm_up: bool = True,
) -> Comparison:
    """In each round both sides do every case, and they take turns to go first.

    `agree(our_answer, their_answer)` must be true of every case in every round.
    """
    if warm_up:
        ours(cases[0]), theirs(cases[0])
    timings: tuple[list[Timing], list[Timing]] = ([], [])
    for round_ in range(rounds):
        answers = {}
        for side in (round_ % 2, 1 - round_ % 2):
            timing, answers[side] = timed((ours, theirs)[side], cases)
            timings[side].append(timing)
        for index, pair in enumerate(zip(answers[0], answers[1], strict=True)):
            if not agree(*pair):
                raise AssertionError(f"{work}: Beamhelm and {peer} disagree on case {index}")
    return Comparison(work, peer, *timings, target)


def timed(work: Callable[[Any], Any], cases: Sequence[Any]) -> tuple[Timing, list[Any]]:
    wall_s, cpu_s = time.perf_counter(), _cpu_s()
    answers = [work(case) for case in cases]
    wall_s, cpu_s = time.perf_counter() - wall_s, _cpu_s() - cpu_s
    return Timing(wall_s / len(cases), cpu_s / len(cases)), answers


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= 0.9995 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def _cpu_s() -> float:
    """This process's, and that of the children it has waited for."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _verdict(target: str, met: bool) -> str:
    return f"{target}, {'met' if met else '**missed**'}"


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"
