"""Phoebus screens: an index, and each loop's status, plots, settings and devices."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, groupby
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from beamhelm.core.config.service import ServiceConfig
from beamhelm.core.pv import Pv
from beamhelm.core.wiring import Wiring, split_element
from beamhelm.epics.catalog import HEARTBEAT, REPLY, pv_name

MARGIN, ROW, LABEL, VALUE, WIDTH, CHART = 10, 26, 230, 150, 900, 250
MODE_SWITCHES = ("Mode-Sel", "Reset-Cmd")
ENGINEERING, STRING = 3, 6
"""Positions in Phoebus's list of number formats."""
TRENDED = ("RmsX-Mon", "RmsY-Mon", "residual", "cost")
TRACE_COLOURS = (("0", "114", "178"), ("213", "94", "0"))


@dataclass(frozen=True)
class LoopScreens:
    """What one loop's screens are made from."""

    pvs: Sequence[Pv]
    wiring: Wiring


class _Screen:
    """Widgets in rows, from the top down."""

    def __init__(self, title: str) -> None:
        self._root = Element("display", version="2.0.0")
        self._x = self._y = MARGIN
        _set(self._root, name=title, width=WIDTH + 2 * MARGIN)
        self.heading(title)

    def widget(
        self, kind: str, width: int, height: int = ROW - 4, /, **properties: object
    ) -> Element:
        version = "3.0.0" if kind in ("action_button", "textentry") else "2.0.0"
        widget = SubElement(self._root, "widget", type=kind, version=version)
        place = {"x": self._x, "y": self._y, "width": width - 4, "height": height}
        _set(widget, name=f"{kind} {len(self._root)}", **place, **properties)
        self._x += width
        return widget

    def next_row(self, height: int = ROW) -> None:
        self._x, self._y = MARGIN, self._y + height

    def heading(self, text: str) -> None:
        label = self.widget("label", WIDTH, ROW + 8, text=text, vertical_alignment=2)
        SubElement(
            SubElement(label, "font"), "font", family="Liberation Sans", style="BOLD", size="18"
        )
        self.next_row(ROW + 12)

    def button(self, text: str, action: str, confirm: str = "", **properties: object) -> None:
        asks = {"show_confirm_dialog": "true", "confirm_message": confirm} if confirm else {}
        target = {"pv_name": properties["pv_name"]} if "pv_name" in properties else {}
        button = self.widget("action_button", VALUE, text=text, **target, **asks)
        step = SubElement(SubElement(button, "actions"), "action", type=action)
        _set(step, description=text, **properties)

    def row(self, label: str, *channels: str) -> None:
        self.widget("label", LABEL, text=label)
        for channel in channels:
            self.widget("textupdate", VALUE, pv_name=_address(channel))
        self.next_row()

    def xml(self) -> bytes:
        _set(self._root, height=self._y + MARGIN)
        ElementTree.indent(self._root)
        return bytes(ElementTree.tostring(self._root, "utf-8", xml_declaration=True)) + b"\n"


def _set(element: Element, **properties: object) -> None:
    for tag, value in properties.items():
        # Phoebus would expand $(NAME) as a macro, and XML cannot hold control characters.
        text = re.sub(r"[\x00-\x1f]", " ", str(value)).replace("$", r"\$")
        SubElement(element, tag).text = text


def _address(pv: str) -> str:
    """A PV's name with its protocol, so that it is no formula and the site's default does not
    apply."""
    return pv if pv.startswith("pva://") else f"ca://{pv}"


def screens(service: ServiceConfig, loops: Mapping[str, LoopScreens]) -> dict[str, bytes]:
    """Each screen by its file name; `index.bob` leads to the others."""
    files = {"index.bob": _index(service, list(loops))}
    for name, loop in loops.items():
        files[f"loop.{name}.bob"] = _loop(service, name, loop.pvs)
        files[f"plots.{name}.bob"] = _plots(service, name, loop.pvs)
        files[f"settings.{name}.bob"] = _settings(service, name, loop.pvs)
        files[f"devices.{name}.bob"] = _devices(name, loop.wiring.direct)
    return files


def _index(service: ServiceConfig, names: Sequence[str]) -> bytes:
    screen = _Screen("Beamhelm")
    screen.row("Heartbeat", service.prefix + HEARTBEAT)
    for name in names:
        base = _address(pv_name(service.prefix, name, ""))
        screen.button(name, "open_display", file=f"loop.{name}.bob", target="tab")
        screen.widget("textupdate", VALUE, pv_name=f"{base}Mode-Sts")
        screen.widget("textupdate", WIDTH - 3 * VALUE, pv_name=f"{base}Reason-Sts", format=STRING)
        screen.button("Stop", "write_pv", pv_name=f"{base}Mode-Sel", value="shadow")
        screen.next_row()
    return screen.xml()


def _loop(service: ServiceConfig, name: str, pvs: Sequence[Pv]) -> bytes:
    screen = _Screen(f"Beamhelm: {name}")
    base = pv_name(service.prefix, name, "")
    mode, reset = (_address(base + suffix) for suffix in MODE_SWITCHES)
    screen.button("Stop (shadow)", "write_pv", pv_name=mode, value="shadow")
    screen.button("Off", "write_pv", pv_name=mode, value="off")
    if service.arm_from_pvs:
        screen.button("Close loop", "write_pv", f"Close {name}?", pv_name=mode, value="closed")
        screen.button("Reset", "write_pv", pv_name=reset, value="reset")
    screen.next_row()
    for page in ("plots", "settings", "devices"):
        screen.button(page.capitalize(), "open_display", file=f"{page}.{name}.bob", target="tab")
    screen.next_row(ROW + MARGIN)
    for pv in pvs:
        if not (pv.command or pv.quantity or pv.plot):
            label = "Last put" if pv.suffix == REPLY else pv.suffix.rpartition("-")[0]
            screen.widget("label", VALUE, text=label, tooltip=pv.description)
            width, more = (WIDTH - VALUE, {"format": STRING}) if pv.type == "text" else (VALUE, {})
            screen.widget("textupdate", width, pv_name=_address(base + pv.suffix), **more)
            screen.next_row()
    _trend(screen, base, [pv for pv in pvs if pv.suffix in TRENDED])
    _quantities(screen, base, pvs)
    return screen.xml()


def _trend(screen: _Screen, base: str, pvs: Sequence[Pv]) -> None:
    if pvs:
        _chart(screen, "stripchart", base, pvs)


def _chart(screen: _Screen, kind: str, base: str, pvs: Sequence[Pv], **more: object) -> Element:
    chart = screen.widget(kind, WIDTH, CHART, show_toolbar="false", show_legend="true", **more)
    axis = SubElement(SubElement(chart, "y_axes"), "y_axis")
    _set(axis, title=pvs[0].unit, autoscale="true")
    traces = SubElement(chart, "traces")
    for index, (pv, (red, green, blue)) in enumerate(zip(pvs, cycle(TRACE_COLOURS))):
        trace = SubElement(traces, "trace")
        _set(trace, name=pv.suffix, y_pv=_address(base + pv.suffix), axis=0, point_type=index + 1)
        SubElement(SubElement(trace, "color"), "color", red=red, green=green, blue=blue)
    screen.next_row(CHART + MARGIN)
    return chart


def _plots(service: ServiceConfig, name: str, pvs: Sequence[Pv]) -> bytes:
    screen, base = _Screen(f"Beamhelm: plots of {name}"), pv_name(service.prefix, name, "")
    for title in dict.fromkeys(pv.plot for pv in pvs if pv.plot):
        chart = _chart(screen, "xyplot", base, [pv for pv in pvs if pv.plot == title], title=title)
        _set(SubElement(chart, "x_axis"), title="Index", autoscale="true")
    return screen.xml()


def _settings(service: ServiceConfig, name: str, pvs: Sequence[Pv]) -> bytes:
    """The settings screen. It has entry fields only where the service takes their puts."""
    screen, base = _Screen(f"Beamhelm: settings of {name}"), pv_name(service.prefix, name, "")
    for pv in pvs:
        if not pv.command or pv.suffix in MODE_SWITCHES or pv.length > 1:
            continue
        if service.set_from_pvs or pv.read:
            entry = "combo" if pv.type == "enum" else "textentry"
            width, more = (WIDTH - LABEL, {"format": STRING}) if pv.type == "text" else (VALUE, {})
            screen.widget("label", LABEL, text=pv.suffix.rpartition("-")[0], tooltip=pv.description)
            kind = entry if service.set_from_pvs else "textupdate"
            screen.widget(kind, width, pv_name=_address(base + pv.suffix), **more)
            screen.next_row()
    screen.widget("label", LABEL, text="Last put")
    screen.widget("textupdate", WIDTH - LABEL, pv_name=_address(base + REPLY), format=STRING)
    screen.next_row()
    return screen.xml()


def _quantities(screen: _Screen, base: str, pvs: Sequence[Pv]) -> None:
    keys = [pv.suffix for pv in pvs if pv.suffix == pv.quantity and pv.length == 1]
    for place, group in groupby(keys, lambda key: key.rpartition(":")[0]):
        screen.heading(f"At {place}: value, 90% interval, label" if place else "Estimate")
        for key in group:
            parts = ("", ":Low", ":High", ":Label") if place else ("",)
            screen.widget("label", LABEL, text=key.rpartition(":")[2])
            for part in parts:
                # With a format for numbers, Phoebus would show an enum's index.
                more = {} if part == ":Label" else {"format": ENGINEERING, "precision": 3}
                screen.widget("textupdate", VALUE, pv_name=_address(base + key + part), **more)
            screen.next_row()


def _devices(name: str, wiring: Wiring) -> bytes:
    screen = _Screen(f"Beamhelm: devices of {name}")
    conditions = (*wiring.permits, *wiring.holds)
    sections = {
        "Permits and holds": [(f"{c.pv} {c.rule}", c.pv, "") for c in conditions],
        "Setpoints and readbacks": [(a.name, a.pv, a.readback_pv) for a in wiring.actuators],
        "Sensors": [(one.name, one.pv, "") for one in wiring.sensors if not one.optional],
    }
    for title, devices in sections.items():
        rows: dict[tuple[str, ...], str] = {}
        for device, *pvs in devices:
            # Devices that are elements of one waveform share its row.
            channels = tuple(split_element(pv)[0] for pv in pvs if pv)
            rows.setdefault(channels, device if channels[0] == pvs[0] else channels[0])
        if rows:
            screen.heading(title)
        for channels, label in rows.items():
            screen.row(label, *channels)
    return screen.xml()
