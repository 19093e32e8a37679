"""Compares how the sensors moved with what the matrix predicts for the actuators' moves.

Between two settled ticks, the residual is the change of the sensors less the predicted change.
Each possible fault is fitted to the residuals, and scored by the share that it explains.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from beamhelm.core.arrays import Floats, Ints, Mask, rms
from beamhelm.studies.postmortem.incident import Incident

MATRIX_ERROR = 0.35
"""A residual below this share of the predicted change is what any working matrix leaves."""
CONVINCING, TIE = 0.6, 0.03
"""The share that a fault must explain, and the difference of shares that decides nothing."""
MOST_STEPS = 20
MIN_SENSORS = 4
"""With fewer, a fault of one sensor cannot be told from any other."""

Culprit = Literal["device", "matrix", "outside", "unknown"]


@dataclass(frozen=True)
class Hypothesis:
    culprit: Culprit
    text: str
    score: float = 0.0
    of_a_sensor: bool = False


class Motion:
    """Arrays are steps by devices. Sensors are in multiples of their resolution."""

    def __init__(self, incident: Incident, response: Floats) -> None:
        self._wiring, self._terms = incident.wiring, incident.wiring.terms
        self._resolutions = incident.loop.guard.sensors.resolutions
        self._response = response / self._resolutions[:, None]
        ticks = _comparable_ticks(incident, self._response, self._resolutions)
        self.times_s: Floats = incident.times_s[ticks[1:]]
        self._moves = np.nan_to_num(np.diff(incident.part("setpoints")[ticks], axis=0))
        change = np.diff(incident.part("sensors")[ticks], axis=0) / self._resolutions
        self._known = np.isfinite(change) & incident.loop.overrides.sensors_on
        self._predicted = self._moves @ self._response.T * self._known
        self._residuals = np.where(self._known, change - self._predicted, 0.0)
        self._sizes, self._expected = _sizes(self._residuals), _sizes(self._predicted)
        quiet, usual = np.quantile(self._sizes, (0.1, 0.4)) if len(ticks) > 1 else (0.0, 0.0)
        self._noise = usual
        self._threshold = max(1.5 * usual, usual + 8 * (usual - quiet), 0.5)
        products = np.mean(self._residuals * self._predicted, axis=1)
        self._along = products / np.where(self._expected, self._expected, np.inf)
        """The part of each residual that lies along the prediction. It shows in more noise."""
        visible = (self._sizes > self._threshold) | (
            np.abs(self._along) > max(usual, self._threshold - usual)
        )
        self._odd: Mask = visible & (self._sizes > MATRIX_ERROR * self._expected)
        self._judged = bool(incident.settled[-1])
        """Whether the guard tripped on the response to its steps, rather than on a signal."""

    @property
    def onset_s(self) -> float | None:
        """When the sensors first moved in a way that the matrix does not account for."""
        return float(self.times_s[self._odd][0]) if self._odd.any() else None

    @property
    def steps(self) -> tuple[Floats, Floats]:
        """The size of each predicted change, and of the measured one along it, in SI."""
        finest = self._resolutions.min()
        return self._expected * finest, (self._expected + self._along) * finest

    @cached_property
    def disturbance(self) -> Floats | None:
        """How the sensors moved by themselves, in SI; None if they did not, or if our own steps
        were answered wrongly, which would falsify it."""
        if self._fault and self._fault.culprit == "matrix":
            return None
        if self._fault:
            steps = self._odd & (self._expected < 0.2 * self._sizes)
        elif self._odd.any():
            steps = self.times_s >= self.times_s[self._odd][0]
        else:
            steps = np.ones(len(self._odd), bool)
        total, moved = self._residuals[steps].sum(axis=0), self._predicted[steps].sum(axis=0)
        if not steps.any() or rms(total) <= max(2 * self._threshold, MATRIX_ERROR * rms(moved)):
            return None
        return np.where(self._known[steps].all(axis=0), total * self._resolutions, np.nan)

    def finding(self) -> Hypothesis | None:
        if self._fault or (disturbance := self.disturbance) is None:
            return self._fault
        squares = np.nan_to_num(disturbance / self._resolutions) ** 2
        worst = int(squares.argmax())
        if len(squares) >= MIN_SENSORS and squares[worst] > 0.8 * squares.sum():
            sensor = self._wiring.sensors[worst]
            return Hypothesis(
                "device",
                f"{sensor.name} moved by {sensor.show(disturbance[worst])} while the other "
                f"{self._terms.sensor}s did not, so its reading is probably wrong.",
                of_a_sensor=True,
            )
        text = f"Something else moved {self._terms.readings}: the loop's steps do not explain it."
        return Hypothesis("outside", text)

    def likeliest_actuator(self) -> str:
        """The actuator whose effect is most like the disturbance."""
        if self.disturbance is None:
            return ""
        known = np.isfinite(self.disturbance)
        change, columns = (self.disturbance / self._resolutions)[known], self._response[known]
        products, squares = change @ columns, np.sum(columns**2, axis=0) + 1e-300
        best = int(np.argmax(products**2 / squares))
        actuator, size = self._wiring.actuators[best], products[best] / squares[best]
        share = size * products[best] / (change @ change)
        if share < CONVINCING:
            return f"It is not like the effect of any one {self._terms.actuator}."
        return (
            f"Among the {self._terms.actuator}s it is most like a change of "
            f"{actuator.show(float(f'{size:.3g}'))} at {actuator.name}, which explains {share:.0%}."
        )

    @cached_property
    def _fault(self) -> Hypothesis | None:
        """A fault of the matrix or of one actuator, if the residuals follow our own steps."""
        if not self._odd.any():
            return None
        since_onset = self.times_s >= self.times_s[self._odd][0]
        steps = np.flatnonzero(self._odd | (since_onset & (self._expected > self._threshold)))
        steps = steps[-MOST_STEPS:]
        # A disturbance may have come first, and have set off the steps that went wrong.
        led = self._odd[steps] & (self._expected[steps] < 0.05 * self._sizes[steps])
        if len(steps) > 1 and led[0] and not led[1:].any():
            steps = steps[1:]
        if len(steps) < 2 and not self._expected[steps[0]] > 0.1 * self._sizes[steps[0]]:
            return None
        # A matrix that has just answered well is less likely to have failed than a device is.
        proven = (self._expected[~since_onset] > 3 * self._threshold).any()
        found = sorted(
            self._fits(steps),
            key=lambda one: -one.score - TIE * (proven and one.culprit == "device"),
        )
        if found and found[0].score > CONVINCING:
            best, *others = found
            rival = next((one for one in others if one.culprit != best.culprit), None)
            text = f"{best.text} This explains {min(best.score, 1):.0%} of what went unpredicted."
            if rival and rival.score > best.score - TIE:
                text += f" The readings fit another cause about as well: {rival.text}"
            return Hypothesis(best.culprit, text)
        follows = self._odd[steps] & (self._expected[steps] > 0.1 * self._sizes[steps])
        if (len(steps) > 1 or self._judged) and follows.mean() > 0.7:
            return Hypothesis(
                "matrix",
                f"The loop's steps moved {self._terms.readings} in another pattern than predicted, "
                f"and no single {self._terms.actuator} explains it. The matrix may no longer fit "
                "the machine: measure it again.",
            )
        return None

    def _fits(self, steps: Ints) -> Iterator[Hypothesis]:
        # Each step counts alike, so that one large disturbance cannot outweigh the rest.
        weights = 1 / np.maximum(self._sizes, MATRIX_ERROR * self._expected)[steps, None]
        residuals, known = self._residuals[steps] * weights, self._known[steps]
        noise = known.shape[1] * np.sum((self._noise * weights) ** 2)
        total = max(np.sum(residuals**2) - noise, 0.5 * np.sum(residuals**2))

        moves = self._moves[steps] * weights
        products = np.sum(moves * (residuals @ self._response), axis=0)
        squares = np.sum(moves**2 * (known @ self._response**2), axis=0) + 1e-300
        best = int(np.argmax(products**2 / squares))
        name, excess = self._wiring.actuators[best].name, products[best] / squares[best]
        text = f"{name} {_answer(1 + excess, 'polarity', 'calibration', 'supply')}."
        yield Hypothesis("device", text, excess * products[best] / total)

        explained, texts = 0.0, []
        for plane in dict.fromkeys(sensor.plane for sensor in self._wiring.sensors):
            rows = np.array([sensor.plane == plane for sensor in self._wiring.sensors])
            predicted = self._predicted[steps] * weights * rows
            product = np.sum(predicted * residuals)
            excess = product / (np.sum(predicted**2) + 1e-300)
            if abs(excess) > MATRIX_ERROR and excess * product > 0.05 * total:
                explained += excess * product
                where = f" in {plane}" if plane else ""
                texts.append(f"Every step{where} {_answer(1 + excess, 'sign', 'unit', 'unit')}.")
        if texts:
            text = " ".join(texts).replace("check its", "check the matrix's")
            yield Hypothesis("matrix", text, explained / total)


def _comparable_ticks(incident: Incident, response: Floats, resolutions: Floats) -> Ints:
    """The settled ticks; and the trip's own, if it moved far more than a step under way could."""
    ticks, last = np.flatnonzero(incident.settled), len(incident.records) - 1
    if not len(ticks) or ticks[-1] == last:
        return ticks
    move, change = (
        np.nan_to_num(incident.part(part)[last] - incident.part(part)[ticks[-1]])
        for part in ("setpoints", "sensors")
    )
    sudden = rms(response @ move) < 0.05 * rms(change / resolutions)
    return np.append(ticks, last) if sudden else ticks


def _answer(gain: float, if_reversed: str, if_scaled: str, if_dead: str) -> str:
    if abs(gain) < 0.2:
        return f"had next to no effect ({gain:.2f} of the predicted one); check its {if_dead}"
    if gain < 0:
        return f"acted the wrong way ({gain:.2f} times the prediction); check its {if_reversed}"
    return f"had {gain:.3g} times the predicted effect; check its {if_scaled}"


def _sizes(rows: Floats) -> Floats:
    return np.asarray(np.sqrt(np.mean(rows**2, axis=1)))
