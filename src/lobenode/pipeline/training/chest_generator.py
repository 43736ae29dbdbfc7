"""Real chests, reshaped and made ill, for every engine to learn from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cc3d
import torch
from torch import Tensor
from torch.nn import functional

from lobenode.pipeline.anatomy import Side
from lobenode.pipeline.division import distance
from lobenode.pipeline.inputs import LOBE_FIELDS, LUNG_CLASSES, PLEURAL_CLASSES, ChestClass
from lobenode.pipeline.resampling import bounding_box, regrid, resize, sample
from lobenode.pipeline.training import lesions, variation
from lobenode.pipeline.training.chest import UNSURE, Chest, Fissures
from lobenode.pipeline.training.fields import (
    chance,
    choice,
    coordinates,
    noise,
    positions,
    rotation,
    uniform,
)
from lobenode.pipeline.training.reshaping import Reshaping

_AIR_HU = -1000
# Interpolated from voxels this much finer, a chest is as sharp as if averaged.
_STORED_SHARE = 2 / 3
_OFFSETS_MM = [(25, 18, 18)] * 6 + [(110, 18, 18)] * 2 + [(40, 70, 60)] * 2
_SMALLEST_LESION_ML = 12


@dataclass(frozen=True, slots=True, kw_only=True)
class _Stored:
    channels: Tensor
    """Density above air; left minus right lung; airway minus unsure. Warping costs by channel."""
    centre_mm: Tensor
    distances: Tensor
    """From the three fissures, at half the resolution."""
    divided: set[Side]
    reshapings: Sequence[Reshaping]


@dataclass(frozen=True, slots=True, kw_only=True)
class GeneratedChest:
    hu: Tensor
    classes: Tensor
    """Each ChestClass's share of each voxel. What they leave of 1 is unsure."""
    distances: Tensor
    """From the three fissures, as in LOBE_FIELDS."""
    field_weights: Tensor


class ChestGenerator:
    def __init__(
        self,
        chests: Sequence[Chest],
        fissures: Mapping[str, Fissures],
        reshapings: Mapping[str, Sequence[Reshaping]],
        *,
        shape: tuple[int, ...],
        voxel_mm: float,
        disease: bool,
    ) -> None:
        self._shape, self._voxel_mm, self._disease = shape, voxel_mm, disease
        self._chests = [
            _stored(chest, fissures.get(chest.name), reshapings.get(chest.name, ()), voxel_mm)
            for chest in chests
        ]
        self._real_lesions = [
            lesion for chest in chests for lesion in _real_lesions(chest, voxel_mm)
        ]

    def __call__(self) -> GeneratedChest:
        chest, shape, voxel_mm = choice(self._chests), self._shape, self._voxel_mm
        knots = _pose(chest, shape, voxel_mm) / (_STORED_SHARE * voxel_mm)
        hu, sides, extras = sample(chest.channels, _between(knots - 0.5, shape))
        distances = _between(sample(chest.distances, knots / 2 - 0.5), shape)
        hu += _AIR_HU
        left, right = sides.clamp(min=0), -sides.clamp(max=0)
        if chance(0.3):
            hu = variation.unenhance(hu, left, right)
        if chance(0.25):
            hu, left = variation.widen_aorta(hu, left, voxel_mm)
        lungs = left + right
        if chance(0.25):
            hu = lesions.add_gas(hu, lungs, voxel_mm)
        hu = variation.vary_body(hu, lungs, voxel_mm)
        if chance(0.4):
            hu = variation.add_surroundings(hu, lungs)

        classes = torch.zeros(len(ChestClass), *shape)
        classes[ChestClass.AIRWAY] = extras.clamp(min=0)
        ill = self._disease and chance(0.85)
        for side, mask in ((Side.LEFT, left), (Side.RIGHT, right)):
            space = classes[PLEURAL_CLASSES[side]]
            if ill and (mask > 0.5).any():
                box = tuple(slice(max(0, s.start), s.stop) for s in bounding_box(mask > 0.5, 4))
                diseased = hu[box]
                if side in chest.divided and chance(0.12):
                    oblique = distances[LOBE_FIELDS[side][0]][box]
                    diseased = lesions.airless_lobe(diseased, mask[box], oblique, voxel_mm)
                if self._real_lesions and chance(0.15):
                    lesion = choice(self._real_lesions)
                    diseased = lesions.paste(diseased, mask[box], lesion, voxel_mm)
                diseased, space[box] = lesions.add_disease(diseased, mask[box], voxel_mm)
                hu[box] = diseased.lerp(hu[box], classes[ChestClass.AIRWAY][box])
            classes[LUNG_CLASSES[side]] = mask - space
        classes[ChestClass.OTHER] = (1 - classes.sum(0) + extras.clamp(max=0)).clamp(min=0)
        hu = variation.vary_scanner(hu, voxel_mm)
        if chance(0.12):
            _, y, x = coordinates(shape)
            outside = (y**2 + x**2).sqrt() > uniform(100, 170) / voxel_mm
            hu, classes = hu.masked_fill(outside, -1024), classes.masked_fill(outside, 0)
            classes[ChestClass.OTHER] += outside

        left, right = (classes[LUNG_CLASSES[side]] * (side in chest.divided) for side in Side)
        weights = torch.stack([left, right, right * (distances[1] < 0)])
        return GeneratedChest(hu=hu, classes=classes, distances=distances, field_weights=weights)


def _stored(
    chest: Chest, fissures: Fissures | None, reshapings: Sequence[Reshaping], voxel_mm: float
) -> _Stored:
    def signed(positive: int, negative: int) -> Tensor:
        return (chest.labels == positive).float() - (chest.labels == negative).float()

    grid = chest.grid.at(_STORED_SHARE * voxel_mm)
    sides, extras = signed(*LUNG_CLASSES.values()), signed(ChestClass.AIRWAY, UNSURE)
    coarse = chest.grid.at(2 * _STORED_SHARE * voxel_mm)
    distances = torch.zeros(3, *coarse.shape, device=chest.hu.device)
    divisions = fissures.divisions if fissures else ()
    for division in divisions:
        for index, field in zip(LOBE_FIELDS[division.side], division.fields, strict=False):
            distances[index] = regrid(distance(field), division.grid, coarse)
    box = bounding_box(chest.lungs if chest.lungs.any() else chest.hu > -500)
    centre = torch.tensor([(span.start + span.stop) / 2 for span in box], device=chest.hu.device)
    return _Stored(
        channels=torch.stack([resize(c, grid.shape) for c in (chest.hu - _AIR_HU, sides, extras)]),
        centre_mm=centre * chest.voxel_mm,
        distances=distances,
        divided={division.side for division in divisions},
        reshapings=reshapings,
    )


def _pose(chest: _Stored, shape: Sequence[int], voxel_mm: float) -> Tensor:
    """For every second voxel of a sample, where it comes from, in mm from the chest's corner."""
    knots = [size // 2 + 1 for size in shape]
    reshaped = bool(chest.reshapings) and chance(0.5)
    size = uniform(0.4, 0.8) if chance(0.1) else uniform(0.85, 1.1)
    stretch = torch.tensor([uniform(0.75, 1.1), uniform(0.85, 1.15), uniform(0.9, 1.1)])
    if reshaped:
        stretch = stretch**0.3
    offsets_mm = positions(
        knots,
        centre=torch.randn(3) * torch.tensor(choice(_OFFSETS_MM)),
        matrix=rotation(choice([6, 10, 20])) * 2 * voxel_mm / (size * stretch),
        bend_voxels=uniform(0, 5 if reshaped else 14),
    )
    offsets_mm += uniform(0, 3.5) * torch.stack([noise(knots, 21 / voxel_mm) for _ in range(3)])
    if reshaped:
        offsets_mm = choice(chest.reshapings).source_mm(offsets_mm, strength=uniform(0.6, 1))
    return offsets_mm + chest.centre_mm[:, None, None, None]


def _between(knots: Tensor, shape: Sequence[int]) -> Tensor:
    return functional.interpolate(knots[None], shape, mode="trilinear", align_corners=True)[0]


def _real_lesions(chest: Chest, voxel_mm: float) -> list[Tensor]:
    """The density above air of each mass or consolidation and the lung around it."""
    grid = chest.grid.at(voxel_mm)
    density, lungs = (regrid(v, chest.grid, grid) for v in (chest.hu - _AIR_HU, chest.lungs))
    solid = -functional.max_pool3d(-(density * lungs)[None], 3, 1, 1)[0] > 850
    pieces = cc3d.connected_components(solid.cpu().numpy())
    statistics = cc3d.statistics(pieces)
    core_voxels = 1000 * _SMALLEST_LESION_ML / voxel_mm**3 / 4
    return [
        (density * (lungs > 0.99))[tuple(slice(max(0, s.start - 6), s.stop + 6) for s in box)]
        for voxels, box in zip(
            statistics["voxel_counts"][1:], statistics["bounding_boxes"][1:], strict=True
        )
        if voxels > core_voxels
    ]
