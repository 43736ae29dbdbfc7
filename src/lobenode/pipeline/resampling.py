"""Moving volumes, whose axes are (z, y, x), between grids that share their axes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

Box = tuple[slice, ...]

_SLAB_VOXELS = 2**21
_BAND_ROWS = 16


@dataclass(frozen=True, slots=True)
class Grid:
    shape: tuple[int, ...]
    spacing_mm: tuple[float, ...] = (1.0, 1.0, 1.0)
    corner_mm: tuple[float, ...] = (0.0, 0.0, 0.0)

    @property
    def voxel_mm3(self) -> float:
        return math.prod(self.spacing_mm)

    def resized(self, shape: Sequence[int]) -> "Grid":
        """The same extent in other voxels."""
        sizes = zip(self.spacing_mm, self.shape, shape, strict=True)
        return Grid(tuple(shape), tuple(mm * old / new for mm, old, new in sizes), self.corner_mm)

    def at(self, target_mm: float) -> "Grid":
        sizes = zip(self.shape, self.spacing_mm, strict=True)
        return self.resized([max(1, round(n * mm / target_mm)) for n, mm in sizes])

    def cropped(self, box: Box) -> "Grid":
        """The box may reach past the edges."""
        starts = zip(self.corner_mm, self.spacing_mm, box, strict=True)
        corner = tuple(corner + mm * span.start for corner, mm, span in starts)
        return Grid(tuple(span.stop - span.start for span in box), self.spacing_mm, corner)

    def box_of(self, other: "Grid") -> Box:
        """The voxels of this grid that lie in `other`."""
        box = []
        for axis, (size, mm) in enumerate(zip(self.shape, self.spacing_mm, strict=True)):
            start = (other.corner_mm[axis] - self.corner_mm[axis]) / mm
            stop = start + other.shape[axis] * other.spacing_mm[axis] / mm
            box.append(slice(max(0, round(start)), min(size, round(stop))))
        return tuple(box)


def regrid(
    volume: Tensor,
    old: Grid,
    new: Grid,
    *,
    before: Callable[[Tensor], Tensor] = Tensor.float,
    after: Callable[[Tensor], Tensor] = Tensor.float,
) -> Tensor:
    """Linear when enlarging, averaged when shrinking, and zero outside the old grid.

    `before` and `after` are applied slab by slab, so that a source-sized volume is never held
    in floating point.
    """
    along_z, along_y, along_x = (_weights(old, new, axis) for axis in range(3))
    rows = _bands(along_y, volume.device)
    along_z, along_x = along_z.to(volume.device), along_x.to(volume.device)

    def in_plane(planes: Tensor) -> Tensor:
        return torch.cat([band @ planes[:, span] for span, band in rows], 1) @ along_x.T

    old_area, new_area = old.shape[1] * old.shape[2], new.shape[1] * new.shape[2]
    slab = max(1, _SLAB_VOXELS // max(old_area, new_area))
    if new_area < old_area:
        planes = along_z.new_empty((old.shape[0], *new.shape[1:]))
        for part, target in zip(volume.split(slab), planes.split(slab), strict=True):
            target.copy_(in_plane(before(part)))
        return after(torch.tensordot(along_z, planes, dims=1))
    planes = torch.tensordot(along_z, before(volume), dims=1)
    result: Tensor = planes.new_empty(new.shape, dtype=after(planes[:0]).dtype)
    for part, target in zip(planes.split(slab), result.split(slab), strict=True):
        target.copy_(after(in_plane(part)))
    return result


def resize(volume: Tensor, shape: Sequence[int]) -> Tensor:
    grid = Grid(tuple(volume.shape))
    return regrid(volume, grid, grid.resized(shape))


def blur(volume: Tensor, sigma_voxels: Sequence[float]) -> Tensor:
    for size, sigma in zip(volume.shape, sigma_voxels, strict=True):
        index = torch.arange(size, device=volume.device)
        distance = (index[:, None] - index) / max(sigma, 0.01)
        weights = torch.exp(-distance.clamp(-5, 5).square() / 2) * (distance.abs() < 5)
        volume = torch.tensordot(volume, weights / weights.sum(0), dims=([0], [0]))
    return volume


def sample(channels: Tensor, positions: Tensor, *, extend: bool = False) -> Tensor:
    """The channels at each z, y and x of `positions`; outside, zero or the edge extended."""
    axes = [(positions[axis] + 0.5) * (2 / channels.shape[axis + 1]) - 1 for axis in (2, 1, 0)]
    return functional.grid_sample(
        channels[None],
        torch.stack(axes, -1)[None],
        padding_mode="border" if extend else "zeros",
        align_corners=False,
    )[0]


def bounding_box(mask: Tensor, margin: int = 0) -> Box:
    """Of a mask that is not empty. The margin may reach past the edges."""
    values = mask.view(torch.uint8)
    plane = values.amax(0)
    found = (p.nonzero() for p in (values.amax((1, 2)), plane.amax(1), plane.amax(0)))
    return tuple(slice(int(f[0]) - margin, int(f[-1]) + 1 + margin) for f in found)


def _bands(weights: Tensor, device: torch.device) -> list[tuple[slice, Tensor]]:
    """A few new rows at a time, with the old rows that they draw on; the other weights are 0."""
    bands = []
    for band in weights.split(_BAND_ROWS):
        used = band.any(0).nonzero()
        span = slice(int(used[0]), int(used[-1]) + 1) if len(used) else slice(0, 1)
        bands.append((span, band[:, span].contiguous().to(device)))
    return bands


def _weights(old: Grid, new: Grid, axis: int) -> Tensor:
    """The share of each new voxel that each old voxel covers, a new one being at least as wide."""
    step = new.spacing_mm[axis] / old.spacing_mm[axis]
    start = (new.corner_mm[axis] - old.corner_mm[axis]) / old.spacing_mm[axis]
    centres = start + (torch.arange(new.shape[axis], device="cpu") + 0.5) * step - 0.5
    distance = (torch.arange(old.shape[axis], device="cpu") - centres[:, None]).abs()
    overlap = ((max(1.0, step) + 1) / 2 - distance).clamp(0, 1)
    return overlap / overlap.sum(1, keepdim=True).clamp(min=0.5)
