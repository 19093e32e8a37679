"""Connects a linac's inputs to the parameters of its elements."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import cheetah
import torch

from beamhelm.core.arrays import Floats
from beamhelm.core.errors import BeamhelmError
from beamhelm.physics.linac.catalogue import Knob
from beamhelm.physics.linac.loading import selects

# The halves of a magnet or a cavity share these. Each half has the whole of any other parameter.
_SHARED = ("angle", "voltage", "length", "horizontal_angle", "vertical_angle")


@dataclass(frozen=True, slots=True)
class Drive:
    """One input's effect on one parameter of one element."""

    index: int
    knob: Knob
    element: cheetah.Element
    parameter: str
    own: float
    """The value in the lattice."""
    share: float


def find_drives(knobs: Sequence[Knob], elements: list[cheetah.Element]) -> list[Drive]:
    drives: dict[tuple[int, str], Drive] = {}
    wholes = _joined_elements(elements)
    for index, knob in enumerate(knobs):
        for owner, parameter in (target for target in knob.targets if target[0] != "beam"):
            chosen = [
                [elements[at] for at in whole]
                for whole in wholes
                if selects(owner, elements[whole[0]].name, type(elements[whole[0]]).__name__)
            ]
            if not chosen:
                raise BeamhelmError(f"no elements up to the last place are named {owner}")
            for parts in chosen:
                length_m = sum(float(part.length) for part in parts)
                for part in parts:
                    share = (
                        float(part.length) / length_m if length_m and parameter in _SHARED else 1
                    )
                    drive = Drive(index, knob, part, parameter, _value(part, parameter), share)
                    if drives.setdefault((id(part), parameter), drive).index != index:
                        raise BeamhelmError(f"two inputs set {part.name}.{parameter}")
    return list(drives.values())


def apply(drives: Sequence[Drive], settings: Floats) -> None:
    for drive in drives:
        value = drive.knob.applied(settings[drive.index], drive.own, drive.share)
        present = getattr(drive.element, drive.parameter)
        setattr(drive.element, drive.parameter, present.new_tensor(value))


def exit_of(elements: list[cheetah.Element], name: str) -> int:
    """The index of the element of this name, or of its last half."""
    found = [whole for whole in _joined_elements(elements) if elements[whole[0]].name == name]
    if len(found) != 1:
        raise BeamhelmError(f"{len(found) or 'no'} elements up to the last place are named {name}")
    return found[0][-1]


def _joined_elements(elements: list[cheetah.Element]) -> list[list[int]]:
    """The indices of each element's parts: those of one name, with nothing thick between them."""
    thick = [at for at, element in enumerate(elements) if element.length > 0]
    joined = [list(run) for _, run in groupby(thick, lambda at: elements[at].name)]
    return joined + [[at] for at in sorted(set(range(len(elements))) - set(thick))]


def _value(element: cheetah.Element, parameter: str) -> float:
    present = getattr(element, parameter, None)
    if not isinstance(present, torch.Tensor) or present.ndim:
        raise BeamhelmError(f"{element.name} has no parameter {parameter} that is one number")
    return float(present)
