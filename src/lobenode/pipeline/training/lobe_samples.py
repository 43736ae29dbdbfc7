"""Samples for the lobe network: real lobe shapes, with a simulated view of their fissures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from lobenode.pipeline.anatomy import Lobe, Side
from lobenode.pipeline.division import log_odds
from lobenode.pipeline.inputs import LOBE_GRID, lobe_input
from lobenode.pipeline.resampling import blur, resize, sample
from lobenode.pipeline.training.fields import (
    chance,
    choice,
    coordinates,
    noise,
    positions,
    rotation,
    uniform,
)

_HALF_GRID = tuple(size // 2 for size in LOBE_GRID)
_FAR_VOXELS = 8.0
_HILUM = (5.0, 2.0, 16.0)


@dataclass(frozen=True, slots=True, kw_only=True)
class LungShape:
    side: Side
    fields: Tensor
    """On LOBE_GRID, mirrored: the lung, then the signed distance in voxels to the oblique
    fissure (positive in the lower lobe) and the horizontal one (positive in the middle lobe)."""


def lobe_sample(shapes: Sequence[LungShape]) -> tuple[Tensor, Tensor]:
    shape = choice(shapes)
    removed = chance(0.05)
    displaced = removed or chance(0.35)
    lung, oblique, horizontal = _pose(shape.fields.float(), displaced=displaced)
    shift = choice([0.3, 0.3, 0.5, 1, 1.5, 3])
    oblique = oblique + shift * noise(LOBE_GRID, 50) + 0.3 * noise(LOBE_GRID, 12)
    horizontal = horizontal + shift * noise(LOBE_GRID, 40) + 0.3 * noise(LOBE_GRID, 12)
    if chance(0.2):  # a middle lobe that has shrunk to a slab
        horizontal = horizontal.lerp(oblique, uniform(0.3, 0.7))
    if removed:
        oblique, horizontal = _without_a_lobe(oblique, horizontal, shape.side)

    upper = torch.sigmoid(-3 * oblique)
    above = upper * (shape.side is Side.RIGHT)
    width = uniform(0.4, 0.8)
    # Displaced fissures are mostly shown, so that one which is seen outweighs the usual shape.
    clear = 0.7 * displaced
    seen = _sheet(oblique, width) * _gaps(uniform(-0.6 + clear, 2.6))
    if chance(0.92):
        seen = seen.maximum(_sheet(horizontal, width) * above * _gaps(uniform(-1 + clear, 2.2)))
    fissure = seen.maximum(_false_fissures(lung, upper, width))
    airless = _airless(oblique, horizontal, shape.side)
    fissure = fissure * (1 - airless) ** choice([1, 2, 6])
    fissure *= min(1, uniform(0.5, 1.4)) * chance(0.97)
    logits = [log_odds(distance) for distance in (oblique, horizontal)]
    shown = lobe_input(lung, fissure, airless, shape.side)
    return shown, torch.stack([*logits, lung, lung * above])


def lobe_loss(logits: Tensor, target: Tensor) -> Tensor:
    """Asking for the distance as well as the side keeps islands of a lobe from forming."""
    wanted, weight = target.chunk(2, 1)
    side = functional.binary_cross_entropy_with_logits(logits, wanted.sigmoid(), reduction="none")
    distance = functional.smooth_l1_loss(logits, wanted, reduction="none")
    return ((side + 0.1 * distance) * weight).sum() / weight.sum().clamp(min=100)


def _pose(fields: Tensor, *, displaced: bool) -> Tensor:
    scale = torch.tensor([uniform(0.94, 1.08) for _ in range(3)])
    middle = (torch.tensor(LOBE_GRID) - 1) / 2
    centre = middle + torch.randn(3)
    if chance(0.06):  # cut off
        scale[0] = uniform(0.6, 0.9)
        centre[0] += choice([-1, 1]) * (1 - scale[0]) * LOBE_GRID[0] / 2
    at = positions(LOBE_GRID, centre=centre, matrix=rotation(8) * scale, bend_voxels=1.2)
    lung = sample(fields[:1], at)
    if chance(0.25):  # airless lung that the chest network missed
        lung *= torch.sigmoid(12 * (uniform(1, 2) - noise(LOBE_GRID, 14)))
    if displaced:
        at = _displaced(at, lung[0], middle)
    return torch.cat([lung, sample(fields[1:], at, extend=True)])


def _displaced(at: Tensor, lung: Tensor, middle: Tensor) -> Tensor:
    """As one lobe shrinks or swells, the fissures swing about the hilum, slide or bulge."""
    if chance(0.6):
        angle = math.radians(uniform(-40, 40))
        cos, sin = math.cos(angle), math.sin(angle)
        matrix = torch.tensor([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]) @ rotation(12)
        hilum = (middle + torch.tensor(_HILUM))[:, None, None, None]
        at = torch.tensordot(matrix, at - hilum, dims=1) + hilum
    if chance(0.75):
        shift = torch.randn(3) * torch.tensor([9, 6, 2])
        inner = (2 * blur(lung, [uniform(6, 14)] * 3) - 0.6).clamp(min=0)
        reach = torch.lerp(inner, torch.ones(()), uniform(0, 1))
        at = at + shift[:, None, None, None] * reach
    return at


def _without_a_lobe(oblique: Tensor, horizontal: Tensor, side: Side) -> tuple[Tensor, Tensor]:
    """After a lobectomy the other lobes fill the chest, and one fissure is gone."""
    far, lobe = torch.full_like(oblique, _FAR_VOXELS), choice(side.lobes)
    if side is Side.LEFT:
        return far if lobe is Lobe.LUL else -far, horizontal
    if lobe is Lobe.RLL:
        return -far, horizontal - uniform(0, 8)
    if lobe is Lobe.RUL:
        return oblique + uniform(8, 18), far
    return oblique + uniform(0, 6), -far


def _airless(oblique: Tensor, horizontal: Tensor, side: Side) -> Tensor:
    """Hilar vessels and nodules; and disease, which often stops at a fissure."""
    blobs = torch.sigmoid(4 * (noise(LOBE_GRID, uniform(2, 5)) - uniform(2, 3.5)))
    if chance(0.55):
        return blobs
    lobes = [torch.sigmoid(4 * oblique), torch.sigmoid(-4 * oblique)]
    if side is Side.RIGHT:
        lobes += [lobes[1] * torch.sigmoid(sign * horizontal) for sign in (4, -4)]
    field = noise(_HALF_GRID, uniform(5, 20)) + uniform(0, 0.4) * noise(_HALF_GRID, 2)
    if chance(0.4):
        field = field * uniform(0, 0.6) + _plane(_HALF_GRID) / 8
    field = resize(field, LOBE_GRID)
    if chance(0.5):
        return blobs.maximum(torch.sigmoid(8 * (field + uniform(-1.5, 0.4))))
    return blobs.maximum(choice(lobes) * torch.sigmoid(8 * (field + uniform(-1, 3))))


def _plane(shape: Sequence[int]) -> Tensor:
    z, y, x = coordinates(shape)
    normal = functional.normalize(torch.randn(3) * torch.tensor([1.5, 1, 0.7]), dim=0)
    return normal[0] * z + normal[1] * y + normal[2] * x


def _sheet(distance: Tensor, width: float) -> Tensor:
    return torch.exp(-(distance / width).clamp(-6, 6).square() / 2)


def _gaps(completeness: float) -> Tensor:
    field = noise(LOBE_GRID, uniform(8, 24)) + 0.5 * noise(LOBE_GRID, uniform(2, 4))
    return torch.sigmoid(uniform(1.5, 4) * (field + completeness))


def _false_fissures(lung: Tensor, upper: Tensor, width: float) -> Tensor:
    """Accessory fissures, lines under the pleura, tangles of scar, and the detector's speckle."""
    sheets = _sheet(20 * noise(LOBE_GRID, 30), width) * _gaps(uniform(-3, -0.6))
    if chance(0.25):
        distance = _plane(LOBE_GRID) + uniform(-18, 18) + 2 * noise(LOBE_GRID, 30)
        accessory = _sheet(distance, width) * choice([upper, upper, 1 - upper])
        sheets = sheets.maximum(accessory * _gaps(uniform(-1, 0.8)))
    if chance(0.3):
        depth = (blur(lung, [3] * 3) - uniform(0.5, 0.85)) * 8
        sheets = sheets.maximum(_sheet(depth, width) * _gaps(uniform(-2, -0.3)))
    if chance(0.3):
        tangle = _sheet(6 * noise(LOBE_GRID, 8), width) * _gaps(uniform(-2, -0.3))
        sheets = sheets.maximum(tangle * uniform(0.3, 0.9))
    speckle = torch.sigmoid(3 * (noise(LOBE_GRID, uniform(1.2, 3)) - uniform(2.2, 4)))
    return sheets.maximum(speckle * uniform(0.2, 0.8))
