"""Divides one lung into lobes, from its shape and the fissures seen in it."""

from dataclasses import dataclass

from torch import Tensor

from lobenode.pipeline import inputs
from lobenode.pipeline.anatomy import Fissure, Lobe, Side
from lobenode.pipeline.masks import grown, heaviest_piece, positive
from lobenode.pipeline.resampling import Grid, bounding_box, regrid
from lobenode.pipeline.unet import Network

_FISSURE_SEEN = 0.1


@dataclass(frozen=True, slots=True, kw_only=True)
class Division:
    """Smooth fields on `grid`, which can be drawn on any other."""

    side: Side
    grid: Grid
    lung: Tensor
    seen: Tensor
    lower: Tensor
    """The log-odds of the lower lobe."""
    middle: Tensor
    """The log-odds of the middle lobe against the upper one, in a right lung."""

    def draw(self, grid: Grid) -> Tensor:
        """Lobe values for every voxel, whether it is lung or not."""
        upper, *_, lower = self.side.lobes
        steps = regrid(self.lower, self.grid, grid, after=positive).mul_(lower - upper)
        if self.side is Side.RIGHT:
            steps = steps.maximum(regrid(self.middle, self.grid, grid, after=positive))
        return steps.add_(upper)

    def fissure_support(self) -> dict[Fissure, float]:
        borders = {Fissure(f"{self.side} oblique"): self.lower.abs() < 1}
        if self.side is Side.RIGHT:
            borders[Fissure.RIGHT_HORIZONTAL] = (self.middle.abs() < 1) & (self.lower <= 0)
        return {
            name: self._mean(self.seen > _FISSURE_SEEN, border) for name, border in borders.items()
        }

    def confidence(self, lung_probability: Tensor) -> dict[Lobe, float]:
        lower = self.lower.sigmoid()
        shares = [1 - lower, lower]
        if self.side is Side.RIGHT:
            middle = (1 - lower) * self.middle.sigmoid()
            shares = [1 - lower - middle, middle, lower]
        labels = self.draw(self.grid)
        return {
            lobe: self._mean(share * lung_probability, labels == lobe)
            for lobe, share in zip(self.side.lobes, shares, strict=True)
        }

    def _mean(self, values: Tensor, where: Tensor) -> float:
        weights = where & (self.lung > 0.99)
        return float((values * weights).sum() / weights.sum().clamp(min=1))


def divide(network: Network, lung: Tensor, fissure: Tensor, grid: Grid, side: Side) -> Division:
    box = bounding_box(lung, inputs.LOBE_MARGIN_VOXELS)
    lobe_grid = grid.cropped(box).resized(inputs.LOBE_GRID)
    mask, seen = (regrid(volume, grid, lobe_grid) for volume in (lung, fissure))
    shown = inputs.mirrored(inputs.lobe_input(mask, seen, side), side)
    lower, middle = inputs.mirrored(network(shown), side)
    lower = _without_islands(lower, mask > 0.5)
    if side is Side.RIGHT:
        middle = _without_islands(middle, (mask > 0.5) & (lower <= 0))
    return Division(side=side, grid=lobe_grid, lung=mask, seen=seen, lower=lower, middle=middle)


def _without_islands(field: Tensor, within: Tensor) -> Tensor:
    """Turns the sign of every piece of either sign but the largest."""
    near = grown(within, 2)
    for sign in (1, -1):
        region = near & (sign * field > 0)
        field = field.where(~region | heaviest_piece(region, within), -field)
    return field
