"""Channel Access puts, each with a callback that says how it ended.

A sync group cannot stand in: `ca_sg_test` takes libca's two locks in the opposite order to its
receiving threads, and so can deadlock or abort.
"""

from collections.abc import Iterable, Mapping
from ctypes import byref, c_double, c_long, c_ulong, c_void_p

import numpy as np

from beamhelm.core.arrays import Floats
from beamhelm.epics import libca
from beamhelm.epics.ca_channels import CaChannels
from beamhelm.epics.client import Puts

_DOUBLE, _ONE = libca.ready(libca.DOUBLE), libca.ready(1)


class CaPuts(Puts):
    def __init__(self, channels: CaChannels, names: Iterable[str]) -> None:
        super().__init__()
        self._names, self._ca = channels.names, channels.ca
        index = {name: i for i, name in enumerate(channels.names)}
        self._targets = {
            name: (libca.ready(channels.ids[index[name]].value), libca.ready(index[name]))
            for name in names
        }
        self._done = libca.OnEvent(self._on_put)

    def _send(self, values: Mapping[str, float | Floats]) -> None:
        # libca copies the value before the call returns.
        put, done, number = self._ca.ca_array_put_callback, self._done, c_double()
        address = byref(number)
        for name, value in values.items():
            chid, i = self._targets[name]
            if isinstance(value, float):
                number.value = value
                status = put(_DOUBLE, _ONE, chid, address, done, i)
            else:
                data = np.ascontiguousarray(value, dtype=float)
                status = put(_DOUBLE, c_ulong(data.size), chid, c_void_p(data.ctypes.data), done, i)
            if status != libca.NORMAL:
                self._finish(name, self._message(status))
        self._ca.ca_flush_io()

    def _on_put(self, args: libca.EventArgs) -> None:
        status = args.status
        self._finish(
            self._names[args.user], "" if status == libca.NORMAL else self._message(status)
        )

    def _message(self, status: int) -> str:
        return libca.text(self._ca.ca_message(c_long(status)))
