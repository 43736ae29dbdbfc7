"""Samples for the fissure network: sheets painted into real lung, and real fissures."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from lobenode.pipeline.inputs import fissure_input
from lobenode.pipeline.resampling import blur
from lobenode.pipeline.training.chest import Chest, Fissures
from lobenode.pipeline.training.fields import (
    chance,
    choice,
    coordinates,
    noise,
    patch_around,
    rotation,
    thicken,
    uniform,
    warp,
)
from lobenode.pipeline.training.lesions import add_disease, densify
from lobenode.pipeline.training.variation import vary_scanner

_SHAPE = (48, 48, 48)
_REACH = (72, 72, 72)
_THIN_MM = 1.5


def ridge(distance_voxels: Tensor) -> Tensor:
    """The target: a soft band about 3 mm wide."""
    return torch.exp(-(distance_voxels / 0.9).clamp(-6, 6).square() / 2)


class FissureSamples:
    def __init__(
        self,
        chests: Sequence[Chest],
        fissures: Mapping[str, Fissures],
        *,
        painted_share: float,
        disease: bool,
    ) -> None:
        self._painted_share = painted_share
        self._disease = disease
        self._chests = []
        for chest in chests:
            item = fissures[chest.name]
            lungs = chest.lungs
            channels = (chest.hu, lungs, item.band, item.known)
            usable = (lungs & item.known)[::3, ::3, ::3]
            anywhere = (usable if usable.any() else lungs[::3, ::3, ::3]).nonzero() * 3
            on_fissure = ((item.band > 0.5) & item.known).nonzero()
            # Only on thin slices is a label surely the fissure, rather than the network's guess.
            repeats = 3 if chest.slice_mm <= _THIN_MM else 1
            self._chests += [(channels, anywhere, on_fissure, chest)] * repeats

    def __call__(self) -> tuple[Tensor, Tensor]:
        channels, anywhere, on_fissure, chest = choice(self._chests)
        voxel_mm = chest.voxel_mm
        painted = chance(self._painted_share)
        points = on_fissure if len(on_fissure) and not painted and chance(0.7) else anywhere
        point = points[int(uniform(0, len(points) - 1))]
        bend = not painted and chance(0.6)
        box = patch_around(point, _REACH if bend else _SHAPE, channels[0].shape)
        patch = torch.stack([channel[box].float() for channel in channels])
        if bend:
            centre = (torch.tensor(_REACH) - 1) / 2
            matrix = rotation(choice([12, 30])) * torch.tensor(
                [uniform(0.75, 1.3) for _ in range(3)]
            )
            patch = warp(patch, _SHAPE, centre=centre, matrix=matrix, bend_voxels=2)
        hu, lung, fissure, known = patch.flip([axis for axis in (1, 2, 3) if chance(0.3)])
        if painted:
            hu, sheet = _paint(hu, lung, chest.slice_mm, voxel_mm)
            fissure, known = fissure.maximum(sheet), known.maximum((sheet > 0.05) * lung)
        if not painted and chest.slice_mm <= _THIN_MM and chance(0.5):
            hu = _faded(hu, fissure) if chance(0.35) else thicken(hu, uniform(2, 5) / voxel_mm)
        if self._disease and chance(0.15):
            hu, pleural_space = add_disease(hu, lung, voxel_mm)
            known = known * (1 - pleural_space)
        if chance(0.25):
            hu = densify(hu, uniform(0, 0.25) * lung)
        if chance(0.6):
            hu = vary_scanner(hu, voxel_mm)
        return fissure_input(hu), torch.stack([fissure * lung, known])


def fissure_loss(logits: Tensor, target: Tensor) -> Tensor:
    fissure, weight = target[:, :1], target[:, 1:]
    total = functional.binary_cross_entropy_with_logits(
        logits, fissure, weight, reduction="sum", pos_weight=logits.new_tensor(2.0)
    )
    return total / weight.sum().clamp(min=1)


def _faded(hu: Tensor, fissure: Tensor) -> Tensor:
    """Leaves only the gap between two lobes' vessels to show where the fissure is."""
    band = (3 * blur(fissure, [0.7] * 3)).clamp(max=1) * (hu < -600)
    around = (1 - band) * (hu < -700)
    parenchyma = blur(hu * around, [2] * 3) / blur(around, [2] * 3).clamp(min=1e-3)
    texture = (hu - blur(hu, [1] * 3)).roll((5, 6, 7), (0, 1, 2)).clamp(-30, 30)
    return hu.lerp(parenchyma.clamp(max=-700) + texture, band * uniform(0.6, 1))


def _paint(hu: Tensor, lung: Tensor, slice_mm: float, voxel_mm: float) -> tuple[Tensor, Tensor]:
    """A curved, broken sheet, with the vessels fading out towards it as they do in life."""
    z, y, x = coordinates(_SHAPE)
    normal = functional.normalize(torch.randn(3) * torch.tensor([1.2, 1, 0.6]), dim=0)
    distance = normal[0] * z + normal[1] * y + normal[2] * x + uniform(-12, 12)
    distance = distance + uniform(0.5, 4) * noise(_SHAPE, 36) + uniform(0, 0.5) * noise(_SHAPE, 9)
    thickness = slice_mm / voxel_mm

    inner = (blur(lung, [1.5] * 3) * 4 - 3).clamp(min=0)
    aerated = (hu < hu[lung > 0.5].quantile(0.7)) * lung
    parenchyma = blur(hu * aerated, [4] * 3) / blur(aerated, [4] * 3).clamp(min=1e-3)
    vessels = (blur(hu, [0.5] * 3) - parenchyma - uniform(15, 45)).clamp(min=0)
    fade = torch.sigmoid(2 * (uniform(2, 7) / voxel_mm + 0.7 * noise(_SHAPE, 8) - distance.abs()))
    hu = hu - vessels * inner * thicken(fade, thickness) * uniform(0.85, 1)

    width = uniform(0.4, 0.7)
    sheet = torch.exp(-(distance / width).clamp(-6, 6).square() / 2)
    sheet = sheet * torch.sigmoid(3 * (noise(_SHAPE, 16) + uniform(0.3, 2.5)))
    brightness = 30 * 8 ** uniform(0, 1) * (1 + 0.2 * noise(_SHAPE, 5))
    hu = hu + thicken(sheet, thickness) * brightness * lung
    if chance(0.3):  # one lobe is denser than the other
        denser = thicken(torch.sigmoid(3 * distance), thickness)
        hu = densify(hu, choice([0.03, 0.03, 0.1, 0.9]) * uniform(0.2, 1) * denser * lung)
    return hu, ridge(distance)
