"""Names the input that moved, when the beam changes from one pulse to the next."""

from collections.abc import Callable

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.checkpointed import Checkpointed
from beamhelm.loops.latent.models.model import LatentModel
from beamhelm.loops.latent.trackers.algebra import identity, solve
from beamhelm.loops.latent.trackers.fit import Fit

# Chi-squared: what a step must explain, and how near to the best another input is also named.
_CLEAR, _AS_LIKELY = 20.0, 2.0
_SHOWN_FOR_S = 600.0


class StepFinder(Checkpointed):
    """Tests each input as the only one that stepped, against the jitter of all the others."""

    checkpointed = ("_before", "_diagnostics", "_time_s", "_found")

    def __init__(self, model: LatentModel, correlation: Callable[[float], float]) -> None:
        self._inputs, self._correlation = model.inputs, correlation
        self._before: Floats | None = None
        """The last pulse's point, and its standardised readbacks."""
        self._diagnostics: list[str] = []
        self._time_s = 0.0
        self._found: tuple[float, str] | None = None

    def watch(self, fit: Fit, time_s: float) -> None:
        prior = fit.problem.prior
        now = np.array([fit.point, prior.standardised])
        diagnostics = sorted([*fit.problem.evidence.spans, *prior.readbacks])
        if self._inputs.exact and self._before is not None and diagnostics == self._diagnostics:
            jitter = 2 * (1 - self._correlation(time_s - self._time_s))
            if moved := self._name(fit, now - self._before, jitter):
                self._found = time_s, moved
        self._before, self._diagnostics, self._time_s = now, diagnostics, time_s

    def remark(self, time_s: float) -> str:
        if self._found is None or not 0 <= time_s - self._found[0] < _SHOWN_FOR_S:
            return ""
        return f"{time_s - self._found[0]:.0f} s ago {self._found[1]}"

    def _name(self, fit: Fit, changes: Floats, jitter: float) -> str:
        """`changes` are the point's and the readbacks', and `jitter` the variance of either."""
        inputs, (change, read) = self._inputs, changes
        if (read**2).max() > _CLEAR * jitter:
            stepped = np.flatnonzero(read**2 > _CLEAR * jitter).tolist()
            return " and ".join(self._moved(at, read[at]) for at in stepped)
        # A fit follows a step in full only along the directions that it sees.
        follows = identity(len(change)) - fit.covariance
        noise = follows @ (jitter * follows + fit.covariance / 2) + 1e-3 * identity(len(change))
        weighted = solve(noise, follows)
        pulls, precisions = change @ weighted, (follows * weighted).sum(axis=0) + 0.5
        scores = pulls**2 / precisions
        if scores.max() < _CLEAR:
            return ""
        sizes = pulls / precisions * np.diag(inputs.from_latent @ fit.problem.prior.basis)
        likely = [at for at in np.argsort(-scores)[:3] if scores[at] > scores.max() - _AS_LIKELY]
        return ", or ".join(self._moved(at, sizes[at]) for at in likely)

    def _moved(self, at: int, standardised: float) -> str:
        one = self._inputs.inputs[at]
        return f"{one.name} moved by {standardised * self._inputs.rms[at]:+.2g} {one.unit}".strip()
