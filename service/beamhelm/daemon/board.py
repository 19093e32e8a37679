"""Shared memory in which one worker posts its latest bulletin for others to read."""

import ctypes
import multiprocessing
import pickle
import struct
import zlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from beamhelm.core.bulletin import Bulletin

SIZE = 2**20
_HEADER = struct.Struct("II")
"""The contents' length and checksum."""


class Board:
    """It has no lock, which a worker could die holding. A reader skips a half-written post."""

    def __init__(self) -> None:
        self._memory = multiprocessing.get_context("spawn").RawArray(ctypes.c_ubyte, SIZE)
        self._header = (0, 0)
        self._bulletin: Bulletin | None = None

    def post(self, bulletin: "Bulletin") -> None:
        contents = pickle.dumps(bulletin)
        whole = _HEADER.pack(len(contents), zlib.crc32(contents)) + contents
        memoryview(self._memory).cast("B")[: len(whole)] = whole

    def latest(self) -> "Bulletin | None":
        length, checksum = header = _HEADER.unpack_from(self._memory)
        if header != self._header:
            contents = bytes(memoryview(self._memory)[_HEADER.size : _HEADER.size + length])
            if zlib.crc32(contents) == checksum:
                self._header, self._bulletin = header, pickle.loads(contents)
        return self._bulletin
