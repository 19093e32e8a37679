"""A whole tick on a real IOC: the running service, in turns with scripts on other clients.

Before each turn the orbit is disturbed anew, and after it the correctors must have cancelled that.
"""

import multiprocessing

import numpy as np

from benchmarks import epics_peers
from benchmarks.harness import Comparison, Timing
from benchmarks.ioc_ring import running_site
from benchmarks.watching import watch

PERIOD_S = 0.1
WORK = "A whole tick: read 336 BPMs, 48 setpoints and 48 readbacks, guard, solve, record, write 48"
SCRIPT = "pyepics, `caget_many` and `caput_many`"
PEERS = {
    SCRIPT: epics_peers.pyepics_many,
    "aioca, monitors": epics_peers.aioca_monitors,
    "caproto, batches": epics_peers.caproto_batch,
    "caproto, monitors": epics_peers.caproto_monitors,
    "p4p, monitors": epics_peers.p4p_monitors,
}


def run(quick):
    rounds, ticks = (1, 10) if quick else (4, 20)
    ours, theirs = [], {name: [] for name in PEERS}
    with running_site(shot_s=PERIOD_S / 2, pva=True) as site, site.service(PERIOD_S) as service:
        for _ in range(rounds):
            ours.append(_turn(site, _our_turn, service, 2 * ticks))
            for name, peer in PEERS.items():
                theirs[name].append(_turn(site, _their_turn, service, ticks, peer))
    yield Comparison(WORK, SCRIPT, ours, theirs.pop(SCRIPT), 15)
    fastest = min(theirs, key=lambda name: np.median([timing.wall_s for timing in theirs[name]]))
    for name, timings in theirs.items():
        yield Comparison("The same", name, ours, timings, 4 if name == fastest else None)


def _turn(site, contender, *arguments):
    (ioc,) = site.iocs
    disturbance_mrad = 0.02 - ioc.get("B0:DISTURBANCE")
    ioc.put("B0:DISTURBANCE", disturbance_mrad)
    ioc.put(epics_peers.SHOT, 1)
    timing = contender(site, *arguments)
    left_mrad = [ioc.get(one.pv) + disturbance_mrad for one in site.wiring.actuators]
    assert np.abs(left_mrad).max() < 0.001, f"{arguments[-1]} left the orbit uncorrected"
    return timing


def _our_turn(site, service, ticks):
    site.run_clock(True)
    service.close_loop()
    service.ticks(10)
    window = watch(service, ticks * PERIOD_S)
    assert window.writes > 0.9 * window.ticks, f"ticks without a write flatter the mean: {window}"
    service.order("mode", mode="off")
    site.run_clock(False)
    return Timing(window.tick_s, window.cpu_s)


def _their_turn(site, service, ticks, peer):
    arguments = (peer, service.environment, site.wiring, site.response, PERIOD_S, ticks)
    with multiprocessing.get_context("spawn").Pool(1) as process:
        return process.apply_async(epics_peers.feedback, arguments).get(120)
