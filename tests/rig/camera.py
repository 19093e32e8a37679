"""A latent loop's camera, handed frames directly."""

from dataclasses import asdict

from beamhelm.core.snapshot import Waveform
from beamhelm.loops.latent.config import Camera
from beamhelm.loops.latent.tcav import TcavCamera


def camera_for(calibration, **keys):
    return TcavCamera("cam", Camera(image="pva://CAM", **asdict(calibration) | keys), 0)


def read(camera, frame, stamp_s=0.0, **values):
    return camera.read(Waveform(frame, stamp_s), camera.constants | values)


def measure(frame, calibration):
    """The view that a tracker would be given, or the refusal."""
    return read(camera_for(calibration), frame).observation
