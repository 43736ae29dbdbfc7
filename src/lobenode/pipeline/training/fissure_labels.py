"""Finds the fissures of the training chests with the networks trained so far."""

import edt
import torch
from torch import Tensor

from lobenode.pipeline.anatomy import Side
from lobenode.pipeline.division import divide
from lobenode.pipeline.inputs import FINE_MM, ChestClass, fissure_input
from lobenode.pipeline.resampling import Grid
from lobenode.pipeline.training.fields import blur
from lobenode.pipeline.training.fissure_samples import FissureLabels, ridge
from lobenode.pipeline.training.lung_samples import Chest
from lobenode.pipeline.unet import Network

_GUESS_ERROR_MM = 20


def avoid_fissures(chest: Chest, lobe_network: Network) -> FissureLabels:
    """Marks no fissure, and as unknown all that lies near where the lung's shape suggests one."""
    nothing = torch.zeros(chest.hu.shape)
    borders = _lobe_borders(chest, lobe_network, nothing)
    return FissureLabels(chest=chest, fissure=nothing, known=_away(borders) > _GUESS_ERROR_MM)


def mark_fissures(chest: Chest, lobe_network: Network, fissure_network: Network) -> FissureLabels:
    """Marks the lobe borders where the detector agrees; near the rest, nothing is known."""
    seen = fissure_network(fissure_input(chest.hu.float()))[0].sigmoid() * chest.lungs
    borders = _lobe_borders(chest, lobe_network, seen)
    agreement = blur(seen * borders, [3] * 3) / blur(borders.float(), [3] * 3).clamp(min=1e-4)
    sure = borders & (agreement > 0.2)
    from_sure_mm, from_unsure_mm = _away(sure), _away(borders & ~sure)
    # A border has voxels on both its sides, so the nearest lie half a voxel from it.
    band = ridge(from_sure_mm / FINE_MM + 0.5)
    fissure = blur(band, [0.5] * 3).lerp(seen * (from_sure_mm <= 2 * FINE_MM), 0.35)
    known = (from_unsure_mm > 10) | (from_sure_mm < from_unsure_mm - 2)
    return FissureLabels(chest=chest, fissure=(1.25 * fissure).clamp(max=1), known=known)


def _lobe_borders(chest: Chest, lobe_network: Network, seen: Tensor) -> Tensor:
    grid = Grid(tuple(chest.hu.shape), (FINE_MM,) * 3)
    borders = torch.zeros(grid.shape, dtype=torch.bool)
    for side, value in ((Side.LEFT, ChestClass.LEFT_LUNG), (Side.RIGHT, ChestClass.RIGHT_LUNG)):
        lung = chest.labels == value
        lobes = divide(lobe_network, lung, seen * lung, grid, side).draw(grid)
        for axis in range(3):
            step = lobes != lobes.roll(1, axis)
            borders |= (step | step.roll(-1, axis)) & lung
    return borders


def _away(mask: Tensor) -> Tensor:
    return torch.from_numpy(edt.edt((~mask).numpy())).clamp(max=1e3) * FINE_MM
