"""Camera frames over Channel Access."""

from collections.abc import Mapping, Set

from beamhelm.core.snapshot import DISCONNECTED, NO_ANSWER, Waveform
from beamhelm.epics import libca
from beamhelm.epics.ca_arrays import waveform_of
from beamhelm.epics.ca_channels import CaChannels
from beamhelm.epics.frames import FrameInbox

_VALUE_AND_ALARM_EVENTS = 1 | 4


class CaFrames:
    def __init__(self, channels: CaChannels, every_shot: Mapping[str, bool]) -> None:
        self._channels, self._every_shot = channels, every_shot
        self._index = {name: channels.names.index(name) for name in every_shot}
        self._inbox = FrameInbox(every_shot)
        self._connected: list[str] = []
        self._subscribed: set[str] = set()
        self._announced = libca.OnEvent(self._on_announcement)
        self._arrived = libca.OnEvent(self._on_frame)

    def request(self, dropped: Set[int]) -> None:
        """`dropped` are the channels that have disconnected since the last read."""
        channels, self._connected = self._channels, []
        for name, i in self._index.items():
            if i in dropped:
                self._inbox.disconnect(name)
            elif channels.infos[i]:
                self._connected.append(name)
                if name not in self._subscribed:
                    self._subscribe(name, i)
        for name in self._inbox.to_fetch(self._connected):
            i = self._index[name]
            get = channels.ca.ca_array_get_callback
            if get(self._kind(i), 0, channels.ids[i], self._arrived, i) != libca.NORMAL:
                self._inbox.deliver(name, None)

    def collect(self, deadline_s: float) -> dict[str, Waveform | int]:
        found = self._inbox.collect(deadline_s)
        return {
            name: found.get(name, NO_ANSWER) if name in self._connected else DISCONNECTED
            for name in self._index
        }

    def _subscribe(self, name: str, i: int) -> None:
        """Subscribes to a camera. That outlives a reconnection. A count of zero means the whole
        array."""
        count, callback = (0, self._arrived) if self._every_shot[name] else (1, self._announced)
        self._channels.ca.ca_create_subscription(
            self._kind(i), count, self._channels.ids[i], _VALUE_AND_ALARM_EVENTS, callback, i, None
        )
        self._subscribed.add(name)

    def _kind(self, i: int) -> int:
        return libca.TIME + (self._channels.types[i] or libca.DOUBLE)

    def _on_announcement(self, args: libca.EventArgs) -> None:
        self._inbox.announce(self._channels.names[args.user])

    def _on_frame(self, args: libca.EventArgs) -> None:
        self._inbox.deliver(self._channels.names[args.user], waveform_of(args))
