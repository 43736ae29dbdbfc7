"""Samples for the lobe network: real lobe shapes, with a simulated view of their fissures."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lobenode.pipeline.anatomy import Side
from lobenode.pipeline.inputs import LOBE_GRID, lobe_input
from lobenode.pipeline.training.fields import chance, choice, noise, rotation, uniform, warp


@dataclass(frozen=True, slots=True, kw_only=True)
class LungShape:
    side: Side
    fields: Tensor
    """On LOBE_GRID, mirrored: the lung, then the signed distance in voxels to the oblique
    fissure (positive in the lower lobe) and the horizontal one (positive in the middle lobe)."""


def lobe_sample(shapes: Sequence[LungShape]) -> tuple[Tensor, Tensor]:
    shape = choice(shapes)
    lung, oblique, horizontal = _pose(shape.fields.float())
    # Far shifts teach that a fissure which is seen outweighs the usual shape.
    shift = choice([0.5, 0.5, 1.5, 1.5, 3, 4, 7])
    oblique = oblique + shift * noise(LOBE_GRID, 50) + 0.4 * noise(LOBE_GRID, 12)
    horizontal = horizontal + shift * noise(LOBE_GRID, 50) + 0.4 * noise(LOBE_GRID, 12)

    lower = torch.sigmoid(3 * oblique)
    middle = torch.sigmoid(3 * horizontal) * (1 - lower) * (shape.side is Side.RIGHT)
    width = uniform(0.4, 0.8)
    seen = _sheet(oblique, width) * _gaps(uniform(-0.8, 2.2))
    if shape.side is Side.RIGHT and chance(0.9):
        seen = seen.maximum(_sheet(horizontal, width) * (1 - lower) * _gaps(uniform(-1.2, 1.8)))
    fissure = seen.maximum(_false_fissures(width)) * uniform(0.5, 1) * chance(0.96)
    target = torch.stack([1 - lower - middle, middle, lower]) * lung
    return lobe_input(lung, fissure, shape.side), target


def lobe_loss(logits: Tensor, target: Tensor) -> Tensor:
    return -(logits.log_softmax(1) * target).sum() / target.sum()


def _pose(fields: Tensor) -> Tensor:
    scale = torch.tensor([uniform(0.94, 1.08) for _ in range(3)])
    centre = (torch.tensor(LOBE_GRID) - 1) / 2 + torch.randn(3)
    cut_off = chance(0.06)
    if cut_off:
        scale[0] = uniform(0.6, 0.9)
        centre[0] += choice([-1, 1]) * (1 - scale[0]) * LOBE_GRID[0] / 2
    posed = warp(fields, LOBE_GRID, centre=centre, matrix=rotation(8) * scale, bend_voxels=1.2)
    if chance(0.3):  # airless lung that the chest network missed
        posed[0] *= torch.sigmoid(12 * (uniform(1, 2) - noise(LOBE_GRID, 14)))
    return posed


def _sheet(distance: Tensor, width: float) -> Tensor:
    return torch.exp(-(distance / width).clamp(-6, 6).square() / 2)


def _gaps(completeness: float) -> Tensor:
    field = noise(LOBE_GRID, uniform(8, 24)) + 0.5 * noise(LOBE_GRID, uniform(2, 4))
    return torch.sigmoid(uniform(1.5, 4) * (field + completeness))


def _false_fissures(width: float) -> Tensor:
    """Accessory fissures, scars and streaks, and the detector's speckle."""
    sheets = _sheet(20 * noise(LOBE_GRID, 30), width) * _gaps(uniform(-3, -0.8))
    speckle = torch.sigmoid(3 * (noise(LOBE_GRID, uniform(1.2, 3)) - uniform(2.2, 4)))
    return sheets.maximum(speckle * uniform(0.2, 0.8))
