"""Slow commands, carried out while the loop goes on ticking.

Such a command is a generator. Its own lines run between two ticks, and it hands each slow part
to `in_thread` or `in_process` with `yield from`.
"""

import multiprocessing
import os
import pickle
import threading
import time
import traceback
from collections.abc import Callable, Generator
from concurrent.futures import Future
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import cloudpickle

from beamhelm.core.commands import Command, Reply
from beamhelm.core.errors import BeamhelmError, RefusedError, user_errors
from beamhelm.core.protocols import Deferred

LIMIT_S = 60.0

Result = TypeVar("Result")
Steps = Generator[Future[Any], None, Result]


class Job:
    def __init__(
        self, steps: Steps[Reply], command: Command, origin: str, in_order: bool = False
    ) -> None:
        self._steps, self.command, self.origin = steps, command, origin
        self.in_order = in_order
        """Later commands wait for it. That suits arithmetic, but not a file, which may hang."""
        self._awaited: Future[Any] | None = None
        self._expires_s = time.monotonic() + LIMIT_S

    @property
    def due(self) -> bool:
        return not self._awaited or self._awaited.done() or time.monotonic() > self._expires_s

    def advance(self) -> "Reply | Job":
        """Runs up to the next slow part. Raises `BeamhelmError` if the command is refused."""
        if time.monotonic() > self._expires_s:
            raise RefusedError(f"its files could not be read or written within {LIMIT_S:g} s")
        try:
            self._awaited = next(self._steps)
        except StopIteration as end:
            reply: Reply = end.value
            return reply
        return self

    def abandon(self) -> None:
        self._steps.close()


def in_thread(work: Callable[[], Result]) -> Steps[Result]:
    """Runs work in a thread. It must mostly wait or be inside NumPy, or it would slow the tick."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(checked(work))
        except BeamhelmError as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    yield future
    return future.result()


def completed(deferred: Deferred) -> Steps[Reply]:
    return deferred.finish((yield from in_thread(deferred.work)))


def in_process(work: Callable[[], Result]) -> Steps[Result]:
    """Runs work in a process, if it may be long, hang or crash. It and its result must pickle."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs,), daemon=True)
    abandoned = threading.Event()

    def fetch() -> Result:
        with ours:
            with theirs:
                process.start()
            try:
                _send(ours, work)
                while not ours.poll(0.25):
                    if abandoned.is_set():
                        raise RefusedError("abandoned")
                result: Result | BeamhelmError = _receive(ours)
            except (EOFError, ConnectionError, pickle.UnpicklingError) as error:
                raise RefusedError("the process that read the files has died") from error
            finally:
                process.kill()
                process.join()
        if isinstance(result, BeamhelmError):
            raise result
        return result

    try:
        return (yield from in_thread(fetch))
    finally:
        abandoned.set()


def checked(work: Callable[[], Result]) -> Result:
    """Turns any error into a refusal of the command, since it must not end a closed loop."""
    try:
        with user_errors():
            return work()
    except BeamhelmError:
        raise
    except Exception as error:
        raise unexpected(error) from error


def unexpected(error: Exception) -> RefusedError:
    """Logs a bug's traceback, and gives the refusal that an operator sees."""
    traceback.print_exception(error)
    return RefusedError(f"it failed unexpectedly: {error!r:.300}")


def _send(pipe: "Connection[Any, Any]", message: object) -> None:
    with open(pipe.fileno(), "wb", closefd=False) as stream:
        cloudpickle.dump(message, stream)


def _receive(pipe: "Connection[Any, Any]") -> Any:
    """Unpickles as it reads, so that the kernel fills each array in place. `Connection.recv`
    would copy a large matrix several times with the GIL held, which stalls the tick."""
    with open(pipe.fileno(), "rb", closefd=False) as stream:
        return pickle.load(stream)


def _serve(pipe: "Connection[Any, Any]") -> None:
    # Linux may share the CPU out by session, and this must not use up the worker's share.
    os.setsid()
    os.nice(5)
    work = _receive(pipe)

    def exit_with_worker() -> None:
        pipe.poll(None)
        os._exit(1)

    threading.Thread(target=exit_with_worker, daemon=True).start()
    try:
        result = checked(work)
    except BeamhelmError as error:
        result = error
    _send(pipe, result)
