"""What each network is shown. Training and inference share these, so they cannot drift."""

from enum import IntEnum

import torch
from torch import Tensor

from lobenode.pipeline.anatomy import Side

CHEST_MM = 3.0
FINE_MM = 1.5
LOBE_GRID = (80, 64, 48)
LOBE_MARGIN_VOXELS = 6
HU_RANGE = (-1024, 1024)


class ChestClass(IntEnum):
    OTHER = 0
    LEFT_LUNG = 1
    RIGHT_LUNG = 2
    LEFT_PLEURAL_SPACE = 3
    RIGHT_PLEURAL_SPACE = 4
    AIRWAY = 5


def chest_input(hu: Tensor) -> Tensor:
    """A wide window, and a soft-tissue one that tells fluid and fat from airless lung."""
    return torch.stack([hu.clamp(*HU_RANGE) / 500 + 0.6, torch.tanh((hu - 20) / 120)])


def border_input(hu: Tensor, lung_probability: Tensor) -> Tensor:
    return torch.stack([hu.clamp(-1024, 400) / 400 + 1, 2 * lung_probability - 1])


def fissure_input(hu: Tensor) -> Tensor:
    """Spends the range on aerated lung, where a fissure is only tens of HU brighter."""
    return torch.asinh((hu.clamp(-1024, 200) + 850) / 120)[None]


def lobe_input(lung: Tensor, fissure: Tensor, side: Side) -> Tensor:
    """One lung on LOBE_GRID, already mirrored; the mask's sign tells the side."""
    z, y = (torch.linspace(-1, 1, size, device=lung.device) for size in LOBE_GRID[:2])
    signed = lung if side is Side.RIGHT else -lung
    return torch.stack([signed, 3 * fissure * lung, z[:, None, None] * lung, y[:, None] * lung])


def mirrored(volume: Tensor, side: Side) -> Tensor:
    """Shows a left lung as a right one, and back, so that one network learns from both."""
    return volume.flip(-1) if side is Side.LEFT else volume
