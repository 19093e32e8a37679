"""A latent loop's configuration, as wiring and a policy. Loads no torch."""

from beamhelm.core.errors import BeamhelmError
from beamhelm.core.protocols import Parts
from beamhelm.core.wiring import Wiring
from beamhelm.loops.latent.config import Camera, LatentLoop
from beamhelm.loops.latent.instruments import Instrument
from beamhelm.loops.latent.models.loading import load_model
from beamhelm.loops.latent.models.model import LatentModel
from beamhelm.loops.latent.policy import LatentPolicy
from beamhelm.store.frames import read_dark


def assemble(config: LatentLoop) -> Parts:
    return assemble_with(config, load_model(config.model))


def assemble_with(config: LatentLoop, model: LatentModel) -> Parts:
    instruments = make_instruments(config, model)
    policy = LatentPolicy(model, config, instruments)
    specs = policy.tracking.specs
    for key in config.outputs.keys() - specs.keys():
        names = ", ".join(model.columns.quantities)
        raise BeamhelmError(
            f"outputs: there is no quantity {key!r}; there are latent, residual, "
            f"and PLACE: followed by {names}, current_profile or z"
        )
    wiring = Wiring(
        sensors=tuple(sensor for one in instruments for sensor in one.sensors.values()),
        waveforms={one.name: one.waveform for one in instruments if one.waveform},
        outputs=config.outputs,
    )
    places = model.card.beamline.place_names
    return Parts(
        wiring,
        policy,
        model.digest,
        quantities=specs,
        places=places,
        pictures=policy.tracking.pictures,
    )


def make_instruments(config: LatentLoop, model: LatentModel) -> list[Instrument]:
    return [
        Instrument(
            name,
            one,
            model.columns,
            read_dark(one.dark) if isinstance(one, Camera) and one.dark else None,
        )
        for name, one in config.diagnostics.items()
    ]
