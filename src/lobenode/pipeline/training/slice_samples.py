"""Samples for the 2D engines: slices of the generated chests."""

import zlib
from dataclasses import dataclass

import torch
from torch import Tensor

from lobenode.pipeline.division import log_odds
from lobenode.pipeline.inputs import ChestClass, slice_input
from lobenode.pipeline.training.chest_generator import ChestGenerator
from lobenode.pipeline.training.chest_samples import class_loss
from lobenode.pipeline.training.expert_augmentation import augment
from lobenode.pipeline.training.fields import choice
from lobenode.pipeline.training.lobe_samples import lobe_loss

_POOL_CHESTS = 16
_STEPS_PER_CHEST = 4
_SLICES_PER_CHEST = 60


@dataclass(kw_only=True)
class SliceSamples:
    """A chest costs as much as a step of training, so each serves for many steps."""

    generator: ChestGenerator
    lobes: bool
    augmented: bool

    def __post_init__(self) -> None:
        self._pool: dict[int, list[Tensor]] = {}

    def prepare(self, step: int) -> None:
        newest = step // _STEPS_PER_CHEST
        numbers = range(max(0, newest - _POOL_CHESTS + 1), newest + 1)
        self._pool = {number: self._pool.get(number) or self._slices(number) for number in numbers}

    def __call__(self) -> tuple[Tensor, Tensor]:
        channels = choice(choice(list(self._pool.values())))
        if self.augmented:
            channels = augment(channels)
        return slice_input(channels[0]), channels[1:]

    def _slices(self, number: int) -> list[Tensor]:
        torch.manual_seed(zlib.crc32(f"chest {number}".encode()))
        chest = self.generator()
        volumes = [chest.hu[None], chest.classes]
        if self.lobes:
            volumes += [chest.distances, chest.field_weights]
        cavities = chest.classes[1:].sum(0)
        body = (chest.hu > -500).sum((1, 2)) > 0
        chances = (cavities.sum((1, 2)) > 1) + 0.5 * body + 0.01
        divided = chest.field_weights.sum((0, 1, 2)).sqrt()
        sagittal = _SLICES_PER_CHEST // 2 if self.lobes and divided.any() else 0
        slices = [
            torch.cat([volume[:, z] for volume in volumes])
            for z in chances.multinomial(_SLICES_PER_CHEST - sagittal, replacement=True)
        ]
        for x in divided.multinomial(sagittal, replacement=True) if sagittal else ():
            slices.append(torch.cat([volume[..., x] for volume in volumes]))
            slices[-1][1 : 1 + len(ChestClass)] = 0  # such a slice does not tell left from right
        return slices


def slice_loss(logits: Tensor, target: Tensor) -> Tensor:
    count = len(ChestClass)
    loss = class_loss(logits[:, :count], target[:, :count])
    if logits.shape[1] > count:
        fields, lobes = (v[:, count:, ::2, ::2] for v in (logits, target))
        distances, weights = lobes.chunk(2, 1)
        loss = loss + 0.08 * lobe_loss(fields, torch.cat([log_odds(distances), weights], 1))
    return loss
