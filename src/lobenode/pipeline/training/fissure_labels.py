"""Finds the fissures and lobes of the training chests with the networks trained so far."""

import edt
import torch
from torch import Tensor

from lobenode.pipeline.anatomy import Side
from lobenode.pipeline.division import Division, divide
from lobenode.pipeline.inputs import fissure_input
from lobenode.pipeline.resampling import blur, regrid
from lobenode.pipeline.training.chest import Chest, Fissures
from lobenode.pipeline.training.fissure_samples import ridge
from lobenode.pipeline.training.lung_shapes import given_division
from lobenode.pipeline.unet import Network

_GUESS_ERROR_MM = 20
_LEAST_SUPPORT = 0.7


def avoid_fissures(chest: Chest, lobe_network: Network) -> Fissures:
    """Marks no fissure, and as unknown all that lies near where the lung's shape suggests one."""
    nothing = torch.zeros(chest.hu.shape)
    borders = _borders(chest, _divisions(chest, lobe_network, nothing))
    return Fissures(band=nothing.half(), known=_away(chest, borders) > _GUESS_ERROR_MM)


def mark_fissures(chest: Chest, lobe_network: Network, fissure_network: Network) -> Fissures:
    """Marks the lobe borders where the detector agrees; near the rest, nothing is known."""
    seen = fissure_network(fissure_input(chest.hu.float()))[0].sigmoid() * chest.lungs
    divisions = _divisions(chest, lobe_network, seen)
    borders = _borders(chest, divisions)
    agreement = blur(seen * borders, [3] * 3) / blur(borders.float(), [3] * 3).clamp(min=1e-4)
    sure = borders & (agreement > 0.2)
    from_sure_mm, from_unsure_mm = _away(chest, sure), _away(chest, borders & ~sure)
    # A border has voxels on both its sides, so the nearest lie half a voxel from it.
    band = ridge(from_sure_mm / chest.voxel_mm + 0.5)
    band = blur(band, [0.5] * 3).lerp(seen * (from_sure_mm <= 2 * chest.voxel_mm), 0.35)

    def supported(division: Division) -> bool:
        if chest.lobes is not None:
            return given_division(chest.lobes, chest.grid, division.side) is not None
        views = (regrid(v, chest.grid, division.grid) for v in (chest.lung(division.side), seen))
        return min(division.fissure_support(*views).values()) > _LEAST_SUPPORT

    return Fissures(
        band=(1.25 * band).clamp(max=1).half(),
        known=(from_unsure_mm > 10) | (from_sure_mm < from_unsure_mm - 2),
        divisions=tuple(filter(supported, divisions)),
    )


def _divisions(chest: Chest, lobe_network: Network, seen: Tensor) -> list[Division]:
    divisions = []
    for side in Side:
        lung = chest.lung(side)
        if given := chest.lobes is not None and given_division(chest.lobes, chest.grid, side):
            divisions.append(given)
            continue
        division = divide(lobe_network, chest.hu, lung, seen * lung, chest.grid, side)
        divisions.append(division.without_islands(regrid(lung, chest.grid, division.grid)))
    return divisions


def _borders(chest: Chest, divisions: list[Division]) -> Tensor:
    borders = torch.zeros(chest.hu.shape, dtype=torch.bool)
    for division in divisions:
        lobes, lung = division.draw(chest.grid), chest.lung(division.side)
        for axis in range(3):
            step = lobes != lobes.roll(1, axis)
            borders |= (step | step.roll(-1, axis)) & lung
    return borders


def _away(chest: Chest, mask: Tensor) -> Tensor:
    return torch.from_numpy(edt.edt((~mask).numpy())).clamp(max=1e3) * chest.voxel_mm
