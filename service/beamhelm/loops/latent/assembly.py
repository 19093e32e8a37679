"""A latent loop's configuration, as wiring and a policy. Only `paper-cnn` loads torch."""

from beamhelm.core.errors import BeamhelmError
from beamhelm.core.protocols import Parts
from beamhelm.core.wiring import Wiring
from beamhelm.loops.latent.bulletins import Bulletins
from beamhelm.loops.latent.calibrating import Calibrator, phase_actuators
from beamhelm.loops.latent.config import INCOMING, LatentLoop
from beamhelm.loops.latent.diagnostics import (
    Camera,
    CurrentProfile,
    Imager,
    IncomingCamera,
    Measurement,
    Spectrum,
)
from beamhelm.loops.latent.incoming import IncomingMonitor
from beamhelm.loops.latent.instruments import Instrument, Monitor, ProfileMonitor, SpectrumMonitor
from beamhelm.loops.latent.models.loading import load_model
from beamhelm.loops.latent.models.model import LatentModel
from beamhelm.loops.latent.plans import LatentPlans
from beamhelm.loops.latent.policy import LatentPolicy
from beamhelm.loops.latent.tcav import TcavCamera
from beamhelm.loops.latent.tracking import ModelTracking
from beamhelm.store.frames import read_dark


def assemble(config: LatentLoop) -> Parts:
    return assemble_with(config, model_of(config))


def model_of(config: LatentLoop) -> LatentModel | None:
    return None if config.tracker == "none" else load_model(config.model)


def assemble_with(config: LatentLoop, model: LatentModel | None) -> Parts:
    instruments = [make_instrument(name, config, model) for name in config.diagnostics]
    tracking = ModelTracking(model, config) if model else None
    policy = LatentPolicy(config, instruments, tracking)
    for key in config.outputs.keys() - policy.specs.keys():
        endings = ", ".join(dict.fromkeys(one.rpartition(":")[2] for one in policy.specs))
        raise BeamhelmError(
            f"outputs: there is no quantity {key!r}; most begin with PLACE: or NAME:measured:, "
            f"and they end in {endings}"
        )
    calibrator = Calibrator(policy)
    handlers, bulletins = dict(calibrator.handlers), None
    if model and tracking:
        bulletins = Bulletins(model, tracking)
        handlers |= {"forget": tracking.forget, "plan": LatentPlans(model, bulletins).plan}
    wiring = Wiring(
        sensors=tuple(sensor for one in instruments for sensor in one.sensors.values()),
        actuators=phase_actuators(config),
        parked=True,
        waveforms={one.name: one.waveform for one in instruments if one.waveform},
        cameras={name: camera.every_shot for name, camera in config.cameras.items()}
        | ({INCOMING: False} if config.incoming else {}),
        outputs=config.outputs,
    )
    return Parts(
        wiring,
        policy,
        model.digest if model else "",
        quantities=policy.specs,
        places=model.beamline.place_names if model else (),
        instruments={name: one.place for name, one in config.diagnostics.items()},
        pictures=policy.pictures,
        handlers=handlers,
        bulletin=bulletins.after if bulletins else None,
        learned=tracking.learner if tracking else None,
        kept=calibrator,
    )


def make_instrument(name: str, loop: LatentLoop, model: LatentModel | None) -> Instrument:
    config, places = loop.diagnostics[name], model.beamline.place_names if model else []
    dark = read_dark(config.dark) if isinstance(config, Imager) and config.dark else None
    if model and isinstance(config, IncomingCamera):
        return IncomingMonitor(name, config, model.card, dark)
    if model and isinstance(config, Measurement) and config.input:
        return Monitor(name, config, 0, model.columns)
    if model and config.place not in places:
        problem = f"the model has no place {config.place!r}" if config.place else "give its place"
        raise BeamhelmError(f"{name}: {problem}; the model's places are {', '.join(places)}")
    place = places.index(config.place) if model else 0
    if isinstance(config, Camera):
        return TcavCamera(name, config, place, dark)
    if isinstance(config, Spectrum):
        return SpectrumMonitor(name, config, place)
    if isinstance(config, CurrentProfile):
        return ProfileMonitor(name, config, place)
    assert model, "the configuration refuses measurements without a model"
    assert isinstance(config, Measurement)
    return Monitor(name, config, place, model.columns)
