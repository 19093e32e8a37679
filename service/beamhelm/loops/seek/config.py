"""The keys of a seek loop."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from beamhelm.core.config.loop import LoopConfig
from beamhelm.core.config.model import ConfigPath, PvName, Strict


class CostPv(Strict):
    """A number to minimise."""

    pv: PvName
    """It must update with every shot."""
    target: float | None = None
    """Minimise the distance from this value, in the PV's unit, rather than the value itself."""


class TargetImage(Strict):
    """The (z,E) that the beam should have. Centroids are ignored; shapes and sizes count."""

    prefix: PvName
    """A latent loop's PVs at its last place, up to `phase_space`: `BH:latent:IP:`."""
    file: ConfigPath
    """A clean density in any format that `beamhelm frame` reads: E up the rows, z along them."""
    pixel_z_m: PositiveFloat
    """The step in z from one column to the next."""
    pixel_energy_ev: PositiveFloat
    """The step in energy from one row to the next."""


class SeekLoop(LoopConfig):
    """Moves setpoints by bounded extremum seeking. It needs no model of what they do."""

    kind: Literal["seek"] = "seek"
    knobs: ConfigPath
    """A table with the columns name, pv, readback_pv, unit, min, max, max_step."""
    cost: CostPv | None = None
    """Give this or `image`."""
    image: TargetImage | None = None
    """Give this or `cost`."""
    gain: PositiveFloat
    """Radians of dither phase per unit of cost. About 1 over the change that the dither makes."""
    amplitude: Annotated[float, Field(gt=0, le=0.25)] = 0.05
    """The dither's radius, as a fraction of each knob's half range."""
    dither: Literal["cosine", "square"] = "cosine"
    """The dither's waveform."""
    average: Annotated[int, Field(ge=1, le=1000)] = 3
    """The fresh shots on which each step is judged."""
    settles: bool = True
    """The dither dies away at an optimum and returns when the cost moves. False is the paper's
    method, which dithers for ever."""

    @model_validator(mode="after")
    def _one_cost(self) -> Self:
        if (self.cost is None) == (self.image is None):
            raise ValueError("give one of cost and image")
        return self
