"""The few calls and structures of EPICS base's `cadef.h` and `db_access.h` that we use.

pyepics finds and loads the library. Its own wrappers cost more than the I/O, and drop put statuses.
"""

import ctypes
import importlib
import os
import threading
from ctypes import POINTER, c_char_p, c_int, c_long, c_size_t, c_uint, c_ulong, c_void_p
from importlib.util import find_spec
from typing import Any

import numpy as np

from beamhelm.core.errors import BeamhelmError
from beamhelm.epics.text import decode
from epics import ca

NORMAL = 1
DOUBLE_CHANNEL = 200
"""ECA_DBLCHNL: a second server answered a search."""
CONNECTION_UP = 6
STRING, SHORT, FLOAT, ENUM, CHAR, LONG, DOUBLE = range(7)
TIME, CTRL = 14, 28
"""Added to a field type, these give its DBR_TIME and DBR_CTRL types."""
PROPERTY_EVENTS = 8
EPOCH_S = 631_152_000
"""EPICS counts from 1990."""

_STAMPED = [("status", "i2"), ("severity", "i2"), ("seconds", "u4"), ("nanoseconds", "u4")]
TIME_HEADER = np.dtype(_STAMPED)
TIME_DOUBLE = np.dtype([*_STAMPED, ("pad", "i4"), ("value", "f8")])
TIME_ARRAYS = {
    STRING: ("S40", 12),
    SHORT: ("i2", 14),
    FLOAT: ("f4", 12),
    ENUM: ("u2", 14),
    CHAR: ("u1", 15),
    LONG: ("i4", 12),
    DOUBLE: ("f8", 16),
}
"""Each field type's elements, and their offset in its DBR_TIME structure."""
CTRL_DOUBLE = np.dtype(
    {
        "names": ["unit", "high", "low"],
        "formats": ["S8", "f8", "f8"],
        "offsets": [8, 64, 72],
        "itemsize": 88,
    }
)
CTRL_ENUM = np.dtype(
    {
        "names": ["count", "states"],
        "formats": ["i2", ("S26", 16)],
        "offsets": [4, 6],
        "itemsize": 424,
    }
)


class EventArgs(ctypes.Structure):
    _fields_ = (
        ("user", c_size_t),
        ("chid", c_void_p),
        ("type", c_long),
        ("count", c_long),
        ("data", c_void_p),
        ("status", c_int),
    )


class ConnectionArgs(ctypes.Structure):
    _fields_ = (("chid", c_void_p), ("op", c_long))


class AccessArgs(ctypes.Structure):
    _fields_ = (("chid", c_void_p), ("rights", c_uint))


class ExceptionArgs(ctypes.Structure):
    _fields_ = (
        *(("user", c_void_p), ("chid", c_void_p), ("type", c_long), ("count", c_long)),
        *(("address", c_void_p), ("status", c_long), ("op", c_long), ("context", c_char_p)),
        *(("file", c_char_p), ("line", c_uint)),
    )


OnEvent = ctypes.CFUNCTYPE(None, EventArgs)
OnConnection = ctypes.CFUNCTYPE(None, ConnectionArgs)
OnAccess = ctypes.CFUNCTYPE(None, AccessArgs)
OnException = ctypes.CFUNCTYPE(None, ExceptionArgs)


def open_library() -> Any:
    """libca, with this thread attached to the process's one context.

    The handle is our own, so that pyepics keeps its signatures. Calls made for every PV on every
    tick declare no argument types: they are given `ready` values, which is faster.
    """
    if ca.libca is None:
        # The shortest that libca takes. It is the wait for an IOC whose beacons do not arrive.
        os.environ.setdefault("EPICS_CA_MAX_SEARCH_PERIOD", "60")
        # Once this is imported, pyepics takes its libca: the one that p4p uses, and on
        # processors other than x86 the only one that loads.
        if find_spec("epicscorelibs"):
            importlib.import_module("epicscorelibs")
        try:
            ca.initialize_libca()
        except ca.ChannelAccessException as error:
            raise BeamhelmError(
                f"{error}; install epicscorelibs, or name your own libca in PYEPICS_LIBCA"
            ) from error
    ca.use_initial_context()
    # A second search could find another copy of the library, which has no context.
    library = ctypes.CDLL(ca.libca._name)
    library.ca_create_channel.argtypes = (
        c_char_p,
        OnConnection,
        c_size_t,
        c_uint,
        POINTER(c_void_p),
    )
    library.ca_create_subscription.argtypes = (
        c_long,
        c_ulong,
        c_void_p,
        c_long,
        OnEvent,
        c_size_t,
        c_void_p,
    )
    library.ca_array_get_callback.argtypes = (c_long, c_ulong, c_void_p, OnEvent, c_size_t)
    library.ca_sg_block.argtypes = (c_uint, ctypes.c_double)
    library.ca_puser.restype = c_size_t
    library.ca_element_count.restype = c_ulong
    library.ca_field_type.restype = ctypes.c_short
    library.ca_host_name.restype = library.ca_message.restype = c_char_p
    return library


def ready(word: int | None) -> Any:
    """A `long` or a pointer, converted once for the many calls that will take it."""
    return c_void_p.from_param(word)


_thread = threading.local()
_spare_thread_states = threading.Semaphore(1000)
"""The thread states that may still be kept. Each outlives its thread, so their number is
limited."""


def keep_thread_state() -> None:
    """Called in one of libca's threads, this makes its later callbacks several times cheaper.

    Python otherwise builds and frees a thread state for every callback from a thread of C's.
    """
    if not hasattr(_thread, "kept") and _spare_thread_states.acquire(blocking=False):
        _thread.kept = True
        ctypes.pythonapi.PyGILState_Ensure()


def copy_of(address: int, dtype: Any, count: int = 1) -> Any:
    """A callback's data, which libca frees on return."""
    return np.frombuffer(ctypes.string_at(address, count * np.dtype(dtype).itemsize), dtype)


def text(field: bytes) -> str:
    """A fixed-size C string; what follows its terminator is not cleared."""
    return decode(field.partition(b"\0")[0])
