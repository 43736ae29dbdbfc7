"""Stage 1: each side of the chest, on a coarse grid."""

from dataclasses import dataclass

from torch import Tensor

from lobenode.pipeline import inputs
from lobenode.pipeline.anatomy import Side
from lobenode.pipeline.division import Division
from lobenode.pipeline.inputs import LOBE_FIELDS, LUNG_CLASSES, PLEURAL_CLASSES, ChestClass
from lobenode.pipeline.masks import grown, heaviest_piece
from lobenode.pipeline.resampling import Box, Grid, bounding_box
from lobenode.pipeline.unet import Network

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
    division: Division

    def box_in(self, other: Grid, probability: Tensor) -> Box | None:
        found = self.territory & (probability > 0.5)
        if int(found.sum()) * self.grid.voxel_mm3 < 1000 * SMALLEST_ML:
            return None
        return other.box_of(self.grid.cropped(bounding_box(found, 3)))


def find_hemithoraces(network: Network, hu: Tensor, grid: Grid) -> list[Hemithorax]:
    logits, fields = network(inputs.chest_input(hu)).split(len(ChestClass))
    classes = logits.softmax(0)
    lungs = {side: classes[LUNG_CLASSES[side]] for side in Side}
    spaces = {side: classes[PLEURAL_CLASSES[side]] for side in Side}
    cavities = {side: lungs[side] + spaces[side] for side in Side}
    # The lobes are smooth, so they are learnt at every second voxel only.
    fields = fields[:, ::2, ::2, ::2]
    steps_mm = grid.spacing_mm
    sparse = Grid(
        tuple(fields.shape[1:]), tuple(2 * mm for mm in steps_mm), tuple(-mm / 2 for mm in steps_mm)
    )
    halves = []
    for side, other in zip(Side, reversed(Side), strict=True):
        # Grown before the strays go, so that a lung which disease has cut in two stays whole.
        around = grown(cavities[side] > 0.5, 2) & (cavities[side] >= cavities[other])
        own = LOBE_FIELDS[side]
        halves.append(
            Hemithorax(
                side=side,
                grid=grid,
                territory=heaviest_piece(around, lungs[side] + 0.1 * spaces[side]),
                lung=lungs[side],
                pleural_space=spaces[side],
                both_lungs=lungs[side] + lungs[other],
                airway=classes[ChestClass.AIRWAY],
                division=Division(side=side, grid=sparse, fields=fields[[own[0], own[-1]]]),
            )
        )
    return halves
