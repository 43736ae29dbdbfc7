"""The five changes to a slice that the attention U-Net's authors chose with radiologists.

The chances and sizes are theirs, but for brightness and contrast: a fifth of the window would
undo the calibration of Hounsfield units, by which fluid is told from tissue.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from lobenode.pipeline.training.fields import chance, uniform

_PAPER_PIXELS = 256


def augment(channels: Tensor) -> Tensor:
    """Of a square slice: HU first, then the labels, which move with it."""
    size = channels.shape[-1]
    x, y = (_distorted(size) if chance(0.8) else _even(size) for _ in range(2))
    at = torch.stack(torch.meshgrid(x, y, indexing="xy"), -1)
    if chance(0.6):  # at the paper's settings, the elastic transform is all but affine
        shear = (2 * torch.rand(3, 2) - 1) * 25 / _PAPER_PIXELS
        at = at + at @ shear[:2] + shear[2]
    moved = functional.grid_sample(
        channels[None], at[None], padding_mode="border", align_corners=False
    )[0]
    hu = _motion_blurred(moved[0]) if chance(0.3) else moved[0]
    if chance(0.5):
        hu = hu + 1400 * math.sqrt(uniform(0, 0.0005)) * torch.randn_like(hu)
    moved[0] = hu * uniform(0.95, 1.05) + uniform(-20, 20)
    return moved


def _even(size: int) -> Tensor:
    return (2 * torch.arange(size) + 1) / size - 1


def _distorted(size: int) -> Tensor:
    """Grid distortion: five stretches, each longer or shorter by up to 30 %."""
    stretches = 1 + 0.3 * (2 * torch.rand(1, 1, 5) - 1)
    steps = functional.interpolate(stretches, size)[0, 0]
    return (2 * steps.cumsum(0) - steps) / steps.sum() - 1


def _motion_blurred(hu: Tensor) -> Tensor:
    angle, reach = uniform(0, math.pi), uniform(0, 7.5) * len(hu) / _PAPER_PIXELS
    shifts = [
        (round(t * reach * math.sin(angle)), round(t * reach * math.cos(angle)))
        for t in (-1, -0.5, 0, 0.5, 1)
    ]
    return torch.stack([hu.roll(shift, (0, 1)) for shift in shifts]).mean(0)
