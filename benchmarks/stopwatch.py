"""Times a command or a call as its user meets it, and sets two sizes of input side by side."""

import statistics
import subprocess
from contextlib import suppress
from tempfile import TemporaryFile

import psutil

from benchmarks.harness import Figure, duration, timed
from rig.service import BEAMHELM

PATIENCE_S = 3600


def command(*arguments, environment=None, exits=(0,)):
    return program(*BEAMHELM, *arguments, environment=environment, exits=exits)


def program(*arguments, environment=None, exits=(0,)):
    """Its time and peak memory. That is sampled: `ru_maxrss` would start from this process's."""

    def run(_):
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        peak_bytes = 0
        with psutil.Popen(list(map(str, arguments)), env=environment, **streams) as process:
            try:
                for _ in range(100 * PATIENCE_S):
                    peak_bytes = max(peak_bytes, process.memory_info().rss)
                    with suppress(psutil.TimeoutExpired):
                        return process.wait(0.01), peak_bytes
            finally:
                if process.returncode is None:
                    process.kill()
        raise TimeoutError(arguments)

    with TemporaryFile("w+") as output:
        timing, [(code, peak_bytes)] = timed(run, [None])
        output.seek(0)
        assert code in exits, f"{arguments}: {output.read()}"
    return f"{duration(timing.wall_s)} (CPU {duration(timing.cpu_s)}), {peak_bytes / 1e6:.0f} MB"


def call(*works, repeats=5):
    """The median time of the slowest of these."""
    rounds = [[timed(lambda work: work(), [work])[0] for _ in range(repeats)] for work in works]
    return duration(max(statistics.median(one.wall_s for one in each) for each in rounds))


def side_by_side(sizes, small, large):
    """Each of the two yields the same measures, with their results."""
    small = dict(small)
    for measure, result in large:
        yield Figure(f"{measure}; {sizes}", f"{small[measure]} → {result}")
