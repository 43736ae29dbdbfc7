"""The shapes of lungs and their fissures, from a map of the lobes."""

import edt
import torch
from torch import Tensor

from lobenode.pipeline.anatomy import Side
from lobenode.pipeline.division import Division, lobe_grid, log_odds
from lobenode.pipeline.inputs import mirrored
from lobenode.pipeline.resampling import Grid, blur, regrid
from lobenode.pipeline.training.lobe_samples import LungShape


def lung_shapes(lobes: Tensor, grid: Grid) -> list[LungShape]:
    """Each lung of the map that has all its lobes."""
    return [
        LungShape(side=side, fields=mirrored(found[1], side).half())
        for side in Side
        if (found := _fields(lobes, grid, side))
    ]


def given_division(lobes: Tensor, grid: Grid, side: Side) -> Division | None:
    if (found := _fields(lobes, grid, side)) is None:
        return None
    return Division(side=side, grid=found[0], fields=log_odds(found[1][1:]))


def _fields(labels: Tensor, grid: Grid, side: Side) -> tuple[Grid, Tensor] | None:
    lung = (labels >= side.lobes[0]) & (labels <= side.lobes[-1])
    if not lung.any():
        return None
    around = lobe_grid(lung, grid)
    shares = torch.stack([regrid(labels == lobe, grid, around) for lobe in side.lobes])
    inside = shares.sum(0) > 0.5
    lobes = [inside & (shares.argmax(0) == index) for index in range(len(shares))]
    if min(lobe.sum() for lobe in lobes) <= 0.01 * inside.sum():
        return None
    oblique = _signed_distance(lobes[-1], inside & ~lobes[-1])
    horizontal = _signed_distance(lobes[1], lobes[0])
    return around, torch.stack([shares.sum(0), oblique, horizontal])


def _signed_distance(positive: Tensor, negative: Tensor) -> Tensor:
    distance = torch.from_numpy(edt.edt((~negative).numpy()) - edt.edt((~positive).numpy()))
    return blur(distance - 0.5 * distance.clamp(-1, 1), (0.8, 0.8, 0.8))
