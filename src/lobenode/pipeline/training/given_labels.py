"""Makes a training chest of a CT and somebody's outline of it."""

import SimpleITK as sitk
import torch
from torch import Tensor

from lobenode.pipeline.anatomy import Segmentation, Side
from lobenode.pipeline.inputs import LUNG_CLASSES, ChestClass
from lobenode.pipeline.outline import Detail, Outline
from lobenode.pipeline.resampling import bounding_box, regrid
from lobenode.pipeline.training.chest import SOURCE_MM, UNSURE, Chest
from lobenode.pipeline.upright import UprightCt

_CPU = torch.device("cpu")
_AROUND_LUNGS_MM = 90


def given_chest(
    name: str, ct: sitk.Image, outline: Outline, found: Segmentation, slice_mm: float
) -> Chest:
    """The airways and the pleural space are taken from `found`, where the outline has no lung."""
    upright = UprightCt(ct, _CPU)
    grid = upright.grid.at(SOURCE_MM)

    def shares(image: sitk.Image, *values: int) -> list[Tensor]:
        placed = UprightCt(sitk.Resample(image, ct, interpolator=sitk.sitkNearestNeighbor), _CPU)
        return [regrid(placed.voxels == value, placed.grid, grid) for value in values]

    labels = torch.zeros(grid.shape, dtype=torch.uint8)
    for space in (found.pleural_spaces or {}).values():
        labels[shares(space, 1)[0] > 0.3] = UNSURE
    if found.airways is not None:
        labels[shares(found.airways, 1)[0] > 0.5] = ChestClass.AIRWAY
    lobes = torch.zeros_like(labels)
    for side in Side:
        parts = torch.stack(shares(outline.labels, *side.lobes))
        lung = parts.sum(0) > 0.5
        labels[lung] = LUNG_CLASSES[side]
        lobes[lung] = (side.lobes[0] + parts[:, lung].argmax(0)).byte()

    lungs = lobes > 0
    both = all((labels == LUNG_CLASSES[side]).any() for side in Side)
    chest = Chest(
        name=name,
        hu=upright.hu_on(grid).round().short(),
        labels=labels,
        lobes=lobes if outline.detail is Detail.LOBES else None,
        slice_mm=slice_mm,
        whole=both and not lungs[[0, -1]].any(),
    )
    if not lungs.any():
        return chest
    box = bounding_box(lungs, round(_AROUND_LUNGS_MM / SOURCE_MM))
    return chest.cropped(tuple(slice(max(0, span.start), span.stop) for span in box), copy=True)
