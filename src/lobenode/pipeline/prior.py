"""The lobes of the template that is most like a lung, warped to fit it."""

from collections.abc import Mapping

import torch
from torch import Tensor

from lobenode.pipeline.anatomy import Side
from lobenode.pipeline.division import Division, lobe_grid, log_odds
from lobenode.pipeline.inputs import LOBE_GRID, mirrored
from lobenode.pipeline.registration import register
from lobenode.pipeline.resampling import Grid, regrid, resize, sample

TEMPLATE_GRID = tuple(size // 2 for size in LOBE_GRID)


def warped_prior(templates: Mapping[str, Tensor], lung: Tensor, grid: Grid, side: Side) -> Division:
    """`templates` holds, for each side, a stack of mean LungShape fields on TEMPLATE_GRID."""
    around = lobe_grid(lung, grid)
    shape = mirrored(regrid(lung, grid, around.resized(TEMPLATE_GRID)), side)
    candidates = templates[side].to(lung.device, torch.float32)
    best = candidates[(candidates[:, 0] - shape).square().sum((1, 2, 3)).argmin()]
    matches = shape.new_tensor(register(shape.cpu(), best[0].cpu()))
    distances = sample(best[1:], matches, extend=True)
    fields = torch.stack([resize(distance, LOBE_GRID) for distance in distances])
    return Division(side=side, grid=around, fields=mirrored(log_odds(fields), side))
