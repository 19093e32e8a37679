"""A latent loop's tracker, on one camera's frames in memory."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import ValidationError

from beamhelm.core.camera import BadFrame
from beamhelm.core.config.model import explain
from beamhelm.core.errors import BeamhelmError, user_errors
from beamhelm.core.proposal import Estimate, Picture
from beamhelm.loops.latent.assembly import model_of
from beamhelm.loops.latent.config import LatentLoop
from beamhelm.loops.latent.offline import FrameTracker
from beamhelm.loops.latent.pictures import projections


class BeamTracker:
    """The camera at `place`, with the keys of a camera's table as numbers.

    `model` is a trained bundle; unset, the shipped FACET-II one. With `tracker="none"` there is
    no model, and an estimate holds only the `camera:measured:...` quantities.
    """

    def __init__(
        self,
        place: str = "",
        *,
        model: Path | str | None = None,
        tracker: str = "auto",
        **camera: Any,
    ) -> None:
        tables = {"cameras": {"camera": {"place": place, "prefix": "memory:", **camera}}}
        try:
            loop = LatentLoop.model_validate({"tracker": tracker, "model": model, **tables})
        except ValidationError as error:
            raise BeamhelmError(explain(error).replace("cameras.camera.", "")) from error
        with user_errors():
            self._model = model_of(loop)
        self._tracker = FrameTracker(self._model, loop, "camera")
        self.places = list(self._model.beamline.place_names) if self._model else []

    def track(self, frame: ArrayLike, time_s: float = 0.0) -> Estimate:
        """Fit raw counts, [row, column], from the last estimate, which fades as `time_s` passes."""
        counts = np.asarray(frame)
        if counts.ndim != 2 or counts.dtype.kind not in "iuf":
            raise BeamhelmError(
                f"a frame is a 2D array of counts, not {counts.dtype}{counts.shape}"
            )
        result = self._tracker.track(counts, time_s)
        if isinstance(result, BadFrame):
            raise BeamhelmError(f"the frame is refused: {result}")
        return result

    def measure_tilt(
        self, frames: Iterable[ArrayLike], other_crossing: Iterable[ArrayLike]
    ) -> None:
        """Compare one beam at both zero crossings, and remove its x-z tilt from later frames."""
        self._tracker.measure_tilt(map(np.asarray, frames), map(np.asarray, other_crossing))

    def projections(self, estimate: Estimate, place: str) -> list[Picture]:
        """The 15 two-dimensional projections of the estimated beam, at any of `places`."""
        if self._model is None or place not in self.places:
            raise BeamhelmError(
                f"the model has no place {place!r}; it has {', '.join(self.places) or 'none'}"
            )
        latent = np.atleast_1d(estimate.quantities["latent"].value)
        return projections(self._model, latent, self.places.index(place))
