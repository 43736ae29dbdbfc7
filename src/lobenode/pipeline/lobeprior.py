"""The default engine: finds each lung, then its fissures, lobes and border."""

from dataclasses import dataclass
from pathlib import Path

import SimpleITK as sitk
import torch
from torch import Tensor

from lobenode.pipeline import inputs
from lobenode.pipeline.anatomy import Fissure, Lobe, Segmentation
from lobenode.pipeline.design import Part
from lobenode.pipeline.division import Division, divide, lobe_grid
from lobenode.pipeline.hemithorax import SMALLEST_ML, Hemithorax, find_hemithoraces
from lobenode.pipeline.masks import positive, specks
from lobenode.pipeline.prior import warped_prior
from lobenode.pipeline.resampling import Box, Grid, regrid
from lobenode.pipeline.unet import Network, UNet
from lobenode.pipeline.upright import UprightCt
from lobenode.pipeline.weight_files import reading_weights

_SMALL_ADULT_ML = 2500


@dataclass(frozen=True, slots=True, kw_only=True)
class _Lung:
    depth: Tensor
    """On the fine grid, positive inside the lung."""
    airway: Tensor
    division: Division
    fissure_support: dict[Fissure, float]
    confidence: dict[Lobe, float]


class LobePrior:
    name = "lobeprior"

    def __init__(self, weights: Path, device: torch.device) -> None:
        self._device = device
        with reading_weights(weights) as files:
            self._design = files.design
            self._networks = {
                name: Network(UNet(layout), files.state(name), device)
                for name, layout in self._design.layouts.items()
            }
            self._templates = files.state("prior") if Part.PRIOR in self._design.parts else None
        self.version = files.version

    def segment(self, ct: sitk.Image) -> Segmentation:
        upright = UprightCt(ct, self._device)
        source = upright.grid
        coarse = source.at(inputs.CHEST_MM)
        shown = inputs.chest_input(upright.hu_on(coarse))
        halves = find_hemithoraces(self._networks["chest"](shown), coarse)
        fine = source.at(self._design.fine_mm * _size(halves))
        airways = regrid(halves[0].airway - 0.5, coarse, fine, after=positive)
        drawn: list[tuple[Box, Tensor]] = []
        support: dict[Fissure, float] = {}
        confidence: dict[Lobe, float] = {}
        for half in halves:
            if (fine_box := half.box_in(fine, half.lung)) is None:
                continue
            around = fine.cropped(fine_box)
            box = source.box_of(around)
            window = source.cropped(box)
            lung = self._lung(upright.hu_on(around), around, half)
            if lung is not None:
                labels = lung.division.draw(window)
                labels.mul_(regrid(lung.depth, around, window, after=positive))
                drawn.append((box, labels.cpu()))
                airways[fine_box] = lung.airway
                support |= lung.fissure_support
                confidence |= lung.confidence
        return upright.segmentation(
            drawn,
            halves,
            airways=airways,
            airway_grid=fine,
            fissure_support=support,
            confidence=confidence,
        )

    def _lung(self, hu: Tensor, grid: Grid, half: Hemithorax) -> _Lung | None:
        parts, side = self._design.parts, half.side
        rough = regrid(half.both_lungs, half.grid, grid)
        allowed = regrid(half.territory, half.grid, grid) > 0.5
        if not (lung := allowed & (rough > 0.5)).any():
            return None
        seen = None
        if Part.FISSURE_NETWORK in parts:
            seen = self._networks["fissure"](inputs.fissure_input(hu))[0].sigmoid_().mul_(lung)
            division = divide(self._networks["lobe"], hu, lung, seen, grid, side, half.division)
        else:
            division = half.division.on(lobe_grid(lung, grid))
        prior = warped_prior(self._templates, lung, grid, side) if self._templates else None
        guesses = [division.shown(grid)] if Part.LOBE_DECODER in parts else []
        guesses += [prior.shown(grid)] if prior else []
        vessels = None
        if Part.VESSELS in parts:
            from lobenode.pipeline.vessels import vessel_map  # SciPy is slow to import

            vessels = vessel_map(hu, lung, side)

        airway = regrid(half.airway, half.grid, grid)
        logits = self._networks["border"](inputs.border_input(hu, rough, airway, guesses, vessels))
        decoders = self._design.decoders
        given = dict(zip(decoders, logits.split(list(decoders.values())), strict=True))
        depth = given["lung"][0].sigmoid_().mul_(allowed).sub_(0.5)
        depth.masked_fill_(specks(depth > 0, round(1000 * SMALLEST_ML / grid.voxel_mm3)), -0.5)
        if not (lung := depth > 0).any():
            return None
        around = division.grid
        if "lobes" in given:
            division = Division(side=side, grid=grid, fields=guesses[0] + given["lobes"]).on(around)
        if seen is None and "fissure" in given:
            seen = given["fissure"][0].sigmoid_().mul_(lung)

        mask = regrid(lung, grid, around)
        division = division.without_islands(mask, prior)
        return _Lung(
            depth=depth,
            airway=given["airway"][0] > 0,
            division=division,
            fissure_support=division.fissure_support(
                mask, torch.zeros_like(mask) if seen is None else regrid(seen, grid, around)
            ),
            confidence=division.confidence(mask, regrid(half.lung, half.grid, around)),
        )


def _size(halves: list[Hemithorax]) -> float:
    """Below 1 for a child's chest, which is then looked at as if it were a small adult's."""
    cavities = sum(float((half.lung + half.pleural_space).sum()) for half in halves)
    share = cavities * halves[0].grid.voxel_mm3 / 1000 / _SMALL_ADULT_ML
    return min(1, max(0.7, share ** (1 / 3))) if share > 0.05 else 1
