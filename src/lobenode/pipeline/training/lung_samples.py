"""Samples for the chest and border networks: real chests, reshaped and made ill."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from lobenode.pipeline.inputs import CHEST_MM, FINE_MM, ChestClass, border_input, chest_input
from lobenode.pipeline.resampling import bounding_box, resize
from lobenode.pipeline.training.fields import (
    blur,
    chance,
    choice,
    coordinates,
    noise,
    rotation,
    thicken,
    uniform,
    warp,
)
from lobenode.pipeline.training.lesions import add_disease, add_gas, densify

UNSURE = 255
AIR_HU = -1000

_STORED_MM = 2.0  # interpolated from this, a sample is as sharp as one averaged down to 3 mm
_CHEST_SHAPE = (96, 80, 96)
_BORDER_SHAPE = (40, 40, 40)
_OFFSETS_MM = [(25, 18, 18)] * 6 + [(110, 18, 18)] * 2 + [(40, 70, 60)] * 2


@dataclass(frozen=True, slots=True, kw_only=True)
class Chest:
    """A labelled CT on the fine grid."""

    hu: Tensor
    labels: Tensor
    slice_mm: float

    @property
    def lungs(self) -> Tensor:
        return (self.labels == ChestClass.LEFT_LUNG) | (self.labels == ChestClass.RIGHT_LUNG)


class ChestSamples:
    def __init__(self, chests: Sequence[Chest]) -> None:
        self._chests = []
        for chest in chests:
            shape = [round(n * FINE_MM / _STORED_MM) for n in chest.hu.shape]
            # Signs keep two masks in one channel, since warping costs by the channel.
            channels = [
                chest.hu - AIR_HU,
                _signed(chest.labels, ChestClass.LEFT_LUNG, ChestClass.RIGHT_LUNG),
                _signed(chest.labels, ChestClass.AIRWAY, UNSURE),
            ]
            box = bounding_box(chest.lungs if chest.lungs.any() else chest.hu > -500)
            centre = torch.tensor([(s.start + s.stop) / 2 for s in box], device=chest.hu.device)
            stored = torch.stack([resize(channel, shape) for channel in channels])
            self._chests.append((stored, centre * FINE_MM / _STORED_MM))

    def __call__(self) -> tuple[Tensor, Tensor]:
        stored, centre = choice(self._chests)
        size = uniform(0.4, 0.8) if chance(0.12) else uniform(0.8, 1.12)
        stretch = torch.tensor([uniform(0.75, 1.1), uniform(0.85, 1.15), uniform(0.9, 1.1)])
        matrix = rotation(choice([6, 10, 20])) * CHEST_MM / _STORED_MM / (size * stretch)
        offset_mm = torch.randn(3) * torch.tensor(choice(_OFFSETS_MM))
        hu, sides, extras = warp(
            stored,
            _CHEST_SHAPE,
            centre=centre + offset_mm / _STORED_MM,
            matrix=matrix,
            bend_voxels=uniform(0, 7),
        )
        hu += AIR_HU
        target = torch.zeros(len(ChestClass), *_CHEST_SHAPE)
        target[ChestClass.AIRWAY] = extras.clamp(min=0)
        if chance(0.25):
            hu = add_gas(hu, sides.abs(), CHEST_MM)
        hu = _vary_body(hu, sides.abs(), CHEST_MM)
        if chance(0.5):
            hu = _add_surroundings(hu, sides.abs())
        ill = chance(0.85)
        for mask, lung_class, pleural_class in (
            (sides.clamp(min=0), ChestClass.LEFT_LUNG, ChestClass.LEFT_PLEURAL_SPACE),
            (-sides.clamp(max=0), ChestClass.RIGHT_LUNG, ChestClass.RIGHT_PLEURAL_SPACE),
        ):
            if ill and (mask > 0.5).any():
                box = tuple(slice(max(0, s.start), s.stop) for s in bounding_box(mask > 0.5, 4))
                diseased, target[pleural_class][box] = add_disease(hu[box], mask[box], CHEST_MM)
                hu[box] = diseased.lerp(hu[box], target[ChestClass.AIRWAY][box])
            target[lung_class] = mask - target[pleural_class]
        target[ChestClass.OTHER] = (1 - target.sum(0) + extras.clamp(max=0)).clamp(min=0)
        hu = vary_scanner(hu, CHEST_MM)
        if chance(0.12):
            _, y, x = coordinates(_CHEST_SHAPE)
            outside = (y**2 + x**2).sqrt() > uniform(100, 170) / CHEST_MM
            hu, target = hu.masked_fill(outside, -1024), target.masked_fill(outside, 0)
            target[ChestClass.OTHER] += outside
        return chest_input(hu), target


def chest_loss(logits: Tensor, target: Tensor) -> Tensor:
    """Cross-entropy, in which lung that is missed costs a little more than lung that is added."""
    weights = torch.tensor([1, 1.5, 1.5, 1.5, 1.5, 1.5], device=logits.device)
    return -((logits.log_softmax(1) * target).mean((0, 2, 3, 4)) * weights).sum()


class BorderSamples:
    def __init__(self, chests: Sequence[Chest]) -> None:
        self._chests = []
        for chest in chests:
            if (lungs := chest.lungs).any():
                border = (lungs ^ lungs.roll((1, 1, 1), (0, 1, 2))).nonzero()
                self._chests.append((chest.hu, lungs, border))

    def __call__(self) -> tuple[Tensor, Tensor]:
        ct, lungs, border = choice(self._chests)
        point = border[int(uniform(0, len(border) - 1))]
        box = patch_around(point, _BORDER_SHAPE, ct.shape)
        hu, lung = ct[box].float(), blur(lungs[box].float(), [0.4] * 3)
        hu = _vary_body(hu, lung, FINE_MM)
        if chance(0.5):
            hu, pleural_space = add_disease(hu, lung, FINE_MM)
            lung = lung - pleural_space
        rough = blur(lung, [uniform(1, 2.2)] * 3) - 0.5 + uniform(-0.06, 0.06)
        rough += uniform(0.02, 0.14) * noise(_BORDER_SHAPE, uniform(4, 14))
        guess = torch.sigmoid(uniform(7, 14) * rough)
        return border_input(vary_scanner(hu, FINE_MM), guess), lung[None]


def border_loss(logits: Tensor, target: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, target)


def patch_around(point: Tensor, patch: Sequence[int], shape: Sequence[int]) -> tuple[slice, ...]:
    starts = (
        min(max(0, int(middle + n * uniform(-0.75, -0.25))), size - n)
        for middle, n, size in zip(point.tolist(), patch, shape, strict=True)
    )
    return tuple(slice(start, start + n) for start, n in zip(starts, patch, strict=True))


def vary_scanner(hu: Tensor, voxel_mm: float) -> Tensor:
    """Slice thickness, kernel, dose and calibration."""
    if chance(0.25):
        hu = thicken(hu, uniform(2, 7) / voxel_mm)
    if chance(0.5):
        hu = hu.lerp(blur(hu, (0, 0.7, 0.7)), uniform(-0.9, 0.7))
    noise_hu = 75 / voxel_mm * uniform(0, 1) ** 3
    return hu + noise_hu * torch.randn_like(hu) + uniform(-10, 10)


def _vary_body(hu: Tensor, lungs: Tensor, voxel_mm: float) -> Tensor:
    if chance(0.25):  # expiration, densest at the back
        dependent = torch.sigmoid(coordinates(hu.shape)[1] * voxel_mm / 40)
        hu = densify(hu, lungs * (uniform(0, 0.25) + uniform(0, 0.25) * dependent))
    if chance(0.2):  # oedema and wasting leave no fat to outline the organs
        fat = torch.exp(-((hu + 90) / 70).clamp(-6, 6).square())
        hu = hu + uniform(30, 100) * fat * (1 - lungs)
    if chance(0.3):  # more or less contrast medium and calcium
        hu = hu + uniform(-0.4, 0.5) * (hu - 60).clamp(min=0)
    return hu


def _add_surroundings(hu: Tensor, lungs: Tensor) -> Tensor:
    """A couch, cushions and coverings, which the training scans are mostly cropped free of."""
    body = (hu > -500) | (lungs > 0)
    behind, before = body.flip(1).cumsum(1).flip(1) == 0, body.cumsum(1) == 0
    _, y, x = coordinates(hu.shape)
    rows = body.float().mean((0, 2)) > 0.2
    back = float(y.flatten()[rows].max()) if rows.any() else uniform(-40, 0)
    depth = y - back + uniform(0, 0.004) * x**2
    width = x.abs() < uniform(45, 90)
    things = torch.zeros_like(hu)
    for _ in range(choice([1, 2, 3])):
        top, thickness = uniform(-2, 25), uniform(2, 18)
        shell = torch.exp(-(((depth - top).abs() - thickness / 2) / uniform(0.4, 1.2)).square())
        foam = (depth - top).abs() < thickness / 2
        things += (uniform(200, 1400) * shell + uniform(20, 300) * foam) * width
    things *= behind
    if chance(0.5):
        folds = torch.exp(-(uniform(3, 10) * noise(hu.shape, uniform(10, 40))).square())
        pieces = torch.sigmoid(4 * (noise(hu.shape, uniform(6, 30)) - uniform(0, 1.5)))
        things += uniform(50, 1200) * choice([folds * pieces, pieces]) * (before | behind)
    return hu + things


def _signed(labels: Tensor, positive: int, negative: int) -> Tensor:
    return (labels == positive).float() - (labels == negative).float()
