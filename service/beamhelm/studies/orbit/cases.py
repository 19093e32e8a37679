"""The situations in which controllers are scored, and who competes in each."""

from dataclasses import dataclass, replace
from typing import Literal

from beamhelm.loops.feedback.config import DEFAULT_CUT, DEFAULT_GAIN
from beamhelm.loops.orbit.learned.model import PAPER_CONTROLLERS
from beamhelm.physics.ring.errors import HARD_SCALE
from beamhelm.studies.orbit.ensembles import STEPS

FAULT_M = 2e-3
"""The size of a BPM's jump, and the peak of a real distortion."""
MASKED_FRACTION = 0.1

FIRST_STEP_GAIN = 0.97
"""SVD's best for the median first step on Elettra 2.0; 0.94 ties with it within the scatter."""


@dataclass(frozen=True)
class Contender:
    name: str
    controller: str
    gain: float = DEFAULT_GAIN
    cut: float = DEFAULT_CUT
    steps: int | None = None
    """Fewer than its case allows, for one that competes in the first step alone."""


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    entrants: tuple[Contender, ...]
    steps: int
    lifted: bool = False
    """No step limit, travel limit or soft start. Otherwise they are as `init` leaves them."""
    error_scale: float = 1.0
    limit_rad: float | None = None
    tunes: tuple[float, float] | None = None
    twist: Literal["", "masked", "jump", "distortion"] = ""
    stop_early: bool = False
    """End a run once it has reached the floor."""


def _own(*names: str) -> tuple[Contender, ...]:
    return tuple(Contender(name, name) for name in names)


def _svd(
    *gains: float, cut: float = DEFAULT_CUT, steps: int | None = None
) -> tuple[Contender, ...]:
    suffix = f", cut {cut:g}" if cut != DEFAULT_CUT else ""
    return tuple(
        Contender(f"svd, gain {gain:g}{suffix}", "svd", gain, cut, steps) for gain in gains
    )


_TUNED = Contender("svd", "svd", FIRST_STEP_GAIN)
_OURS = _own("least-squares", "auto")

USUAL = Case(
    "usual",
    "Usual machines",
    (_TUNED, *_svd(DEFAULT_GAIN), *_own("least-squares", *PAPER_CONTROLLERS, "neural", "auto")),
    STEPS,
    lifted=True,
)

FULL = (
    replace(
        USUAL,
        entrants=(
            *USUAL.entrants,
            *_svd(0.7, 0.9, 1.0),
            *_svd(0.85, 0.88, 0.94, steps=1),
            *_svd(FIRST_STEP_GAIN, cut=0.03, steps=1),
        ),
    ),
    Case(
        "hard",
        f"Hard machines, with {HARD_SCALE:g} times the magnet errors",
        (*_svd(0.15, 0.3, 0.5, 0.7, 1.0), *_own("least-squares", "neural", "auto")),
        40,
        lifted=True,
        error_scale=HARD_SCALE,
        stop_early=True,
    ),
    Case(
        "hard-in-service",
        "Hard machines, as in service",
        (*_svd(0.5, 1.0), *_OURS),
        40,
        error_scale=HARD_SCALE,
        stop_early=True,
    ),
    Case(
        "saturated",
        "Correctors limited to 70 µrad",
        (
            *_svd(0.5, 1.0),
            *(_svd(0.5, cut=cut)[0] for cut in (0.035, 0.042, 0.05, 0.06, 0.1)),
            *_OURS,
        ),
        20,
        limit_rad=70e-6,
    ),
    Case("jump", "One BPM jumps by 2 mm", (*_svd(0.5), *_OURS), 12, twist="jump"),
    Case(
        "distortion",
        "A magnet moves, and distorts the orbit by 2 mm",
        (*_svd(0.5), *_OURS),
        30,
        twist="distortion",
        stop_early=True,
    ),
    Case(
        "tunes",
        "Tunes moved to .08 / .29",
        (*_svd(0.35, 0.4, 0.5, 1.0), *_OURS),
        40,
        tunes=(0.08, 0.29),
        stop_early=True,
    ),
    Case(
        "masked",
        "A tenth of the BPMs masked, and the correctors starting at random kicks",
        (_TUNED, *_own("paper-cnn", "neural", "auto")),
        1,
        lifted=True,
        twist="masked",
    ),
)
