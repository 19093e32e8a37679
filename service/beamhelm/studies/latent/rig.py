"""A model's beamline with simulated diagnostics, and the configuration that describes them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from beamhelm.core.arrays import Floats
from beamhelm.core.beam import Beam, Cloud, E, X, Y, Z
from beamhelm.loops.latent.config import INCOMING, LatentLoop
from beamhelm.loops.latent.diagnostics import Camera, IncomingCamera, Measurement, Spectrum, Switch
from beamhelm.loops.latent.models.model import LatentModel
from beamhelm.physics.camera import Screen, shoot_spot, spot_screen
from beamhelm.physics.instruments import spans
from beamhelm.physics.spectrometer import Spectrometer

Signals = Mapping[str, NDArray[Any]]
"""What each diagnostic that is in use delivers for one pulse."""

# As shares of each quantity's spread over the training beams.
_SCALAR_NOISE = 0.1
# A resolution is known far less well than a scale: to 10%, where that is known to 0.5%.
_BLUR_PER_SIZE_ERROR = 20
# A readback's noise, over the rms of its input's range: 0.002° for a phase that varies by ±1°.
_READBACK_NOISE = 0.0035
_SPOT_PX = 256
MEASURED_TILT_ERROR = 0.003
_CALIBRATION = ("pixel_m", "streak", "dispersion_m", "energy_ev", "reference_px", "origin_px")


@dataclass(frozen=True)
class Truth:
    settings: Floats
    beam: Beam
    clouds: Sequence[Cloud] | None = None
    """The particles at each place, if they are known."""


class Rig:
    """A camera at each TCAV, a spectrum at each spectrometer, and a toroid and BPM at the start."""

    def __init__(self, model: LatentModel, exact: bool = True) -> None:
        """Unless `exact`, calibrations are as wrong as a configuration's defaults allow."""
        self._errors: dict[str, Any] = {"size_error": 0.0, "energy_error": 0.0} if exact else {}
        self.model, line = model, model.card.beamline
        centroid, size, scalars = model.moments(model.examples)
        span, self._names = list(spans(line, centroid, size).values()), line.place_names
        self.cameras = {f"TCAV-{self._names[at]}": (at, span[at].screen) for at in line.tcavs}
        self.spectra = {
            f"spectrum-{self._names[at]}": (at, span[at].spectrometer) for at in line.spectrometers
        }
        least = 1e-3 * _scalars(size, scalars).mean(axis=0)
        spread = _scalars(centroid, scalars).std(axis=0) + least
        self.scalars = dict(zip(("x", "y", "charge"), _SCALAR_NOISE * spread, strict=True))
        """The noise of each scalar measurement."""
        self.readbacks = {
            f"{one.name}-readback": Measurement(
                pv=f"{one.name}:RB",
                input=one.name,
                noise=_READBACK_NOISE * rms,
                screen_in=Switch(pv=f"{one.name}:IN"),
            )
            for one, rms in zip(model.inputs.inputs, model.inputs.rms, strict=True)
            if not (one.slow or one.transverse or one.in_image)
        }
        """The readbacks of the RF and the charge. They are not in the default configuration."""
        pixel_m, middle_px = 2 * line.image_half_width_m / _SPOT_PX, _SPOT_PX / 2
        self._spot_screen = spot_screen(pixel_m, (middle_px, middle_px), (_SPOT_PX, _SPOT_PX))
        self._config = LatentLoop(
            cameras={name: self._camera(name, *one) for name, one in self.cameras.items()},
            spectra={name: self._spectrum(name, *one) for name, one in self.spectra.items()},
            measurements={
                name: Measurement(**self._common(name, 0), pv=name, quantity=name, noise=noise)
                for name, noise in self.scalars.items()
            },
        )

    @property
    def incoming(self) -> IncomingCamera:
        """A camera that just covers the model's window. It is not in the default configuration."""
        return IncomingCamera(
            prefix=f"{INCOMING}:",
            screen_in=Switch(pv=f"{INCOMING}:IN"),
            rows=_SPOT_PX,
            columns=_SPOT_PX,
            pixel_m=self._spot_screen.calibration.pixel_m,
            axis_px=(_SPOT_PX / 2, _SPOT_PX / 2),
        )

    def config(self, **changes: Any) -> LatentLoop:
        return self._config.model_copy(update=changes)

    def render(
        self, truth: Truth, names: Collection[str], site: int, rng: np.random.Generator
    ) -> Signals:
        """Each `site` has calibration errors of its own, as large as the configuration says."""
        errors = iter(
            np.random.default_rng(site).standard_normal((len(self._config.diagnostics), 5))
        )
        beam, signals = truth.beam, dict[str, NDArray[Any]]()
        for (name, (place, screen)), error in zip(self.cameras.items(), errors, strict=False):
            if name in names:
                actual = _miscalibrated_screen(screen, self._config.cameras[name], error)
                signals[name] = _shoot(actual, truth, place, rng).view(np.int16).ravel()
        for (name, (place, monitor)), error in zip(self.spectra.items(), errors, strict=False):
            if name in names:
                monitor = _miscalibrated_monitor(monitor, self._config.spectra[name], error)
                signals[name] = monitor.shoot(beam, place, rng)
        true = _scalars(beam.centroid, beam.scalars)
        for (name, noise), value in zip(self.scalars.items(), true, strict=True):
            if name in names:
                signals[name] = np.array(rng.normal(value, noise))
        inputs, offsets = self.model.inputs, np.random.default_rng([site, 1])
        settings = dict(zip(self.model.beamline.input_names, truth.settings, strict=True))
        for name, one in self.readbacks.items():
            offset = offsets.normal(0, inputs.rms[inputs.index(str(one.input))])
            if name in names:
                signals[name] = np.array(rng.normal(settings[str(one.input)] - offset, one.noise))
        if INCOMING in names:
            half_width_m = self.model.beamline.image_half_width_m
            frame = shoot_spot(self._spot_screen, beam.image, half_width_m, rng)
            signals[INCOMING] = frame.view(np.int16).ravel()
        return signals

    def _common(self, name: str, place: int) -> dict[str, Any]:
        return {"place": self._names[place], "screen_in": Switch(pv=f"{name}:IN")}

    def _camera(self, name: str, place: int, screen: Screen) -> Camera:
        calibration = screen.calibration
        return Camera(
            **self._common(name, place),
            **{key: getattr(calibration, key) for key in _CALIBRATION},
            **self._errors,
            tilt_error=0.0 if self._errors else MEASURED_TILT_ERROR,
            prefix=f"{name}:",
            rows=screen.shape[0],
            columns=screen.shape[1],
            blur_px=calibration.blur_px,
        )

    def _spectrum(self, name: str, place: int, monitor: Spectrometer) -> Spectrum:
        axis: dict[str, Any] = {
            "first_ev": monitor.first_ev,
            "step_ev": monitor.step_ev,
            "blur_ev": monitor.blur_ev,
        }
        return Spectrum(**self._common(name, place), pv=name, **axis, **self._errors)


def _scalars(centroid: Floats, scalars: Floats) -> Floats:
    return np.stack([centroid[..., 0, X], centroid[..., 0, Y], scalars[..., 0, 0]], axis=-1)


def _shoot(
    screen: Screen, truth: Truth, place: int, rng: np.random.Generator
) -> NDArray[np.uint16]:
    if truth.clouds is None:
        return screen.shoot(truth.beam, place, rng)
    cloud = truth.clouds[place]
    energy_ev = cloud.coordinates[E].astype(np.float64) + cloud.energy_ev
    return screen.shoot_particles(cloud.coordinates[Z], energy_ev, rng)


def _miscalibrated_screen(screen: Screen, camera: Camera, error: Floats) -> Screen:
    nominal = screen.calibration
    blur_x, blur_y = nominal.blur_px * np.exp(_BLUR_PER_SIZE_ERROR * camera.size_error * error[3:])
    actual = replace(
        nominal,
        streak=nominal.streak * (1 + np.hypot(camera.size_error, camera.tilt_error) * error[0]),
        dispersion_m=nominal.dispersion_m * (1 + camera.size_error * error[1]),
        energy_ev=nominal.energy_ev * (1 + camera.energy_error * error[2]),
        blur_px=(blur_x, blur_y),
    )
    return replace(screen, calibration=actual)


def _miscalibrated_monitor(
    monitor: Spectrometer, spectrum: Spectrum, error: Floats
) -> Spectrometer:
    middle = (monitor.low_ev + monitor.high_ev) / 2 * (1 + spectrum.energy_error * error[0])
    half = (monitor.high_ev - monitor.low_ev) / 2 * (1 + spectrum.size_error * error[1])
    return replace(monitor, low_ev=middle - half, high_ev=middle + half)
