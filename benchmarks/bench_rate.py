"""The rates that a closed loop holds on a real IOC, with its recorder, a dashboard and a scrape."""

from benchmarks.harness import Figure
from benchmarks.ioc_ring import running_site
from benchmarks.watching import dashboards, watch

MAY_MISS = 0.01


def run(quick):
    with running_site(shot_s=0.004) as site:
        seconds = 3 if quick else 60
        window = _hold(site, 100, seconds)
        met = window.missed_share < MAY_MISS
        yield Figure(f"100 Hz on 336 scalar PVs for {seconds} s", str(window), "under 1%", met)
        window = _hold(site, 10, 2 if quick else 20, reading=19, stalled=1)
        measure = "10 Hz with twenty dashboards, one of them stalled"
        yield Figure(measure, str(window), "none missed", not window.missed)
    with running_site(shot_s=0.0005, waveforms=True) as site:
        best, best_hz = "none", 0
        for rate_hz in (100,) if quick else (100, 200, 333, 500, 750, 1000):
            window = _hold(site, rate_hz, 2 if quick else 4)
            if window.missed_share < MAY_MISS and window.writes > 0.9 * window.ticks:
                best, best_hz = f"{rate_hz} Hz: {window}", rate_hz
        measure = "The highest rate on waveform PVs that misses under 1%"
        yield Figure(measure, best, "500 Hz", best_hz >= 500)


def _hold(site, rate_hz, seconds, reading=1, stalled=0):
    with site.service(1 / rate_hz) as service, dashboards(service, reading, stalled):
        service.close_loop()
        service.wait(lambda status: status.writes > 5)
        return watch(service, seconds)
