"""The generated Phoebus screens."""

from xml.etree import ElementTree

import pytest

from beamhelm.cli.site import screens
from beamhelm.core.config.service import ServiceConfig
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.setting import Setting
from beamhelm.core.status import Layout
from beamhelm.core.wiring import Sensor, Wiring
from beamhelm.epics import phoebus
from beamhelm.epics.catalog import loop_pvs
from rig.stand_in import StandIn
from rig.toy_ring import ToyRing


def texts(screen, tag, sensors=(), **service):
    loop = phoebus.LoopScreens(loop_pvs("orbit", Layout()), Wiring(tuple(sensors)))
    xml = phoebus.screens(ServiceConfig(**service), {"orbit": loop})[screen]
    return [element.text for element in ElementTree.fromstring(xml).iter(tag)]


def test_a_devices_name_and_pv_stay_text_in_a_screen():
    sensors = [Sensor("<script>&", "=1+1"), Sensor("$(HOME)\x07", "pva://B")]
    sensors += [Sensor(f"BPM{n}", f"ORBIT[{n}]") for n in range(3)]
    assert texts("devices.orbit.bob", "text", sensors)[2:] == ["<script>&", r"\$(HOME) ", "ORBIT"]
    assert texts("devices.orbit.bob", "pv_name", sensors) == ["ca://=1+1", "pva://B", "ca://ORBIT"]


def test_a_screen_offers_to_arm_only_where_a_pv_may():
    assert texts("loop.orbit.bob", "value") == ["shadow", "off"]
    assert "closed" in texts("loop.orbit.bob", "value", arm_from_pvs=True)
    assert texts("loop.orbit.bob", "confirm_message", arm_from_pvs=True) == ["Close orbit?"]


def test_screens_name_served_pvs_and_offer_entries_only_where_puts_are_taken():
    layout = StandIn().layouts["orbit"]
    layout.settings = {"gain.x": Setting(configured=0.5, words=("auto",))}
    layout.quantities = StandIn().layouts["latent"].quantities
    pvs = loop_pvs("orbit", layout)

    def widgets(**service):
        loops = {"a": phoebus.LoopScreens(pvs, Wiring())}
        files = phoebus.screens(ServiceConfig(**service), loops).values()
        return {
            name.text.removeprefix("ca://BH:a:"): widget
            for xml in files
            for widget in ElementTree.fromstring(xml).iter("widget")
            for name in (*widget.iter("pv_name"), *widget.iter("y_pv"))
        }

    shown = widgets(set_from_pvs=True)
    assert shown.keys() - {pv.suffix for pv in pvs} == {"ca://BH:Heartbeat"}
    kinds = [shown[name].get("type") for name in ("OrbitX-Mon", "gain:x-SP", "gain:x-Sel")]
    assert kinds == ["xyplot", "textentry", "combo"]
    assert not {"textentry", "combo"} & {one.get("type") for one in widgets().values()}
    # With a format for numbers, Phoebus shows an enum's index.
    assert shown["IP:bunch_length:Label"].find("format") is None


def test_an_edited_screen_is_not_overwritten_unasked(tmp_path):
    ToyRing().write_tables(tmp_path)
    config, index = tmp_path / "beamhelm.toml", tmp_path / "index.bob"
    config.write_text('loops.a = {kind="orbit", devices="devices.csv", response="response.csv"}')
    index.write_text("edited")
    with pytest.raises(BeamhelmError, match="--overwrite"):
        screens(folder=tmp_path, config=config)
    assert [path.read_text() for path in tmp_path.glob("*.bob")] == ["edited"]
    screens(folder=tmp_path, config=config, overwrite=True)
    assert "BH:a:Mode-Sts" in index.read_text()
