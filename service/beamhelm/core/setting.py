"""A value that `beamhelm set` can change while the loop runs."""

from pydantic import BaseModel, ConfigDict

from beamhelm.core.errors import RefusedError

LARGEST = 1e30
"""Far beyond any real setting, and its square is still finite."""


class Setting(BaseModel):
    model_config = ConfigDict(frozen=True)

    configured: float | str
    description: str = ""
    bounds: tuple[float, float] | None = (-LARGEST, LARGEST)
    """The lowest and highest number that it takes. None if it takes only words."""
    words: tuple[str, ...] = ()
    """What it takes besides numbers, such as `auto`."""
    unit: str = ""

    def checked(self, key: str, value: float | str) -> float | str:
        if isinstance(value, str) and value.casefold() in self.words:
            return value.casefold()
        if self.bounds and not isinstance(value, str) and self.bounds[0] <= value <= self.bounds[1]:
            return value
        numbers = ["a number from {:g} to {:g}".format(*self.bounds)] if self.bounds else []
        raise RefusedError(f"{key} takes {' or '.join([*numbers, *self.words])}, not {value!r:.40}")
