"""Random numbers, smooth random fields and warps, all from torch's seeded generator."""

import math
from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from lobenode.pipeline.resampling import resize, sample

T = TypeVar("T")


def uniform(low: float, high: float) -> float:
    return low + (high - low) * float(torch.rand((), device="cpu"))


def chance(probability: float) -> bool:
    return uniform(0, 1) < probability


def choice(items: Sequence[T]) -> T:
    return items[int(torch.randint(len(items), (), device="cpu"))]


def noise(shape: Sequence[int], scale_voxels: float) -> Tensor:
    """A smooth field of about unit deviation, with features about `scale_voxels` wide."""
    knots = [math.ceil(n / scale_voxels) + 2 for n in shape]
    field = torch.randn(knots)
    for size, count in zip(shape, knots, strict=True):
        positions = torch.arange(size) / scale_voxels + uniform(0, 1)
        weights = torch.exp(-((positions[:, None] - torch.arange(count)) ** 2) / 0.8)
        weights = functional.normalize(weights.where(weights > 1e-6, 0))
        field = torch.tensordot(field, weights, dims=([0], [1]))
    return field


def thicken(volume: Tensor, thickness_voxels: float) -> Tensor:
    """As if reconstructed in thicker slices and then resampled to the same grid."""
    slices = max(1, round(len(volume) / max(1.0, thickness_voxels)))
    return resize(resize(volume, (slices, *volume.shape[1:])), volume.shape)


def coordinates(shape: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """Broadcastable z, y and x, in voxels from the centre."""
    z, y, x = (torch.arange(n) - (n - 1) / 2 for n in shape)
    return z[:, None, None], y[None, :, None], x[None, None, :]


def ellipsoid(shape: Sequence[int], centre: Sequence[float], radii: Sequence[float]) -> Tensor:
    """Below 1 inside. The centre is given as `coordinates` gives it."""
    axes = zip(coordinates(shape), centre, radii, strict=True)
    z, y, x = (((axis - middle) / radius) ** 2 for axis, middle, radius in axes)
    return (z + y + x).sqrt()


def rotation(most_degrees: float) -> Tensor:
    a, b, c = (math.radians(uniform(-most_degrees, most_degrees)) for _ in range(3))
    return torch.tensor([[0, -a, b], [a, 0, -c], [-b, c, 0]]).matrix_exp()


def positions(
    shape: Sequence[int], *, centre: Tensor, matrix: Tensor, bend_voxels: float
) -> Tensor:
    """For each voxel, the z, y and x of centre + matrix · offset + a smooth bend."""
    z, y, x = coordinates(shape)
    axes = []
    for middle, row in zip(centre, matrix, strict=True):
        bend = noise(shape, max(shape) / 3).mul_(bend_voxels)
        axes.append(bend.add_(middle + row[0] * z + row[1] * y).add_(row[2] * x))
    return torch.stack(axes)


def warp(
    channels: Tensor, shape: Sequence[int], *, centre: Tensor, matrix: Tensor, bend_voxels: float
) -> Tensor:
    return sample(channels, positions(shape, centre=centre, matrix=matrix, bend_voxels=bend_voxels))


def patch_around(point: Tensor, patch: Sequence[int], shape: Sequence[int]) -> tuple[slice, ...]:
    starts = (
        min(max(0, int(middle + n * uniform(-0.75, -0.25))), size - n)
        for middle, n, size in zip(point.tolist(), patch, shape, strict=True)
    )
    return tuple(slice(start, start + n) for start, n in zip(starts, patch, strict=True))
