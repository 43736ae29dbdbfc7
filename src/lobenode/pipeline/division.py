"""The division of one lung into lobes, as smooth fields that can be drawn on any grid."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from lobenode.pipeline import inputs
from lobenode.pipeline.anatomy import Fissure, Lobe, Side
from lobenode.pipeline.masks import grown, heaviest_piece, positive
from lobenode.pipeline.resampling import Grid, blur, bounding_box, regrid
from lobenode.pipeline.unet import Network

_FISSURE_SEEN = 0.1
_SAY_OF_GUESS = 0.35
_SNAPS = ((2.0, 4.0), (1.2, 2.0))
"""In voxels of the lobe grid: how far off a fissure may be, and how smooth the move to it is."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Division:
    side: Side
    grid: Grid
    fields: Tensor
    """The log-odds of the lower lobe; and of the middle lobe against the upper, on the right."""

    def on(self, grid: Grid) -> "Division":
        fields = torch.stack([regrid(field, self.grid, grid) for field in self.fields])
        return Division(side=self.side, grid=grid, fields=fields)

    def shown(self, grid: Grid) -> Tensor:
        """The fields as stage 2 is given them."""
        fields = self.on(grid).fields
        fields[len(self.side.lobes) - 1 :] = 0
        return fields

    def draw(self, grid: Grid) -> Tensor:
        """Lobe values for every voxel, whether it is lung or not."""
        upper, *_, lower = self.side.lobes
        steps = regrid(self.fields[0], self.grid, grid, after=positive).mul_(lower - upper)
        if self.side is Side.RIGHT:
            torch.maximum(steps, regrid(self.fields[1], self.grid, grid, after=positive), out=steps)
        return steps.add_(upper)

    def snapped(self, seen: Tensor) -> "Division":
        """Moves each border onto the fissure that is seen close to it."""
        oblique, horizontal = distance(self.fields)
        for reach, smoothness in _SNAPS:
            if self.side is Side.LEFT:
                oblique = _snap(oblique, seen, reach, smoothness)
                continue
            nearer = torch.sigmoid(2 * (-oblique - horizontal.abs()))
            oblique = _snap(oblique, seen * (1 - nearer), reach, smoothness)
            horizontal = _snap(horizontal, seen * nearer, reach, smoothness)
        return replace(self, fields=log_odds(torch.stack([oblique, horizontal])))

    def without_islands(self, lung: Tensor, prior: "Division | None" = None) -> "Division":
        """All but the largest piece of a lobe goes to the prior's lobe, or to its neighbour."""
        fillings = -self.fields if prior is None else prior.on(self.grid).fields
        lower, middle = self.fields
        lower = _largest_pieces(lower, lung > 0.5, fillings[0])
        if self.side is Side.RIGHT:
            middle = _largest_pieces(middle, (lung > 0.5) & (lower <= 0), fillings[1])
        return replace(self, fields=torch.stack([lower, middle]))

    def fissure_support(self, lung: Tensor, seen: Tensor) -> dict[Fissure, float]:
        lower, middle = self.fields
        borders = {Fissure(f"{self.side} oblique"): lower.abs() < 1}
        if self.side is Side.RIGHT:
            borders[Fissure.RIGHT_HORIZONTAL] = (middle.abs() < 1) & (lower <= 0)
        return {name: _mean(seen > _FISSURE_SEEN, on, lung) for name, on in borders.items()}

    def confidence(self, lung: Tensor, lung_probability: Tensor) -> dict[Lobe, float]:
        lower, middle = self.fields.sigmoid()
        shares = [1 - lower, lower]
        if self.side is Side.RIGHT:
            shares = [(1 - lower) * (1 - middle), (1 - lower) * middle, lower]
        labels = self.draw(self.grid)
        return {
            lobe: _mean(share * lung_probability, labels == lobe, lung)
            for lobe, share in zip(self.side.lobes, shares, strict=True)
        }


def log_odds(distance_voxels: Tensor) -> Tensor:
    """What the networks give for a signed distance, in voxels of the lobe grid, from a border."""
    return 2 * torch.asinh(distance_voxels)


def distance(log_odds: Tensor) -> Tensor:
    return torch.sinh(log_odds.clamp(-10, 10) / 2)


def lobe_grid(lung: Tensor, grid: Grid) -> Grid:
    margin = round(inputs.LOBE_MARGIN_MM / grid.spacing_mm[0])
    return grid.cropped(bounding_box(lung, margin)).resized(inputs.LOBE_GRID)


def divide(
    network: Network,
    hu: Tensor,
    lung: Tensor,
    fissure: Tensor,
    grid: Grid,
    side: Side,
    guess: Division | None = None,
) -> Division:
    """From the lung's shape and its fissures. `guess` has a say where the lung is airless."""
    around = lobe_grid(lung, grid)
    mask, seen, airless = (
        regrid(volume, grid, around) for volume in (lung, fissure, inputs.airless(hu) & lung)
    )
    shown = inputs.mirrored(inputs.lobe_input(mask, seen, airless, side), side)
    fields = inputs.mirrored(network(shown), side)
    if guess is not None:
        airless_share = blur(airless, (3, 3, 3)) / blur(mask, (3, 3, 3)).clamp(min=0.05)
        fields = fields.lerp(guess.on(around).fields, _SAY_OF_GUESS * airless_share)
    # Where no fissure is seen the network's border is ragged.
    smooth = torch.stack([blur(field, (2, 2, 2)) for field in fields])
    fields = smooth.lerp(fields, (6 * blur(seen, (2, 2, 2))).clamp(max=1))
    return Division(side=side, grid=around, fields=fields).snapped(seen)


def _snap(field: Tensor, seen: Tensor, reach: float, smoothness: float) -> Tensor:
    weight = seen * torch.exp(-(field / reach).clamp(-6, 6).square() / 2)
    sigma = (smoothness,) * 3
    return field - blur(weight * field, sigma) / (blur(weight, sigma) + 0.03 / smoothness)


def _mean(values: Tensor, where: Tensor, lung: Tensor) -> float:
    weights = where & (lung > 0.99)
    return float((values * weights).sum() / weights.sum().clamp(min=1))


def _largest_pieces(field: Tensor, within: Tensor, filling: Tensor) -> Tensor:
    near = grown(within, 2)
    for sign in (1, -1):
        region = near & (sign * field > 0)
        field = field.where(~region | heaviest_piece(region, within), filling)
    return field
