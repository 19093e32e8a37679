"""Gets of arrays and texts over Channel Access, each with a callback, since their sizes vary."""

import threading
import time
from collections.abc import Mapping

from beamhelm.core.snapshot import Waveform
from beamhelm.epics import libca
from beamhelm.epics.ca_channels import CaChannels


def waveform_of(args: libca.EventArgs) -> Waveform | None:
    """The answer to a get or a monitor of a DBR_TIME array; None if it failed."""
    if args.status != libca.NORMAL:
        return None
    dtype, offset = libca.TIME_ARRAYS[args.type - libca.TIME]
    _, severity, seconds, nanoseconds = libca.copy_of(args.data, libca.TIME_HEADER).item()
    data = libca.copy_of(args.data + offset, dtype, args.count)
    return Waveform(data, seconds + 1e-9 * nanoseconds + libca.EPOCH_S, severity)


class CaArrays:
    """Keeps at most one get in flight for each channel."""

    def __init__(self, channels: CaChannels) -> None:
        self._channels = channels
        self._in_flight: set[int] = set()
        self._awaited: set[int] = set()
        """The gets of this read that have not been answered."""
        self._answers: dict[int, Waveform] = {}
        self._arrived = threading.Condition()
        self._done = libca.OnEvent(self._on_answer)

    def request(self, types: Mapping[int, int]) -> None:
        """`types` gives the field type to ask of each channel."""
        with self._arrived:
            self._answers = {}
            self._awaited = types.keys() - self._in_flight
            self._in_flight |= self._awaited
            wanted = list(self._awaited)
        get, ids = self._channels.ca.ca_array_get_callback, self._channels.ids
        for i in wanted:
            # A count of zero asks for the elements there are; any other is padded with zeros.
            if get(libca.TIME + types[i], 0, ids[i], self._done, i) != libca.NORMAL:
                self._settle(i, None)

    def collect(self, deadline_s: float) -> dict[int, Waveform]:
        with self._arrived:
            self._arrived.wait_for(lambda: not self._awaited, deadline_s - time.monotonic())
            self._awaited = set()
            return self._answers

    def _on_answer(self, args: libca.EventArgs) -> None:
        self._settle(args.user, waveform_of(args))

    def _settle(self, i: int, waveform: Waveform | None) -> None:
        with self._arrived:
            # An answer to an earlier read is too old to use.
            if waveform and i in self._awaited:
                self._answers[i] = waveform
            self._in_flight.discard(i)
            self._awaited.discard(i)
            if not self._awaited:
                self._arrived.notify()
