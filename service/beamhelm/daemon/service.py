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
from beamhelm.daemon.supervisor import Supervisor
from beamhelm.store.token import ensure_token


def run(config: Config) -> None:
    # Set before NumPy loads here or in a worker. A tick's algebra is too small to share out,
    # and idle BLAS threads spin on the other loops' cores.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    token = ensure_token(config.service.token_path)
    with _alone_in(config.service.state_dir):
        asyncio.run(_serve(config, token))


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    handle = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise BeamhelmError(
                f"{folder}: another Beamhelm is running with this state_dir"
            ) from error
        yield
    finally:
        os.close(handle)


async def _serve(config: Config, token: str) -> None:
    stop, supervisor = asyncio.Event(), Supervisor(config)

    def on_signal() -> None:
        supervisor.terminate()
        stop.set()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, on_signal)
    try:
        # These load while the workers start.
        from beamhelm.epics import server as pv_server
        from beamhelm.web import server as web_server
        from beamhelm.web.client import local_url

        with web_server.listen(config.service) as listener:
            await supervisor.started()
            logs.configure().info(
                "started in shadow", url=local_url(config.service), loops=list(config.loops)
            )
            pvs = asyncio.create_task(pv_server.serve(supervisor, config.service))
            pvs.add_done_callback(lambda _: stop.set())
            await web_server.serve(supervisor, config.service, token, listener, stop)
            pvs.cancel()
            await asyncio.wait([pvs])
            if not pvs.cancelled():
                pvs.result()
    except BeamhelmError:
        if not stop.is_set() or supervisor.layouts:
            raise
    finally:
        await supervisor.stop()
