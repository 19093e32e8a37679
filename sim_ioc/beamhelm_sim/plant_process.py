"""Runs a plant in a process of its own, so that the IOC never keeps a client waiting."""

import asyncio
import multiprocessing
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, Generic, Protocol, Self, TypeVar

from beamhelm.core.errors import BeamhelmError

Request_contra = TypeVar("Request_contra", contravariant=True)
Response_co = TypeVar("Response_co", covariant=True)
RequestT = TypeVar("RequestT")
ResponseT = TypeVar("ResponseT")


class Responder(Protocol[Request_contra, Response_co]):
    @property
    def about(self) -> Any:
        """What the IOC needs to know before the first request."""

    def respond(self, request: Request_contra, /) -> Response_co: ...


class PlantProcess(Generic[RequestT, ResponseT]):
    """The process ends with the context, or as soon as it finds that its parent has gone."""

    def __init__(self, build: Callable[[], Responder[RequestT, ResponseT]]) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, self._far_end = context.Pipe()
        # `build` follows by pipe: with large arguments, `start` hangs if the process dies early.
        self._process = context.Process(target=_serve, args=(self._far_end,))
        self._build = build

    def __enter__(self) -> Self:
        # A pool of spinning threads would take the cores from the IOC and the service.
        os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", OPENCV_FOR_THREADS_NUM="1")
        self._process.start()
        self._far_end.close()
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()

    async def started(self) -> Any:
        """The responder's `about`, once it is built."""
        await self._answer()
        return await self._ask(self._build)

    async def respond(self, request: RequestT) -> ResponseT:
        response: ResponseT = await self._ask(request)
        return response

    async def _ask(self, message: object) -> Any:
        with suppress(ConnectionError):
            self._pipe.send(message)
        return await self._answer()

    async def _answer(self) -> Any:
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._pipe, readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(self._pipe)
        try:
            answer = await asyncio.to_thread(self._pipe.recv)
        except (EOFError, OSError) as error:
            raise BeamhelmError("a plant's process has ended") from error
        if isinstance(answer, Exception):
            raise answer
        return answer


def _serve(pipe: Connection) -> None:
    # Ctrl-C reaches the whole process group, and the parent ends this process.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(EOFError, ConnectionError):
        try:
            pipe.send("listening")
            responder = pipe.recv()()
            pipe.send(responder.about)
            while True:
                pipe.send(responder.respond(pipe.recv()))
        except (BeamhelmError, ModuleNotFoundError, FileNotFoundError) as error:
            pipe.send(error)
