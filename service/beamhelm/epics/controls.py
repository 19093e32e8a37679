"""The PVs that change a loop's settings, masks and preset. They follow from its layout."""

import math
from collections.abc import Iterator
from functools import partial

from beamhelm.core.commands import Adjust, Preset, SetValues
from beamhelm.core.errors import RefusedError
from beamhelm.core.pv import Pv, Sample, name_part
from beamhelm.core.setting import LARGEST, Setting
from beamhelm.core.status import Layout, LoopStatus

NUMBER = "number"
"""The state of a setting that takes words too, while it has a number."""


def control_pvs(layout: Layout) -> Iterator[Pv]:
    for key, setting in layout.settings.items():
        yield from _setting_pvs(key, setting)
    if layout.sensors or layout.actuators:
        for verb, enabled in (("Mask", False), ("Unmask", True)):
            description = f"Put a device's name, or a pattern, to {verb.lower()} it."
            yield Pv(f"{verb}-Cmd", "text", description, command=partial(_masking, enabled))
    if Preset.action in layout.commands:
        yield Pv(
            "Preset-SP",
            "text",
            "The preset that was last loaded. Put a name to load one.",
            lambda status: Sample(status.preset),
            command=lambda name, _: Preset(do="load", name=name),
            live=False,
        )


def _masking(enabled: bool, name: str, _: LoopStatus) -> Adjust:
    return Adjust(enabled={name: enabled})


def _setting_pvs(key: str, setting: Setting) -> Iterator[Pv]:
    stem = name_part(key)
    if setting.bounds:
        yield Pv(
            f"{stem}-SP",
            "double",
            setting.description,
            partial(_number, key),
            setting.unit,
            precision=6,
            command=partial(_set_number, key),
            limits=setting.bounds if max(map(abs, setting.bounds)) < LARGEST else None,
        )
    if setting.words:
        yield Pv(
            f"{stem}-Sel",
            "enum",
            setting.description,
            partial(_word, key, setting.words),
            states=(NUMBER, *setting.words) if setting.bounds else setting.words,
            command=partial(_set_word, key, stem),
        )


def _number(key: str, status: LoopStatus) -> Sample | None:
    value = status.settings.get(key)
    return None if value is None else Sample(math.nan if isinstance(value, str) else value)


def _word(key: str, words: tuple[str, ...], status: LoopStatus) -> Sample | None:
    value = status.settings.get(key)
    if isinstance(value, str):
        return Sample(value) if value in words else None
    return None if value is None else Sample(NUMBER)


def _set_number(key: str, put: list[float | str], _: LoopStatus) -> SetValues:
    if len(put) != 1:
        raise RefusedError("put one value")
    return SetValues(values={key: put[0]})


def _set_word(key: str, stem: str, word: str, _: LoopStatus) -> SetValues:
    if word == NUMBER:
        raise RefusedError(f"put the number to {stem}-SP")
    return SetValues(values={key: word})
