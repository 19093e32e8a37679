"""`beamhelm run`: the workers, HTTP and the service's own PVs, until a signal ends them."""

import asyncio
import fcntl
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from beamhelm.core.config.file import Config
from beamhelm.core.errors import BeamhelmError
from beamhelm.daemon import logs
from beamhelm.daemon.historian import Historian
from beamhelm.daemon.supervisor import Supervisor
from beamhelm.store.token import ensure_token


def run(config: Config) -> None:
    # Set before NumPy loads here or in a worker. A tick's algebra is too small to share out,
    # and idle BLAS threads spin on the other loops' cores.
    for variable in (
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "MKL_NUM_THREADS",
        "OPENCV_FOR_THREADS_NUM",
    ):
        os.environ.setdefault(variable, "1")
    # glibc would hand each camera frame's memory back to the kernel, and a worker would then spend
    # as long on page faults as on measuring the next frame.
    os.environ.setdefault("MALLOC_MMAP_THRESHOLD_", str(2**25))
    os.environ.setdefault("MALLOC_TRIM_THRESHOLD_", str(2**27))
    logs.take_over()
    with alone_in(config.service.state_dir):
        asyncio.run(_run_loops(config, ensure_token(config.service.token_path)))


@contextmanager
def alone_in(folder: Path) -> Iterator[None]:
    """Over NFS, only a file that is open for writing can be locked against other hosts."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise BeamhelmError(
                f"{folder}: another Beamhelm is running with this state_dir"
            ) from error
        except OSError as error:
            raise BeamhelmError(
                f"{folder}: cannot be locked ({error.strerror}); on NFS, run the lock service"
            ) from error
        yield


async def _run_loops(config: Config, token: str) -> None:
    from beamhelm.epics.repeater import repeat

    # It takes its port before any worker starts, or libca would complain that there is none.
    repeater = asyncio.create_task(repeat())
    await asyncio.sleep(0)
    stop = asyncio.Event()

    def on_signal() -> None:
        supervisor.terminate()
        stop.set()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, on_signal)
    historian = Historian(config, lambda loop: supervisor.layouts.get(loop))
    supervisor = Supervisor(config, [historian])
    try:
        await _serve(supervisor, config, token, stop)
    except BeamhelmError:
        # A signal during the start ends the workers, which is no error.
        if not stop.is_set() or len(supervisor.layouts) == len(config.loops):
            raise
    finally:
        await supervisor.stop()
        historian.close()
        repeater.cancel()


async def _serve(supervisor: Supervisor, config: Config, token: str, stop: asyncio.Event) -> None:
    # These load while the workers start.
    from beamhelm.epics import server as pv_server
    from beamhelm.web import server as web_server
    from beamhelm.web.client import local_url

    # Only to find a taken port early: a client must not wait in the queue of a slow start.
    web_server.listen(config.service).close()
    await supervisor.started()
    serving = asyncio.Event()
    pvs = asyncio.create_task(pv_server.serve(supervisor, config.service, serving.set))
    pvs.add_done_callback(lambda _: stop.set())
    pvs.add_done_callback(lambda _: serving.set())
    try:
        # Whoever sees the service ready over HTTP may use its PVs at once.
        await serving.wait()
        if not stop.is_set():
            with web_server.listen(config.service) as listener:
                url = local_url(config.service)
                logs.configure().info("started in shadow", url=url, loops=list(config.loops))
                await web_server.serve(supervisor, config.service, token, listener, stop)
    finally:
        pvs.cancel()
        await asyncio.wait([pvs])
    if not pvs.cancelled():
        pvs.result()
