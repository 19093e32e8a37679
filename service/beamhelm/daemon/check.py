"""`beamhelm check`: watches a loop's PVs for a moment, writing nothing, and lists what it finds."""

import os
import pwd
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.core.config.loop import LoopConfig
from beamhelm.core.snapshot import ChannelInfo, Snapshot
from beamhelm.core.wiring import Signal, Wiring
from beamhelm.engine.cycle import Cycle
from beamhelm.engine.modes import TASKS
from beamhelm.engine.preflight import Finding, findings
from beamhelm.epics.machine import EpicsMachine
from beamhelm.loops.assembly import assemble

READ_EVERY_S = 0.04
WATCH_S = 1.5
CONNECT_S = 3.0


@dataclass
class CheckedPv:
    name: str
    pv: str
    info: ChannelInfo | None = None
    rate_hz: float | None = None
    """The PV's update rate. It is counted by polling, so it is at most `1 / READ_EVERY_S`."""
    findings: list[Finding] = field(default_factory=list)


def check_loop(config: LoopConfig) -> list[CheckedPv]:
    """A row for each PV, then one for each finding that concerns no single PV."""
    parts = assemble(config)
    wiring = parts.wiring.direct
    notes = []
    if upstream := parts.wiring.upstream:
        text = f"come from loop {upstream.loop} inside the service, and are checked on arming"
        notes = [Finding("note", Signal("readings:", "readings:"), text)]
        parts = replace(parts, wiring=wiring, response=None, predict=None)
    machine = EpicsMachine(wiring, max(config.read_timeout_s, 1.0))
    try:
        loop = Cycle(parts, config, machine)
        loop.mode = "off"
        limit_s = time.monotonic() + CONNECT_S
        while wiring.channels - machine.describe().keys() and time.monotonic() < limit_s:
            loop.tick()
            time.sleep(READ_EVERY_S)
        rates_hz = _watch(loop)
        snapshot = loop.tick().snapshot
        found = findings(parts, loop.guard, snapshot, replace(TASKS["closed"], unparks=True))
        found += _slow_frames(wiring, snapshot, config.period_s)
        found += [*_nameless_user(wiring, machine.describe()), *notes]
    finally:
        machine.close()
    arrays = (Signal(name, pv) for name, pv in (*wiring.waveforms.items(), *wiring.outputs.items()))
    needed = set(wiring.channels)
    rows = {
        signal.pv: CheckedPv(
            signal.name, signal.pv, loop.guard.channels.get(signal.channel), rates_hz.get(signal.pv)
        )
        for signal in (*wiring.signals, *arrays)
        if signal.channel in loop.guard.channels or signal.channel in needed
    }
    for finding in found:
        rows.setdefault(finding.signal.pv, CheckedPv(finding.signal.name, "")).findings.append(
            finding
        )
    return list(rows.values())


def _slow_frames(wiring: Wiring, snapshot: Snapshot, period_s: float) -> Iterator[Finding]:
    for name, frame in snapshot.waveforms.items():
        if frame.transfer_s > period_s:
            text = (
                f"took {frame.transfer_s:.2g} s for a frame of {frame.data.nbytes / 1e6:.2g} MB, "
                f"which is over the loop's period; bin the camera, or lengthen period_s"
            )
            yield Finding("warning", Signal(name, wiring.waveforms[name]), text)


def _nameless_user(wiring: Wiring, channels: Mapping[str, ChannelInfo]) -> Iterator[Finding]:
    """A likely reason for a lack of write access, in a container."""
    written = (*(actuator.channel for actuator in wiring.actuators), *wiring.outputs.values())
    try:
        pwd.getpwuid(os.getuid())
    except KeyError:
        if any(name in channels and not channels[name].writable for name in written):
            text = f"uid {os.getuid()} is not in /etc/passwd, so the IOCs see an empty user name"
            yield Finding("warning", Signal("user", "user"), text)


def _watch(loop: Cycle) -> dict[str, float]:
    """Each PV's update rate. Sensors that have not updated yet get until they would be stale."""
    wiring, guard = loop.parts.wiring, loop.guard
    sensors = guard.sensors
    # Sensors that may post only on change are recognised after a shorter wait.
    waits_s = np.where(sensors.may_rest, sensors.on_change.rest_s + 0.3, sensors.max_age_s)
    longest_s = waits_s[sensors.live].max(initial=0.0)
    pvs = [*(signal.pv for signal in wiring.signals), *wiring.waveforms.values()]
    history, began_s = [], time.monotonic()
    while (elapsed_s := time.monotonic() - began_s) < (
        max(longest_s, WATCH_S) if guard.sensors.masked else WATCH_S
    ):
        loop.tick()
        frames = [guard.freshness.waveform_stamps_s.get(name, np.nan) for name in wiring.waveforms]
        history.append(np.concatenate([guard.freshness.stamps_s, frames]))
        time.sleep(READ_EVERY_S)
    return dict(zip(pvs, update_rates_hz(np.array(history), elapsed_s).tolist(), strict=True))


def update_rates_hz(stamps_s: Floats, watched_s: float) -> Floats:
    """From each read's timestamps, reads by PVs. Where there are enough updates, their usual
    interval gives the rate, since a count would miss those that came while this process stalled."""
    intervals_s = np.diff(stamps_s, axis=0)
    intervals_s[~(intervals_s > 0)] = np.nan
    updates = np.isfinite(intervals_s).sum(axis=0)
    rates_hz: Floats = updates / watched_s
    if (steady := updates >= 3).any():
        rates_hz[steady] = 1 / np.nanmedian(intervals_s[:, steady], axis=0)
    return rates_hz
