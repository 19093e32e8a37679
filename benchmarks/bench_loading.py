"""Deadlines that a closed 10 Hz loop misses while a matrix or a preset is loaded."""

import time

from benchmarks.harness import Figure, duration
from benchmarks.ioc_ring import running_site
from benchmarks.watching import watch


def run(quick):
    yield from _loading(48, 1, quick)
    if not quick:
        yield from _loading(480, 24, quick)


def _loading(correctors, iocs, quick):
    with running_site(correctors, iocs, shot_s=0.05) as site, site.service(0.1) as service:
        size = f"{len(site.wiring.sensors):,} × {correctors}"
        service.wait(lambda status: status.verdict == "approved")
        service.order("adjust", enabled={"M7": False})
        service.order("preset", do="save", name="masked")
        service.order("revert")
        service.close_loop()
        service.wait(lambda status: status.writes > 5)
        yield Figure(f"With no command, {size}", str(watch(service, 2 if quick else 10)))
        for label, action, fields in (
            ("`load --response`", "load", {"response": site.folder / "response.csv"}),
            ("`preset load`", "preset", {"do": "load", "name": "masked"}),
            ("`preset save`", "preset", {"do": "save", "name": "again"}),
        ):
            before, began_s = service.status(), time.perf_counter()
            service.order(action, confirm=True, **fields)
            took_s, after = time.perf_counter() - began_s, service.ticks(5)
            assert after.mode == "closed", after.reason
            missed = after.missed_deadlines - before.missed_deadlines
            result = f"{duration(took_s)}; {missed} missed in {after.ticks - before.ticks} ticks"
            yield Figure(f"{label}, closed, {size}", result, "none missed", not missed)
