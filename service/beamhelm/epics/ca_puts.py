"""Channel Access puts with completion, each in a sync group of its own channel.

A callback for each put would enter Python from libca's thread, at 15 µs a time, and hold up the
tick. Here only a failure does: libca reports it as an exception, and leaves the group unfinished.
"""

from collections.abc import Iterable, Mapping
from ctypes import byref, c_double, c_long, c_uint, c_ulong, c_void_p

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.epics import libca
from beamhelm.epics.ca_channels import CaChannels

_DOUBLE, _ONE = c_long(libca.DOUBLE), c_ulong(1)


class CaPuts:
    def __init__(self, channels: CaChannels, names: Iterable[str]) -> None:
        self._channels, self._ca = channels, channels.ca
        ids = dict(zip(channels.names, channels.ids, strict=True))
        self._targets = {name: (c_uint(), ids[name]) for name in names}
        for group, _ in self._targets.values():
            self._ca.ca_sg_create(byref(group))
        self._pending: dict[str, c_uint] = {}

    def put(self, values: Mapping[str, float | Floats]) -> None:
        # libca copies the value before the call returns.
        put, number = self._ca.ca_sg_array_put, c_double()
        address = byref(number)
        for name, value in values.items():
            if name in self._pending:
                continue
            group, chid = self._targets[name]
            if isinstance(value, float):
                number.value = value
                status = put(group, _DOUBLE, _ONE, chid, address)
            else:
                data = np.ascontiguousarray(value, dtype=float)
                status = put(group, _DOUBLE, c_ulong(data.size), chid, c_void_p(data.ctypes.data))
            self._pending[name] = group
            if status != libca.NORMAL:
                self._channels.failed_puts.append((name, status))
        self._ca.ca_flush_io()

    def take(self) -> tuple[list[str], list[tuple[str, str]]]:
        failed, reported = [], self._channels.failed_puts
        while reported:
            name, status = reported.popleft()
            if (group := self._pending.pop(name, None)) is not None:
                self._ca.ca_sg_reset(group)
                failed.append((name, libca.text(self._ca.ca_message(c_long(status)))))
        test = self._ca.ca_sg_test
        self._pending = {n: g for n, g in self._pending.items() if test(g) != libca.IO_DONE}
        return list(self._pending), failed

    def close(self) -> None:
        for group, _ in self._targets.values():
            self._ca.ca_sg_delete(group)
