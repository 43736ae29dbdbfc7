"""A training CT and its labels."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from lobenode.pipeline.anatomy import Side
from lobenode.pipeline.division import Division
from lobenode.pipeline.inputs import LUNG_CLASSES
from lobenode.pipeline.resampling import Box, Grid, regrid

UNSURE = 255
SOURCE_MM = 1.5
"""The spacing of the lobe maps, and the one at which chests are labelled."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Fissures:
    band: Tensor
    known: Tensor
    """Where `band` can be trusted. An unmarked real fissure must not count as a negative."""
    divisions: tuple[Division, ...] = ()
    """Of the lungs whose lobe borders lie on fissures that were seen."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Chest:
    name: str
    hu: Tensor
    labels: Tensor
    """ChestClass values, or UNSURE."""
    slice_mm: float
    whole: bool
    voxel_mm: float = SOURCE_MM

    @property
    def grid(self) -> Grid:
        return Grid(tuple(self.hu.shape), (self.voxel_mm,) * 3)

    @property
    def lungs(self) -> Tensor:
        return self.lung(Side.LEFT) | self.lung(Side.RIGHT)

    def lung(self, side: Side) -> Tensor:
        return self.labels == LUNG_CLASSES[side]

    def cropped(self, box: Box) -> "Chest":
        return replace(self, hu=self.hu[box], labels=self.labels[box])

    def at(self, voxel_mm: float) -> "Chest":
        if voxel_mm == self.voxel_mm:
            return self
        grid = self.grid.at(voxel_mm)
        labels = torch.nn.functional.interpolate(
            self.labels[None, None], grid.shape, mode="nearest-exact"
        )
        hu = regrid(self.hu, self.grid, grid).round().short()
        return replace(self, hu=hu, labels=labels[0, 0], voxel_mm=voxel_mm)
