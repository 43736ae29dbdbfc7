"""Sides, lobes and what an engine returns."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import SimpleITK as sitk


class Side(StrEnum):
    LEFT = "left"
    RIGHT = "right"

    @property
    def lobes(self) -> tuple["Lobe", ...]:
        """From the top down."""
        return tuple(lobe for lobe in Lobe if lobe.side is self)


class Lobe(IntEnum):
    """The values of a label map; 0 is outside the lungs."""

    LUL = 1
    LLL = 2
    RUL = 3
    RML = 4
    RLL = 5

    @property
    def side(self) -> Side:
        return Side.LEFT if self <= Lobe.LLL else Side.RIGHT


TOTALSEGMENTATOR_LOBES = {
    Lobe.LUL: (10, "lung_upper_lobe_left"),
    Lobe.LLL: (11, "lung_lower_lobe_left"),
    Lobe.RUL: (12, "lung_upper_lobe_right"),
    Lobe.RML: (13, "lung_middle_lobe_right"),
    Lobe.RLL: (14, "lung_lower_lobe_right"),
}
"""Its label and its name for each, in its output and its dataset."""


class Fissure(StrEnum):
    LEFT_OBLIQUE = "left oblique"
    RIGHT_OBLIQUE = "right oblique"
    RIGHT_HORIZONTAL = "right horizontal"

    @property
    def side(self) -> Side:
        return Side(self.split()[0])

    @property
    def lobes(self) -> tuple[Lobe, ...]:
        """Those that it borders."""
        return self.side.lobes[:2] if self is Fissure.RIGHT_HORIZONTAL else self.side.lobes


NO_FISSURE_SEEN: Mapping[Fissure, float] = dict.fromkeys(Fissure, 0.0)
"""The support of lobes that are drawn from the lungs' shape."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Segmentation:
    lobes: "sitk.Image"
    """uint8 Lobe values, on the grid of the CT."""

    pleural_spaces: Mapping[Side, "sitk.Image"] | None = None
    """Masks of the effusion or pneumothorax, for each side that has one, on part of that grid."""

    airways: "sitk.Image | None" = None
    """A mask of the trachea and main bronchi, on a grid of its own."""

    fissure_support: Mapping[Fissure, float] = field(default_factory=dict)
    """The share of each lobe border that lies on a fissure seen in the image."""

    confidence: Mapping[Lobe, float] = field(default_factory=dict)
    """The mean probability that the networks give a lobe's voxels of belonging to it."""

    fell_back: bool = False
    """The GPU ran out of memory, and the CPU did the work."""

    def pleural_space_ml(self, side: Side) -> float | None:
        """None from an engine that does not look for it."""
        import SimpleITK as sitk

        if self.pleural_spaces is None:
            return None
        if (space := self.pleural_spaces.get(side)) is None:
            return 0.0
        voxel_mm3: float = math.prod(space.GetSpacing())
        return int(sitk.GetArrayViewFromImage(space).sum()) * voxel_mm3 / 1000
