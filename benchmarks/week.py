"""`make soak`: a simulated week of a light source's operation, through the service's own tick.

It fails on a trip, or on a healthy BPM that is left out for over a minute.
"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from threadpoolctl import threadpool_limits

from beamhelm.physics.ring.lattice import load_ring
from rig.operation import Operation

LONGEST_OUT_S = 60


def day(gain, hours, seed):
    with threadpool_limits(1):
        return Operation(load_ring(), seed, gain).run(3600 * hours)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gain", nargs="+", default=["0.5", "auto"])
    parser.add_argument("--days", type=int, default=7)
    parser.add_argument("--hours", type=float, default=24, help="of each day")
    parser.add_argument("--seed", type=int, default=100, help="of the first day")
    parser.add_argument("--jobs", type=int)
    options, failed = parser.parse_args(), False
    seeds = range(options.seed, options.seed + options.days)
    with ProcessPoolExecutor(options.jobs) as pool:
        for gain in options.gain:
            run = partial(day, gain if gain == "auto" else float(gain), options.hours)
            for seed, log in zip(seeds, pool.map(run, seeds), strict=True):
                print(
                    f"gain {gain}, seed {seed}: {log.ticks} ticks, {log.writes} writes, "
                    f"{len(log.trips)} trips, a healthy BPM out for {log.longest_out_s:.1f} s, "
                    f"no write for {log.longest_idle_s:.1f} s; {dict(log.events)}",
                    *log.trips,
                    *filter(None, [log.longest_out]),
                    sep="\n  ",
                    flush=True,
                )
                failed |= bool(log.trips) or log.longest_out_s > LONGEST_OUT_S
    sys.exit(failed)


if __name__ == "__main__":
    main()
