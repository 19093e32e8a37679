"""How long each command that changes a closed 10 Hz loop delays its ticks."""

import time

import numpy as np

from beamhelm.store.flight.recording import Recording
from beamhelm.store.response import write_response
from beamhelm.studies.replay import replay
from benchmarks.harness import Figure, duration
from benchmarks.ioc_ring import running_site
from benchmarks.watching import watch

PERIOD_S = 0.1


def run(quick):
    yield from _loading(48, 1, quick)
    if not quick:
        yield from _loading(480, 24, quick)


def _loading(correctors, iocs, quick):
    with running_site(correctors, iocs, shot_s=0.05) as site, site.service(PERIOD_S) as service:
        size = f"{len(site.wiring.sensors):,} × {correctors}"
        service.wait(lambda status: status.verdict == "approved")
        service.order("adjust", enabled={"M7": False})
        service.order("preset", do="save", name="masked")
        service.order("revert")
        service.close_loop()
        service.wait(lambda status: status.writes > 5)
        began_s, idle = time.time(), watch(service, 2 if quick else 5)
        yield Figure(f"With no command, {size}", f"{idle}; {_longest_gap(site, began_s)}")
        for label, action, fields in (
            ("`set gain`", "set", {"values": {"gain": 0.3}}),
            ("`set cut`", "set", {"values": {"cut": 0.01}}),
            ("`set damping`", "set", {"values": {"damping": 0.2}}),
            ("`load --response`", "load", {"response": site.folder / "response.csv"}),
            ("`preset load`", "preset", {"do": "load", "name": "masked"}),
            ("`preset save`", "preset", {"do": "save", "name": "again"}),
            ("`revert preset`", "revert", {"keys": ["preset"]}),
            ("`bump`", "bump", {"name": "one", "offsets_m": {"M0": 1e-5}}),
            ("`mask`", "adjust", {"enabled": {"M8": False, "C8": False}}),
            ("`unmask`", "adjust", {"enabled": {"M8": True, "C8": True}}),
        ):
            yield _timed(site, service, f"{label}, closed, {size}", action, **fields)
        _make_it_learn(site, service)
        label = f"`set gain` once the loop has updated its matrix, {size}"
        yield _timed(site, service, label, "set", values={"gain": 0.4})
        service.stop()
        rerun = replay(Recording(site.folder / "state/orbit"))
        assert not rerun.differing, rerun.first
        yield Figure(f"A replay of all that, {size}", f"none of {rerun.ticks} ticks differs")


def _timed(site, service, label, action, **fields):
    before, began_s = service.status(), time.time()
    service.order(action, confirm=True, **fields)
    took_s, after = time.time() - began_s, service.ticks(5)
    assert after.mode == "closed", after.reason
    missed = after.missed_deadlines - before.missed_deadlines
    result = f"{duration(took_s)}; {missed} missed; {_longest_gap(site, began_s)}"
    return Figure(label, result, "none missed", not missed)


def _make_it_learn(site, service):
    """Loads a matrix that is 30% too weak, and moves the target."""
    write_response(site.folder / "weak.csv", site.wiring, 0.7 * site.response)
    service.order("load", response=site.folder / "weak.csv", confirm=True)
    service.ticks(10)
    names = (sensor.name for sensor in site.wiring.sensors)
    golden_m = dict(zip(names, 4e-5 * site.response.sum(axis=1), strict=True))
    service.order("golden", orbit_m=golden_m, confirm=True)
    service.wait(lambda status: status.counts.get("matrix_updates"))
    service.ticks(15)


def _longest_gap(site, since_s):
    records = Recording(site.folder / "state/orbit", since_s - PERIOD_S).records()
    gap_s = np.diff([record.wall_s for record in records]).max()
    return f"at most {duration(gap_s)} between two ticks"
