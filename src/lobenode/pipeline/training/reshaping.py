"""Warps that give a training chest the lungs of another patient, from the lobe maps."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lobenode.pipeline.registration import register
from lobenode.pipeline.resampling import Grid, bounding_box, regrid, sample

_SHAPE = (40, 32, 40)
_MARGIN = 0.15


@dataclass(frozen=True, slots=True, kw_only=True)
class Outline:
    """Both lungs, scaled to a box of one shape."""

    lungs: Tensor
    voxel_mm: Tensor

    @classmethod
    def of(cls, lungs: Tensor, grid: Grid) -> "Outline":
        box = bounding_box(lungs)
        margins = (round(_MARGIN * (span.stop - span.start)) for span in box)
        wider = tuple(slice(s.start - m, s.stop + m) for s, m in zip(box, margins, strict=True))
        around = grid.cropped(wider).resized(_SHAPE)
        return cls(lungs=regrid(lungs, grid, around), voxel_mm=torch.tensor(around.spacing_mm))


@dataclass(frozen=True, slots=True, kw_only=True)
class Reshaping:
    steps: Tensor
    target_voxel_mm: Tensor
    chest_voxel_mm: Tensor

    @classmethod
    def between(cls, chest: Outline, target: Outline) -> "Reshaping":
        steps = torch.tensor(
            register(target.lungs, chest.lungs, (30, 10, 1)) - np.indices(_SHAPE, np.float32)
        )
        return cls(steps=steps, target_voxel_mm=target.voxel_mm, chest_voxel_mm=chest.voxel_mm)

    def source_mm(self, offsets_mm: Tensor, *, strength: float) -> Tensor:
        """From offsets from the middle of the new lungs to those from the middle of the old."""
        offsets = offsets_mm / self.target_voxel_mm[:, None, None, None]
        middle = (torch.tensor(_SHAPE)[:, None, None, None] - 1) / 2
        offsets = offsets + strength * sample(self.steps, offsets + middle, extend=True)
        return offsets * self.chest_voxel_mm[:, None, None, None]
