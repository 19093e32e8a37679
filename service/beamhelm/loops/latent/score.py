"""A loop's record on the site's own beam, as published quantities."""

import numpy as np

from beamhelm.core.proposal import Quantity, QuantitySpec
from beamhelm.loops.latent.trackers.learner import Learner

SCORE_SPECS = {
    "score:shots": QuantitySpec("", 1, "Shots that have been learned from"),
    "score:frames": QuantitySpec("", 1, "Frames compared with a prediction"),
    "score:last_error": QuantitySpec("", 1, "Relative error of the last length"),
    "score:error": QuantitySpec("", 1, "Median relative error of the length"),
    "score:coverage": QuantitySpec("", 1, "Share inside the predicted interval"),
}


def score_quantities(learner: Learner) -> dict[str, Quantity]:
    """Each frame's bunch length against the one predicted without it, over the latest frames."""
    errors, covered = learner.record.T
    counts = [Quantity(float(count)) for count in (learner.lessons.shots, learner.scored)]
    figures = [Quantity(0.0, label="withheld")] * 3
    if len(errors):
        figures = [Quantity(float(x)) for x in (errors[-1], np.median(abs(errors)), covered.mean())]
    return dict(zip(SCORE_SPECS, [*counts, *figures], strict=True))
