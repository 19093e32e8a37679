"""Keeps Channel Access channels connected, and knows what each says of itself."""

import re
import threading
from collections.abc import Collection, Mapping, Sequence
from ctypes import byref, c_void_p
from dataclasses import replace

from beamhelm.core.snapshot import ChannelInfo
from beamhelm.epics import libca


class CaChannels:
    """libca's threads call the `_on` methods, which only set items: the GIL keeps that safe."""

    def __init__(
        self, names: Sequence[str], written: Collection[str], bulky: Collection[str]
    ) -> None:
        self.ca, self.names = libca.open_library(), names
        self.infos: list[ChannelInfo | None] = [None] * len(names)
        """None until a channel is connected and has described itself."""
        self.types = [libca.DOUBLE] * len(names)
        self.dropped: set[int] = set()
        """Channels that have disconnected since their reader last looked."""
        self.revision = 0
        self._watched = {i for i, name in enumerate(names) if name in written}
        self._texts: dict[int, str] = {}
        self._duplicates: dict[str, tuple[tuple[str, str], ...]] = {}
        """By name, each pair of addresses that answered its search: the one in use, and another."""
        self._one_server: dict[tuple[str, str], bool] = {}
        """Whether such a pair has been shown to be two interfaces of one IOC."""
        self._described: tuple[int, dict[str, ChannelInfo]] = (0, {})
        self._connection = libca.OnConnection(self._on_connection)
        self._description = libca.OnEvent(self._on_description)
        self._access = libca.OnAccess(self._on_access)
        _OPEN.add(self)
        self.ca.ca_add_exception_event(_on_any_exception, None)
        self.ids = [c_void_p() for _ in names]
        for i, name in enumerate(names):
            # Each priority has its own TCP connection, so no permit waits behind a frame.
            priority = int(name in bulky)
            self.ca.ca_create_channel(
                name.encode(), self._connection, i, priority, byref(self.ids[i])
            )
        for i in self._watched:
            self.ca.ca_replace_access_rights_event(self.ids[i], self._access)
            # Limits may be changed while we run.
            self.ca.ca_create_subscription(
                libca.CTRL + libca.DOUBLE,
                1,
                self.ids[i],
                libca.PROPERTY_EVENTS,
                self._description,
                i,
                None,
            )
        self.ca.ca_flush_io()

    def describe(self) -> Mapping[str, ChannelInfo]:
        if self._described[0] != (revision := self.revision):
            infos = {name: info for name, info in zip(self.names, self.infos, strict=True) if info}
            for i, text in self._texts.copy().items():
                if (name := self.names[i]) in infos:
                    infos[name] = replace(infos[name], text=text, count=1)
            for name, pairs in self._duplicates.copy().items():
                others = [pair[1] for pair in pairs if not self._one_server.get(pair)]
                if others and name in infos:
                    infos[name] = replace(infos[name], also_served_by=others[0])
            self._described = revision, infos
        return self._described[1]

    def holds_text(self, i: int) -> bool:
        """A string, or an array of characters, which is how EPICS carries longer text."""
        info, kind = self.infos[i], self.types[i]
        return kind == libca.STRING or bool(kind == libca.CHAR and info and info.count != 1)

    def set_text(self, i: int, text: str) -> None:
        if self._texts.get(i) != text:
            self._texts[i] = text
            self.revision += 1

    def close(self) -> None:
        for chid in self.ids:
            self.ca.ca_clear_channel(chid)
        _OPEN.discard(self)
        self.ca.ca_flush_io()

    def _set(self, i: int, info: ChannelInfo | None) -> None:
        if info != self.infos[i]:
            self.infos[i] = info
            self.revision += 1

    def _on_connection(self, args: libca.ConnectionArgs) -> None:
        chid = c_void_p(args.chid)
        i = self.ca.ca_puser(chid)
        if args.op != libca.CONNECTION_UP:
            self.dropped.add(i)
            self._texts.pop(i, None)
            for pair in self._duplicates.pop(self.names[i], ()):
                self._one_server.pop(pair, None)
            self._set(i, None)
            return
        libca.keep_thread_state()
        self.types[i] = self.ca.ca_field_type(chid)
        kind = self.types[i] if self.types[i] in (libca.ENUM, libca.STRING) else libca.DOUBLE
        self.ca.ca_array_get_callback(libca.CTRL + kind, 1, chid, self._description, i)
        self.ca.ca_flush_io()

    def _on_description(self, args: libca.EventArgs) -> None:
        if args.status != libca.NORMAL:
            return
        chid = c_void_p(args.chid)
        info = ChannelInfo(
            server=libca.text(self.ca.ca_host_name(chid)),
            writable=bool(self.ca.ca_write_access(chid)),
            count=self.ca.ca_element_count(chid),
            integer=self.ca.ca_field_type(chid) not in (libca.FLOAT, libca.DOUBLE),
        )
        if args.type == libca.CTRL + libca.ENUM:
            enum = libca.copy_of(args.data, libca.CTRL_ENUM)[0]
            info = replace(info, states=tuple(map(libca.text, enum["states"][: enum["count"]])))
        elif args.type == libca.CTRL + libca.DOUBLE:
            control = libca.copy_of(args.data, libca.CTRL_DOUBLE)[0]
            # A record ignores its limits unless DRVH is above DRVL; unset, both are zero.
            limits = float(control["low"]), float(control["high"])
            info = replace(
                info,
                unit=libca.text(control["unit"]),
                limits=limits if limits[0] < limits[1] else None,
            )
        self._set(args.user, info)

    def _on_access(self, args: libca.AccessArgs) -> None:
        i = self.ca.ca_puser(c_void_p(args.chid))
        if info := self.infos[i]:
            self._set(i, replace(info, writable=bool(args.rights & 2)))

    def on_exception(self, args: libca.ExceptionArgs) -> None:
        """Notes a name that two servers answer. Other exceptions only repeat what we already
        know."""
        found = re.search(
            r'Channel: "(.+)", Connecting to: (.+), Ignored: (.+)', libca.text(args.context or b"")
        )
        if args.status == libca.DOUBLE_CHANNEL and found:
            name, pair = found[1], (found[2], found[3])
            self._duplicates[name] = tuple({*self._duplicates.get(name, ()), pair})
            self.revision += 1
            if pair not in self._one_server:
                self._one_server[pair] = False
                threading.Thread(target=self._compare, args=(name, pair), daemon=True).start()

    def _compare(self, name: str, pair: tuple[str, str]) -> None:
        from beamhelm.epics.duplicates import same_server

        self._one_server[pair] = same_server(name, *pair)
        self.revision += 1


_OPEN: set[CaChannels] = set()


@libca.OnException  # type: ignore[untyped-decorator]
def _on_any_exception(args: libca.ExceptionArgs) -> None:
    """Passes on libca's exceptions. A process has one context, and that has one handler."""
    for channels in _OPEN.copy():
        channels.on_exception(args)
