"""Runs each benchmark in a process of its own, on loopback, and prints Markdown tables."""

import argparse
import multiprocessing
import os
import platform
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from beamhelm.core.loopback import free_port, loopback_environment
from benchmarks.harness import FIGURES_HEADER, HEADER, Comparison, Figure, results_of

HERE = Path(__file__).parent
NAMES = sorted(path.stem.removeprefix("bench_") for path in HERE.glob("bench_*.py"))
ONLY_BY_NAME = {"history", "million_ticks"}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}")
    parser.add_argument("--quick", action="store_true", help="only show that they run")
    options = parser.parse_args()
    if unknown := set(options.names).difference(NAMES):
        parser.error(f"no benchmark is named {unknown.pop()}; there are {', '.join(NAMES)}")
    os.environ.update(loopback_environment(free_port()))
    sys.path.append(str(HERE.parent / "tests"))
    results, failed = [], []
    for name in options.names or sorted(set(NAMES) - ONLY_BY_NAME):
        began_s = time.monotonic()
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            try:
                results += process.submit(results_of, name, options.quick).result()
            except Exception:
                traceback.print_exc()
                failed.append(name)
        print(f"{name} took {time.monotonic() - began_s:.0f} s", file=sys.stderr)
    print(f"\n{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    for header, kind in ((HEADER, Comparison), (FIGURES_HEADER, Figure)):
        if rows := [result for result in results if isinstance(result, kind)]:
            print("", header, *rows, sep="\n")
    if failed:
        print(f"\nFailed: {', '.join(failed)}")
    return len(failed)


if __name__ == "__main__":
    sys.exit(main())
