"""Samples for stage 1: whole generated chests."""

import torch
from torch import Tensor

from lobenode.pipeline.division import log_odds
from lobenode.pipeline.inputs import ChestClass, chest_input
from lobenode.pipeline.training.chest_generator import ChestGenerator
from lobenode.pipeline.training.lobe_samples import lobe_loss

CHEST_SHAPE = (96, 80, 96)


def chest_sample(generator: ChestGenerator) -> tuple[Tensor, Tensor]:
    chest = generator()
    distances, weights = (v[:, ::2, ::2, ::2] for v in (chest.distances, chest.field_weights))
    lobes = torch.cat([log_odds(distances), weights])
    return chest_input(chest.hu), torch.cat([chest.classes.flatten(), lobes.flatten()])


def chest_loss(logits: Tensor, target: Tensor) -> Tensor:
    class_logits, fields = logits.split(len(ChestClass), 1)
    classes, lobes = target.split(class_logits[0].numel(), 1)
    fields = fields[:, :, ::2, ::2, ::2]
    lobes = lobes.view(len(fields), -1, *fields.shape[2:])
    return class_loss(class_logits, classes.view(class_logits.shape)) + 0.04 * lobe_loss(
        fields, lobes
    )


def class_loss(logits: Tensor, classes: Tensor) -> Tensor:
    """Cross-entropy, in which missed lung costs a little more than added lung."""
    weights = torch.tensor([1, 1.25, 1.25, 1.25, 1.25, 1.25], device=logits.device)
    return -((logits.log_softmax(1) * classes).flatten(2).mean((0, 2)) * weights).sum()
