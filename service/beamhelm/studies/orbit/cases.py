"""The situations in which controllers are scored, and which controllers run in each."""

import fnmatch
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from beamhelm.core.errors import BeamhelmError
from beamhelm.loops.feedback.config import DEFAULT_CUT, DEFAULT_GAIN
from beamhelm.loops.orbit.learned.model import PAPER_CONTROLLERS
from beamhelm.physics.ring.errors import BPM_OFFSET_M, HARD_SCALE
from beamhelm.studies.orbit.ensembles import STEPS

FAULT_M = 2e-3
"""The size of a BPM's jump, and the peak of a real distortion."""
MASKED_FRACTION = 0.1
UNTRAINED = "untrained"
"""`auto`, with the nominal optics in place of its network."""

FIRST_STEP_GAIN = 0.97
"""SVD's best for the median first step on Elettra 2.0; 0.94 ties with it within the scatter."""


@dataclass(frozen=True)
class Contender:
    name: str
    controller: str
    gain: float | Literal["auto"] = DEFAULT_GAIN
    cut: float = DEFAULT_CUT
    steps: int | None = None
    """Set if it makes fewer steps than its case allows, as when only its first step is scored."""
    damped: bool = True


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    contenders: tuple[Contender, ...]
    steps: int
    lifted: bool = False
    """No step limit, travel limit or soft start. Otherwise they are as `init` leaves them."""
    error_scale: float = 1.0
    offsets_m: float = BPM_OFFSET_M
    limit_rad: float | None = None
    tunes: tuple[float, float] | None = None
    fault: Literal["", "masked", "jump", "distortion"] = ""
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
_SELF_TUNING = Contender("least-squares, gain auto", "least-squares", "auto")
_OURS = (*_own("least-squares"), _SELF_TUNING, *_own("auto"))

USUAL = Case(
    "usual",
    "Usual machines",
    (_TUNED, *_svd(DEFAULT_GAIN), *_own("least-squares", *PAPER_CONTROLLERS, "neural", "auto")),
    STEPS,
    lifted=True,
)


def _with_offsets(offsets_um: int) -> tuple[Case, Case]:
    name, title = f"offsets-{offsets_um}", f"BPM offsets of {offsets_um} µm"
    in_service = Case(
        f"{name}-in-service",
        f"{title}, as in service",
        (*_svd(0.5, 1.0), *_OURS, *_own(UNTRAINED)),
        40,
        offsets_m=1e-6 * offsets_um,
        stop_early=True,
    )
    first_step = (*_svd(0.85, 0.88, 0.91, 0.94, 0.97, 1.0), *_own("auto", UNTRAINED))
    lifted = Case(name, title, first_step, 1, lifted=True, offsets_m=in_service.offsets_m)
    return lifted, in_service


FULL = (
    replace(
        USUAL,
        contenders=(
            *USUAL.contenders,
            *_svd(0.7, 0.9, 1.0),
            *_svd(0.85, 0.88, 0.94, steps=1),
            *_svd(FIRST_STEP_GAIN, cut=0.03, steps=1),
            *_own(UNTRAINED),
        ),
    ),
    *_with_offsets(20),
    *_with_offsets(100),
    *_with_offsets(200),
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
        (
            *_svd(0.5, 1.0),
            Contender("least-squares, no damping", "least-squares", damped=False),
            *_OURS,
        ),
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
    Case("jump", "One BPM jumps by 2 mm", (*_svd(0.5), *_OURS), 12, fault="jump"),
    Case(
        "distortion",
        "A magnet moves, and distorts the orbit by 2 mm",
        (*_svd(0.5), *_OURS),
        30,
        fault="distortion",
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
        fault="masked",
    ),
)


def named(patterns: Sequence[str]) -> list[Case]:
    names = [case.name for case in FULL]
    if unknown := [pattern for pattern in patterns if not fnmatch.filter(names, pattern)]:
        raise BeamhelmError(f"there is no case {unknown[0]!r:.40}; there are {', '.join(names)}")
    return [case for case in FULL if any(fnmatch.fnmatch(case.name, one) for one in patterns)]
