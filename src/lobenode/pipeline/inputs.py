"""What each network is shown. Training and inference share these, so they cannot drift."""

from collections.abc import Sequence
from enum import IntEnum

import torch
from torch import Tensor

from lobenode.pipeline.anatomy import Side

CHEST_MM = 3.0
LOBE_GRID = (80, 64, 48)
LOBE_MARGIN_MM = 9.0
SLICE_WINDOW_MM = 384.0
HU_RANGE = (-1024, 1024)


class ChestClass(IntEnum):
    OTHER = 0
    LEFT_LUNG = 1
    RIGHT_LUNG = 2
    LEFT_PLEURAL_SPACE = 3
    RIGHT_PLEURAL_SPACE = 4
    AIRWAY = 5


LUNG_CLASSES = {Side.LEFT: ChestClass.LEFT_LUNG, Side.RIGHT: ChestClass.RIGHT_LUNG}
PLEURAL_CLASSES = {
    Side.LEFT: ChestClass.LEFT_PLEURAL_SPACE,
    Side.RIGHT: ChestClass.RIGHT_PLEURAL_SPACE,
}
LOBE_FIELDS = {Side.LEFT: [0], Side.RIGHT: [1, 2]}
"""Of the channels that stage 1 gives after its classes, those of each lung's fissures."""


def chest_input(hu: Tensor) -> Tensor:
    """A wide window, and a soft-tissue one that tells fluid and fat from airless lung."""
    return torch.stack([hu.clamp(*HU_RANGE) / 500 + 0.6, torch.tanh((hu - 20) / 120)])


def slice_input(hu: Tensor) -> Tensor:
    return torch.cat([chest_input(hu), fissure_input(hu) / 2])


def border_input(
    hu: Tensor,
    lung_probability: Tensor,
    airway_probability: Tensor,
    lobe_fields: Sequence[Tensor],
    vessels: Tensor | None,
) -> Tensor:
    """`lobe_fields` holds the guess at the lobes and the prior, as far as the design has them."""
    wide = hu.clamp(-1024, 400) / 400 + 1
    channels = [torch.stack([wide, 2 * lung_probability - 1, 2 * airway_probability])]
    channels += [fissure_input(hu), *(fields * lung_probability / 3 for fields in lobe_fields)]
    return torch.cat(channels if vessels is None else [*channels, 2 * vessels])


def fissure_input(hu: Tensor) -> Tensor:
    """Spends the range on aerated lung, where a fissure is only tens of HU brighter."""
    return torch.asinh((hu.clamp(-1024, 200) + 850) / 120)[None]


def airless(hu: Tensor) -> Tensor:
    """Where no fissure can be seen."""
    return hu > -350


def lobe_input(lung: Tensor, fissure: Tensor, airless_share: Tensor, side: Side) -> Tensor:
    """One lung on LOBE_GRID, already mirrored; the mask's sign tells the side."""
    z, y = (torch.linspace(-1, 1, size, device=lung.device) for size in LOBE_GRID[:2])
    sign = torch.full_like(lung, 1 if side is Side.RIGHT else -1)
    dense = (4 * airless_share - 2).clamp(min=0)  # leaves out all but the widest vessels
    return lung * torch.stack(
        torch.broadcast_tensors(sign, 3 * fissure, z[:, None, None], y[:, None], dense)
    )


def mirrored(volume: Tensor, side: Side) -> Tensor:
    """Shows a left lung as a right one, and back, so that one network learns from both."""
    return volume.flip(-1) if side is Side.LEFT else volume
