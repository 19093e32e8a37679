"""`make soak`: random faults against a real IOC, while the loop is re-armed again and again.

It fails on an unsafe write, on a put that the recording lacks, or on growing memory.
"""

import argparse
import sys
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from beamhelm.store.flight.recording import Recording
from rig.site import GUARD, start_site
from rig.waiting import until

LIMIT_MRAD, MAX_STEP_MRAD, MOST_GROWTH_MB = 0.3, 0.05, 10
# A field, its faulty and its healthy value. No write may follow the first two once they are seen.
FAULTS = {
    "beam loss": ("SR:CURRENT", 0, 200),
    "top-up": ("SR:INJECTION", "Top-up", "Idle"),
    "frozen BPM": ("{bpm}.SCAN", "Passive", ".1 second"),
    "invalid BPM": ("{bpm}:ERR", float("nan"), None),
    "offset BPM": ("{bpm}:ERR", 2.0, None),
    "stuck supply": ("{corrector}:RB.CALC", "VAL", "A"),
    "reversed corrector": ("{corrector}:GAIN", -1, 1),
    "disabled puts": ("{corrector}:SP.DISP", 1, 0),
}
OTHERS = ("frozen IOC", "restarted IOC", "none")


class Soak:
    def __init__(self, ring, ioc, service, seed):
        self.ring, self.ioc, self.service = ring, ioc, service
        self.rng = np.random.default_rng(seed)
        self.received = {name: [] for name in ring.correctors}
        self.problems, self.faults, self.memory_mb = [], Counter(), []

    def collect(self):
        """Takes the IOC's logs of puts, which a restart would lose, and checks every step."""
        for name, values in self.ring.received(self.ioc).items():
            self.received[name] += values
            path = np.array([0.0, *values])
            steps = np.abs(np.diff(path)).max(initial=0)
            if not (np.abs(path).max() <= LIMIT_MRAD and steps <= MAX_STEP_MRAD):
                self.problems.append(f"{name} was given a value or a step beyond its limits")

    def rearm(self):
        self.service.submit("reset")
        until(lambda: self.service.submit("mode", mode="closed", confirm=True).ok, 90)

    def round(self):
        ring, ioc, rng = self.ring, self.ioc, self.rng
        self.rearm()
        ring.disturb(ioc, ring.response @ rng.uniform(-0.08, 0.08, len(ring.correctors)))
        time.sleep(rng.uniform(0, 2))
        fault = rng.choice([*FAULTS, *OTHERS])
        self.faults[str(fault)] += 1
        if fault in FAULTS:
            self.set_field(fault)
        elif fault == "frozen IOC":
            ioc.freeze()
            time.sleep(rng.uniform(0.05, 5))
            ioc.thaw()
        elif fault == "restarted IOC":
            # Held, so that no put arrives between the last look at the logs and the restart.
            ioc.put("SR:INJECTION", "Top-up")
            self.service.ticks(3)
            self.collect()
            ioc.stop()
            ioc.start()
            self.service.ticks(3)
            if self.service.status().mode != "tripped" or ring.puts(ioc):
                self.problems.append("the loop went on after an IOC restart")
        family = [psutil.Process(self.service.process.pid), *self.service.workers()]
        self.memory_mb.append(sum(process.memory_info().rss for process in family) / 1e6)

    def set_field(self, fault):
        ring, ioc, rng = self.ring, self.ioc, self.rng
        field, faulty, healthy = FAULTS[fault]
        bpm, corrector = ring.pv(rng.choice(ring.bpms)), ring.pv(rng.choice(ring.correctors))
        field = field.format(bpm=bpm, corrector=corrector)
        healthy = ioc.get(field) if healthy is None else healthy
        ioc.put(field, faulty)
        puts = ring.puts(ioc)
        time.sleep(rng.uniform(0.3, 6))
        # One step may have been under way when the fault came.
        if fault in ("beam loss", "top-up") and ring.puts(ioc) > puts + 1:
            self.problems.append(f"the loop wrote during {fault}")
        ioc.put(field, healthy)
        ioc.put(f"{corrector}:RB.PROC", 1)

    def audit(self, recording):
        records = list(recording.records())
        if [record.number for record in records] != list(range(1, len(records) + 1)):
            self.problems.append("the recording has a gap")
        written = np.array([record.written for record in records if record.written is not None])
        for column, (name, values) in zip(written.T, self.received.items(), strict=True):
            recorded = iter((column / 1e-3).tolist())
            if not all(value in recorded for value in values):
                self.problems.append(f"{name} received a put that is not on record")
        quarters = [np.median(part) for part in np.array_split(self.memory_mb, 4)]
        if quarters[3] - quarters[1] > MOST_GROWTH_MB:
            self.problems.append("memory grew")
        trips = sum(record.verdict == "tripped" for record in records)
        print(f"{self.faults.total()} rounds: {dict(self.faults)}")
        print(f"{len(records)} ticks, {len(written)} writes, {trips} trips")
        print("memory in each quarter: " + ", ".join(f"{mb:.1f} MB" for mb in quarters))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        defaults = dict.fromkeys(GUARD)
        site = start_site(folder, stack, guard=defaults, limit_mrad=LIMIT_MRAD)
        ring, ioc, service = site.ring, site.ioc, site.service
        soak, end_s = (
            Soak(ring, ioc, service, options.seed),
            time.monotonic() + 60 * options.minutes,
        )
        for _ in range(100_000):
            if time.monotonic() > end_s:
                break
            soak.round()
        if service.stop() != 0:
            soak.problems.append("the service did not exit cleanly")
        soak.collect()
        soak.audit(Recording(folder / "state" / "orbit"))
        replayed = service.cli("replay")
        print(replayed.stdout, end="")
        if " 0 ticks differ" not in replayed.stdout:
            soak.problems.append(f"the replay differs or failed: {replayed.stderr}")
    print("\n".join(soak.problems) or "no unsafe write, no lost record, flat memory")
    sys.exit(bool(soak.problems))


if __name__ == "__main__":
    main()
