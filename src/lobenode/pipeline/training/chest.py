"""A training CT and its labels."""

from dataclasses import dataclass, replace

from torch import Tensor
from torch.nn import functional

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
    lobes: Tensor | None = None
    """Lobe values, where they were given."""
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

    def cropped(self, box: Box, *, copy: bool = False) -> "Chest":
        def part(volume: Tensor) -> Tensor:
            return volume[box].clone() if copy else volume[box]

        lobes = None if self.lobes is None else part(self.lobes)
        return replace(self, hu=part(self.hu), labels=part(self.labels), lobes=lobes)

    def at(self, voxel_mm: float) -> "Chest":
        if voxel_mm == self.voxel_mm:
            return self
        grid = self.grid.at(voxel_mm)

        def nearest(labels: Tensor) -> Tensor:
            return functional.interpolate(labels[None, None], grid.shape, mode="nearest-exact")[
                0, 0
            ]

        return replace(
            self,
            hu=regrid(self.hu, self.grid, grid).round().short(),
            labels=nearest(self.labels),
            lobes=None if self.lobes is None else nearest(self.lobes),
            voxel_mm=voxel_mm,
        )
