"""A light source's ordinary day, simulated at 10 Hz on Elettra 2.0's linear optics.

Nothing in it is a fault that needs a person, so the loop must never trip.
"""

import math
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from beamhelm.core.commands import SetMode
from beamhelm.core.config.guard import Condition
from beamhelm.engine.loop import Loop
from beamhelm.loops.orbit.assembly import orbit_parts
from beamhelm.loops.orbit.config import OrbitLoop
from beamhelm.studies.site import ring_wiring
from rig.machine import RealisticMachine

NOISE_M, DRIFT_M_PER_HOUR, THERMAL_M, GAIN_ERROR = 1e-6, 6e-6, 30e-6, 0.02
DAC_STEP_RAD = 2e-3 / 2**12
TOP_UP_S, GLITCH_DECAY_S = 5.0, 10.0
BPM_RECOVERED_M = 10e-6
"""A BPM whose glitch has decayed below this is healthy again."""
EVERY_S = {"top-up": 300, "gap move": 600, "scan": 3600, "vibration": 3600}
EVERY_S |= {"glitch": 3600, "late reply": 600}


def _ramp(share):
    return min(share, 1.0)


def _smooth(share):
    return (1 - math.cos(math.pi * min(share, 1.0))) / 2


def _triangle(share):
    return 2 / math.pi * math.asin(math.sin(6 * math.pi * min(share, 1.0)))


# Each is an rms size in metres, a duration in seconds, and its course from 0 to 1.
MOTIONS = {
    "gap move": [
        (size_m, duration_s, course)
        for size_m, duration_s in ((20e-6, 10), (30e-6, 10), (50e-6, 10), (100e-6, 30))
        for course in (_ramp, _smooth)
    ],
    "scan": [
        (20e-6, 60, _triangle),
        (20e-6, 30, lambda share: math.sin(6 * math.pi * min(share, 1.0))),
    ],
    "vibration": [(5e-6, 10, lambda share: math.sin(26 * math.pi * min(share, 1.0)))],
}


@dataclass
class Log:
    ticks: int = 0
    writes: int = 0
    trips: list = field(default_factory=list)
    longest_out_s: float = 0.0
    """For which a healthy BPM was masked or rejected."""
    longest_out: str = ""
    longest_idle_s: float = 0.0
    events: Counter = field(default_factory=Counter)


class Operation:
    """`haste` makes every event but the top-up that many times more frequent."""

    def __init__(self, ring, seed, gain=0.5, readback_ticks=10, haste=1.0, dac_step=DAC_STEP_RAD):
        self.rng = rng = np.random.default_rng(seed)
        self.haste, self.log = haste, Log()
        bpms, correctors = ring.response.shape
        self.response = ring.response * rng.normal(1, GAIN_ERROR, (bpms, 1))
        self.response *= rng.normal(1, GAIN_ERROR, correctors)
        # Kicks between the correctors, which these can cancel only in part.
        places = rng.integers(len(ring.optics.points) - 1, size=100)
        sources = ring.optics.response_to(places).T
        self.sources = sources / np.sqrt(np.mean(sources**2, axis=1, keepdims=True))
        self.noise = rng.normal(0, NOISE_M, 1_000_003)
        self.rest = self.response @ rng.normal(0, 3e-6, correctors)
        self.thermal, self.slow = self._pattern() * THERMAL_M, self.rest
        self.gaps = [self._pattern() for _ in range(8)]
        self.closed = [0.0] * len(self.gaps)
        self.motions, self.glitch, self.late_until_s, self.top_up_until_s = [], None, 0.0, 0.0
        self.next_s = {name: self._wait_s(name) for name in EVERY_S}
        self.next_second_s, self.out_since_s = 0.0, {}
        conditions = {
            "permits": (Condition(pv="CURRENT", min=0.5),),
            "holds": (Condition(pv="INJECTION", equals=1),),
        }
        wiring = replace(ring_wiring(ring), **conditions)
        self.machine = RealisticMachine(
            wiring, self._sense, rng, readback_ticks=readback_ticks, dac_step=dac_step
        )
        config = OrbitLoop(devices="", solver={"gain": gain})
        self.loop = Loop(orbit_parts(config, wiring, ring.response), config, self.machine)

    def _pattern(self):
        """Of a few kicks in both planes, with an rms of 1."""
        pattern = self.rng.normal(size=4) @ self.rng.choice(self.sources, 4)
        return pattern / np.sqrt(np.mean(pattern**2))

    def _wait_s(self, name):
        if name == "top-up":
            return EVERY_S[name]
        return self.rng.exponential(EVERY_S[name] / self.haste)

    def _each_second(self, time_s):
        step = self.rng.normal(size=len(self.sources)) @ self.sources / len(self.sources) ** 0.5
        self.rest = self.rest + step * DRIFT_M_PER_HOUR / 60
        for began_s, pattern, duration_s, course in self.motions.copy():
            if time_s > began_s + duration_s:
                self.rest = self.rest + course(1.0) * pattern
        self.motions = [one for one in self.motions if time_s <= one[0] + one[2]]
        for name, due_s in self.next_s.items():
            if time_s >= due_s:
                self.next_s[name] = time_s + self._wait_s(name)
                self._begin(name, time_s + self.rng.random())
        self.slow = self.rest + self.thermal * math.sin(2 * math.pi * time_s / 86400)

    def _begin(self, name, time_s):
        rng = self.rng
        if name == "top-up":
            self.top_up_until_s = time_s + TOP_UP_S
        elif name == "late reply":
            if time_s < self.late_until_s + 10:
                return
            self.late_until_s = time_s + rng.uniform(0.1, 1.5)
            # A reply that is cut off lacks its last rows; a stalled IOC gives none.
            self.late_rows = slice(rng.choice([0, rng.integers(len(self.rest))]), None)
        elif name == "glitch":
            if self.glitch and time_s < self.glitch[0] + 20 * GLITCH_DECAY_S:
                return
            size_m = rng.choice([-1, 1]) * rng.uniform(0.1e-3, 2e-3)
            self.glitch = (time_s, rng.integers(len(self.rest)), size_m, rng.random() < 0.5)
        else:
            size_m, duration_s, course = MOTIONS[name][rng.integers(len(MOTIONS[name]))]
            device = rng.integers(len(self.gaps))
            if name == "gap move":
                size_m = -math.copysign(size_m, self.closed[device])
                self.closed[device] += size_m
            self.motions.append((time_s, size_m * self.gaps[device], duration_s, course))
        self.log.events[name] += 1

    def _glitch_m(self, time_s):
        """It decays, or else lasts for a moment."""
        began_s, _, size_m, decays = self.glitch
        if time_s < began_s:
            return 0.0
        if decays:
            return size_m * math.exp((began_s - time_s) / GLITCH_DECAY_S)
        return size_m * (time_s < began_s + 2)

    def _sense(self, kicks, time_s):
        if time_s >= self.next_second_s:
            self.next_second_s += 1
            self._each_second(time_s)
            self.starts = self.rng.integers(len(self.noise) - len(self.rest), size=12).tolist()
        orbit = self.response @ kicks + self.slow
        for began_s, pattern, duration_s, course in self.motions:
            orbit += course(max(time_s - began_s, 0) / duration_s) * pattern
        injecting = time_s < self.top_up_until_s
        self.machine.conditions[1] = not injecting
        if injecting:
            orbit += 100e-6 * self.rng.normal() * self.gaps[0]
        if self.glitch:
            orbit[self.glitch[1]] += self._glitch_m(time_s)
        self.machine.late = self.late_rows if time_s < self.late_until_s else None
        start = self.starts.pop()
        return orbit + self.noise[start : start + len(orbit)]

    def run(self, duration_s):
        """An operator closes the loop again after each trip."""
        loop, log, wrote_s = self.loop, self.log, self.machine.time_s
        for _ in range(round(10 * duration_s)):
            tick = loop.tick()
            now_s = tick.snapshot.time_s
            wrote_s = now_s if tick.sent else wrote_s
            log.longest_idle_s = max(log.longest_idle_s, now_s - wrote_s)
            if tick.mode == "tripped":
                log.trips.append(f"at {now_s:.1f} s: {loop.reason}")
                loop.mode = "shadow"
            elif tick.mode == "shadow" and tick.proposal:
                loop.command(SetMode(mode="closed", confirm=True))
            if tick.proposal:
                self._note_left_out({**tick.masked, **tick.proposal.rejected}, now_s)
        log.ticks, log.writes = loop.number, loop.writes
        return log

    def _note_left_out(self, out, now_s):
        if out and self.glitch and abs(self._glitch_m(now_s)) > BPM_RECOVERED_M:
            out.pop(self.machine.wiring.sensors[self.glitch[1]].name, None)
        self.out_since_s = {name: self.out_since_s.get(name, now_s) for name in out}
        for name, since_s in self.out_since_s.items():
            if now_s - since_s > self.log.longest_out_s:
                self.log.longest_out_s = now_s - since_s
                self.log.longest_out = f"from {since_s:.1f} s, {name} {out[name]}"
