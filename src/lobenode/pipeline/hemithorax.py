"""Each side of the chest, on a coarse grid."""

from dataclasses import dataclass

from torch import Tensor

from lobenode.pipeline.anatomy import Side
from lobenode.pipeline.division import Division
from lobenode.pipeline.inputs import LOBE_FIELDS, LUNG_CLASSES, PLEURAL_CLASSES, ChestClass
from lobenode.pipeline.masks import grown, heaviest_piece
from lobenode.pipeline.resampling import Box, Grid, bounding_box

SMALLEST_ML = 10


@dataclass(frozen=True, slots=True, kw_only=True)
class Hemithorax:
    side: Side
    grid: Grid
    territory: Tensor
    """The lung and pleural space with a rim around them, free of strays."""
    lung: Tensor
    pleural_space: Tensor
    both_lungs: Tensor
    airway: Tensor
    lobe_fields: Tensor
    """Of both lungs, or none."""

    @property
    def division(self) -> Division:
        # The lobes are smooth, so they are learnt at every second voxel only.
        own, steps_mm = LOBE_FIELDS[self.side], self.grid.spacing_mm
        fields = self.lobe_fields[:, ::2, ::2, ::2][[own[0], own[-1]]]
        spacing_mm = tuple(2 * mm for mm in steps_mm)
        corner_mm = tuple(c - mm / 2 for c, mm in zip(self.grid.corner_mm, steps_mm, strict=True))
        sparse = Grid(tuple(fields.shape[1:]), spacing_mm, corner_mm)
        return Division(side=self.side, grid=sparse, fields=fields)

    def volume_ml(self, probability: Tensor) -> float:
        return int((self.territory & (probability > 0.5)).sum()) * self.grid.voxel_mm3 / 1000

    def box_in(self, other: Grid, probability: Tensor) -> Box | None:
        if self.volume_ml(probability) < SMALLEST_ML:
            return None
        found = self.territory & (probability > 0.5)
        return other.box_of(self.grid.cropped(bounding_box(found, 3)))


def find_hemithoraces(logits: Tensor, grid: Grid) -> list[Hemithorax]:
    """`logits` are those of each ChestClass, and then any lobe fields."""
    classes, fields = logits[: len(ChestClass)].softmax(0), logits[len(ChestClass) :]
    lungs = {side: classes[LUNG_CLASSES[side]] for side in Side}
    spaces = {side: classes[PLEURAL_CLASSES[side]] for side in Side}
    cavities = {side: lungs[side] + spaces[side] for side in Side}
    halves = []
    for side, other in zip(Side, reversed(Side), strict=True):
        # Grown before the strays go, so that a lung which disease has cut in two stays whole.
        around = grown(cavities[side] > 0.5, 2) & (cavities[side] >= cavities[other])
        halves.append(
            Hemithorax(
                side=side,
                grid=grid,
                territory=heaviest_piece(around, lungs[side] + 0.1 * spaces[side]),
                lung=lungs[side],
                pleural_space=spaces[side],
                both_lungs=lungs[side] + lungs[other],
                airway=classes[ChestClass.AIRWAY],
                lobe_fields=fields,
            )
        )
    return halves
