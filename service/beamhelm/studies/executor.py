"""Spreads independent work over the local cores or a Dask cluster, and returns it in order."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from typing import TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from beamhelm.core.errors import BeamhelmError
from beamhelm.core.progress import progress
from beamhelm.store.dataset import Dataset, Rows, pack

Item = TypeVar("Item")
Result = TypeVar("Result")

AHEAD_PER_WORKER = 4
"""Items in flight: enough to keep workers busy behind a slow one, and a bound on memory."""
MAX_DEATHS = 3
CLUSTER_TIMEOUT_S = 20

# pyAT keeps its lattice in a global, and Dask workers may have several threads.
_ONE_AT_A_TIME = threading.RLock()


@dataclass(frozen=True)
class Workers:
    """Where work runs. By default, on every local core."""

    count: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.count and self.scheduler:
            raise BeamhelmError("give --workers or --scheduler, not both")


def sample_rng(seed: int, index: int, *stream: int) -> np.random.Generator:
    """One sample's own randomness, which no division of the work can change."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(index, *stream)))


def ordered_map(
    work: Callable[[Item], Result], items: Sequence[Item], workers: Workers, description: str
) -> Iterator[Result]:
    """`work` of each item, with progress. `work` must pickle, and may be run twice."""
    with (
        progress(description, len(items)) as advance,
        closing(_results(work, items, workers)) as results,
    ):
        for result in results:
            advance()
            yield result


def fill(
    dataset: Dataset,
    make: Callable[[range], Rows],
    samples: int,
    per_shard: int,
    workers: Workers,
    description: str,
) -> None:
    """Generate the samples that a data set still lacks. `make` takes their indices."""
    done = min(dataset.next_index, samples)
    spans = [range(at, min(at + per_shard, samples)) for at in range(done, samples, per_shard)]
    with (
        progress(description, samples, done) as advance,
        closing(_results(partial(_make_shard, make), spans, workers)) as shards,
    ):
        for span, shard in zip(spans, shards, strict=True):
            dataset.append(shard, len(span))
            advance(len(span))


def _make_shard(make: Callable[[range], Rows], span: range) -> bytes:
    return pack(make(span))


def _run(work: Callable[[Item], Result], item: Item) -> Result:
    # One thread everywhere, since a sum's rounding depends on how it is split.
    with _ONE_AT_A_TIME, threadpool_limits(1):
        return work(item)


def _results(
    work: Callable[[Item], Result], items: Sequence[Item], workers: Workers
) -> Generator[Result]:
    count = min(workers.count or len(os.sched_getaffinity(0)), len(items))
    if not workers.scheduler and count <= 1:
        yield from (_run(work, item) for item in items)
        return
    done = deaths = 0
    while done < len(items):
        pool = _cluster(workers.scheduler) if workers.scheduler else _local_pool(count)
        try:
            with pool as (executor, size):
                for result in _in_order(executor, work, items[done:], AHEAD_PER_WORKER * size):
                    done, deaths = done + 1, 0
                    yield result
        except BrokenProcessPool as error:
            deaths += 1
            if deaths == MAX_DEATHS:
                raise BeamhelmError(
                    f"workers died {deaths} times running; if memory is short, use fewer --workers"
                ) from error


def _in_order(
    executor: Executor, work: Callable[[Item], Result], items: Sequence[Item], ahead: int
) -> Iterator[Result]:
    pending: deque[Future[Result]] = deque()
    for item in items:
        pending.append(executor.submit(_run, work, item))
        if len(pending) >= ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


@contextmanager
def _local_pool(count: int) -> Iterator[tuple[Executor, int]]:
    context = multiprocessing.get_context("spawn")
    lifeline, our_end = context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(count, context, _start_worker, (lifeline,))
    with lifeline, our_end, pool:
        try:
            yield pool, count
        except BaseException:
            our_end.close()
            raise


def _start_worker(lifeline: Connection) -> None:
    """Leave Ctrl-C to the parent, and exit when it closes the lifeline or dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

    def exit_with_parent() -> None:
        lifeline.poll(None)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


@contextmanager
def _cluster(address: str) -> Iterator[tuple[Executor, int]]:
    """Dask itself reruns the work of a worker that dies."""
    from distributed import Client, KilledWorker

    try:
        client = Client(address, timeout=CLUSTER_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BeamhelmError(f"no Dask scheduler answers at {address}: {error}") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=CLUSTER_TIMEOUT_S)
            yield client.get_executor(pure=False), len(client.nthreads())
        except (TimeoutError, KilledWorker, CancelledError) as error:
            raise BeamhelmError(f"the Dask cluster at {address} failed: {error!r}") from error
