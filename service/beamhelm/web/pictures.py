"""Phase-space pictures for dashboards, asked of a loop at one pace however many are watching."""

import asyncio
import base64
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic_core import to_json

from beamhelm.core.commands import Console, ShowPictures

KEEP_S = 1.0


class Gallery:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._fetches: dict[tuple[str, str], asyncio.Task[tuple[float, bytes]]] = {}

    async def pictures(self, loop: str, place: str) -> bytes:
        """A loop's pictures. Callers that come during a fetch, or just after it, share its
        result."""
        fetch = self._fetches.get((loop, place))
        if fetch is None or (fetch.done() and _expired(fetch)):
            fetch = self._fetches[loop, place] = asyncio.create_task(self._fetch(loop, place))
        return (await asyncio.shield(fetch))[1]

    async def _fetch(self, loop: str, place: str) -> tuple[float, bytes]:
        reply = await self._console.submit(loop, ShowPictures(place=place), "dashboard")
        pictures = [_shaded(picture) for picture in reply.data.get("pictures", ())]
        body = to_json({"message": reply.message, "pictures": pictures}, inf_nan_mode="null")
        return time.monotonic() + KEEP_S, body


def _expired(fetch: asyncio.Task[tuple[float, bytes]]) -> bool:
    return fetch.exception() is not None or time.monotonic() > fetch.result()[0]


def _shaded(picture: Mapping[str, Any]) -> dict[str, Any]:
    """One byte a pixel, 255 at the peak: a fifteenth the size of the numbers as text."""
    pixels = np.nan_to_num(np.asarray(picture["pixels"], float), posinf=0).clip(min=0)
    peak = float(pixels.max(initial=0))
    shades = np.rint(255 * pixels / (peak or 1)).astype(np.uint8)
    encoded = base64.b64encode(shades.tobytes()).decode()
    return {**picture, "pixels": encoded, "shape": shades.shape, "peak": peak}
