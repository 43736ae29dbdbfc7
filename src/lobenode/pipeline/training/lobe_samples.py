"""Samples for the lobe network: real lobe shapes, with a simulated view of their fissures."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from lobenode.pipeline.anatomy import Side
from lobenode.pipeline.inputs import LOBE_GRID, lobe_input
from lobenode.pipeline.training.fields import blur, chance, choice, noise, rotation, uniform, warp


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
    shift = choice([0.5, 0.5, 0.5, 1.5, 1.5, 3, 4, 7])
    oblique = oblique + shift * noise(LOBE_GRID, 50) + 0.4 * noise(LOBE_GRID, 12)
    horizontal = horizontal + shift * noise(LOBE_GRID, 50) + 0.4 * noise(LOBE_GRID, 12)

    above = torch.sigmoid(-3 * oblique) * (shape.side is Side.RIGHT)
    width = uniform(0.4, 0.9)
    seen = _sheet(oblique, width) * _gaps(uniform(-0.8, 2.2))
    if chance(0.9):
        seen = seen.maximum(_sheet(horizontal, width) * above * _gaps(uniform(-1.2, 1.8)))
    fissure = seen.maximum(_false_fissures(lung, width)) * min(1, uniform(0.5, 1.3)) * chance(0.96)
    logits = [2 * torch.asinh(distance) for distance in (oblique, horizontal)]
    return lobe_input(lung, fissure, shape.side), torch.stack([*logits, lung, lung * above])


def lobe_loss(logits: Tensor, target: Tensor) -> Tensor:
    """Asking for the distance as well as the side keeps islands of a lobe from forming."""
    wanted, weight = target[:, :2], target[:, 2:]
    side = functional.binary_cross_entropy_with_logits(logits, wanted.sigmoid(), reduction="none")
    distance = functional.smooth_l1_loss(logits, wanted, reduction="none")
    return ((side + 0.1 * distance) * weight).sum() / weight.sum()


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


def _false_fissures(lung: Tensor, width: float) -> Tensor:
    """Accessory fissures, lines under the pleura, tangles of scar, and the detector's speckle."""
    sheets = _sheet(20 * noise(LOBE_GRID, 30), width) * _gaps(uniform(-2.6, -0.4))
    if chance(0.4):
        depth = (blur(lung, [3] * 3) - uniform(0.5, 0.85)) * 8
        sheets = sheets.maximum(_sheet(depth, width) * _gaps(uniform(-2, -0.3)))
    if chance(0.3):
        tangle = _sheet(6 * noise(LOBE_GRID, 8), width) * _gaps(uniform(-2, -0.3))
        sheets = sheets.maximum(tangle * uniform(0.3, 0.9))
    speckle = torch.sigmoid(3 * (noise(LOBE_GRID, uniform(1.2, 3)) - uniform(2.2, 4)))
    return sheets.maximum(speckle * uniform(0.2, 0.8))
