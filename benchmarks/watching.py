"""Reads a running service as its users do: by its metrics, and through dashboards."""

import threading
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from typing import NamedTuple

import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.harness import duration


class Window(NamedTuple):
    """What a loop did between two scrapes."""

    ticks: float
    writes: float
    missed: float
    tick_s: float
    """The mean of `beamhelm_tick_seconds`."""
    cpu_s: float
    """The loop's whole process, for each tick."""

    @property
    def missed_share(self):
        return self.missed / (self.ticks + self.missed)

    def __str__(self):
        return (
            f"{self.missed_share:.2%} of deadlines missed; {self.writes:.0f} of {self.ticks:.0f} "
            f"ticks wrote; mean tick {duration(self.tick_s)}, CPU {duration(self.cpu_s)}"
        )


def watch(service, seconds):
    """Scrape once a second, as an eager Prometheus would. The loop must stay closed."""
    (worker,) = service.workers()
    before, cpu_s = _scrape(service), -sum(worker.cpu_times()[:2])
    end_s = time.monotonic() + seconds
    while (left_s := end_s - time.monotonic()) > 0:
        time.sleep(min(left_s, 1.0))
        after = _scrape(service)
    cpu_s += sum(worker.cpu_times()[:2])
    status = service.status()
    assert status.mode == "closed", status.reason
    names = ("tick_seconds_count", "writes_total", "missed_deadlines_total", "tick_seconds_sum")
    ticks, writes, missed, sum_s = (
        after[f"beamhelm_{name}"] - before[f"beamhelm_{name}"] for name in names
    )
    return Window(ticks, writes, missed, sum_s / ticks, cpu_s / ticks)


def memory_mb(service):
    """The resident sets of all its processes, with shared libraries counted in each."""
    supervisor = psutil.Process(service.process.pid)
    processes = (supervisor, *supervisor.children(recursive=True))
    return sum(process.memory_info().rss for process in processes) / 1e6


@contextmanager
def dashboards(service, reading, stalled=0):
    """Event streams such as the page opens. A stalled one is never read."""
    done = threading.Event()

    def follow(connection):
        stream = connection.getresponse()
        assert stream.status == 200
        while not done.is_set() and stream.read1(1 << 20):
            pass

    connections = [_get(service, "/api/events") for _ in range(reading + stalled)]
    threads = [threading.Thread(target=follow, args=(one,)) for one in connections[:reading]]
    for thread in threads:
        thread.start()
    try:
        yield
        assert all(thread.is_alive() for thread in threads), "a dashboard lost its stream"
    finally:
        done.set()
        for thread in threads:
            thread.join()
        for connection in connections:
            connection.close()


def _scrape(service):
    with closing(_get(service, "/metrics")) as connection:
        families = text_string_to_metric_families(connection.getresponse().read().decode())
        return {sample.name: sample.value for family in families for sample in family.samples}


def _get(service, path):
    connection = HTTPConnection("127.0.0.1", service.http_port, timeout=20)
    connection.request("GET", path)
    return connection
