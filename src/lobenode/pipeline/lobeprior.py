"""The default engine: finds each lung, then its fissures, lobes and border."""

import hashlib
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor

from lobenode.pipeline import inputs
from lobenode.pipeline.anatomy import Fissure, Lobe, Segmentation
from lobenode.pipeline.design import Design, Part
from lobenode.pipeline.division import Division, divide, lobe_grid
from lobenode.pipeline.engine import EngineUnavailableError
from lobenode.pipeline.hemithorax import SMALLEST_ML, Hemithorax, find_hemithoraces
from lobenode.pipeline.masks import positive, specks
from lobenode.pipeline.prior import warped_prior
from lobenode.pipeline.resampling import Box, Grid, regrid
from lobenode.pipeline.unet import Network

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
        digest = hashlib.sha256()

        def state(name: str) -> dict[str, Tensor]:
            content = (weights / f"{name}.safetensors").read_bytes()
            digest.update(content)
            return load(content)

        try:
            self._design = Design.read(weights)
            self._networks = {
                name: Network(layout, state(name), device)
                for name, layout in self._design.layouts.items()
            }
            self._templates = state("prior") if Part.PRIOR in self._design.parts else None
        except (OSError, SafetensorError, RuntimeError, ValueError, KeyError) as error:
            raise EngineUnavailableError(
                f"The weights in {weights} cannot be loaded ({error}). Reinstall lobenode, or "
                "name a folder that `lobenode train` has finished."
            ) from error
        self.version = digest.hexdigest()[:12]

    def segment(self, ct: sitk.Image) -> Segmentation:
        upright = ct if _orientation(ct) == "LPS" else sitk.DICOMOrient(ct, "LPS")
        with warnings.catch_warnings(action="ignore"):  # that the view is read-only; we only read
            hu = torch.from_numpy(sitk.GetArrayViewFromImage(upright)).to(self._device)
        source = Grid(tuple(hu.shape), upright.GetSpacing()[::-1])
        coarse = source.at(inputs.CHEST_MM)
        coarse_hu = regrid(hu, source, coarse, before=_clamped)
        halves = find_hemithoraces(self._networks["chest"], coarse_hu, coarse)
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
            lung = self._lung(regrid(hu[box], window, around, before=_clamped), around, half)
            if lung is not None:
                labels = lung.division.draw(window)
                labels.mul_(regrid(lung.depth, around, window, after=positive))
                drawn.append((box, labels.cpu()))
                airways[fine_box] = lung.airway
                support |= lung.fissure_support
                confidence |= lung.confidence

        image, spaces = _joined(drawn, upright), {}
        lobes = sitk.GetArrayViewFromImage(image)
        for half in halves:
            if (extent := half.box_in(source, half.pleural_space)) is not None:
                space = _pleural_space(half, source, extent, lobes)
                spaces[half.side] = _placed(space, source.cropped(extent), upright)
        if upright is not ct:
            image = sitk.DICOMOrient(image, _orientation(ct))
        image.CopyInformation(ct)
        return Segmentation(
            lobes=image,
            pleural_spaces=spaces,
            airways=_placed(airways, fine, upright),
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


def _joined(drawn: list[tuple[Box, Tensor]], upright: sitk.Image) -> sitk.Image:
    """Plane by plane, so that a second volume of the source's size is never held."""
    image = sitk.Image(upright.GetSize(), sitk.sitkUInt8)
    image.CopyInformation(upright)
    for z in sorted({z for (span, *_), _ in drawn for z in range(span.start, span.stop)}):
        plane = np.zeros(upright.GetSize()[1::-1], np.uint8)
        for (span, rows, columns), labels in drawn:
            if span.start <= z < span.stop:
                np.maximum(
                    plane[rows, columns], labels[z - span.start].numpy(), out=plane[rows, columns]
                )
        image[:, :, z] = sitk.GetImageFromArray(plane)
    return image


def _pleural_space(half: Hemithorax, source: Grid, box: Box, lobes: NDArray[np.uint8]) -> Tensor:
    """The rest of the cavity, where that is more than a difference about the lung's border."""
    inside = (half.lung + half.pleural_space - 0.5).minimum(half.pleural_space - 0.1)
    inside = inside.where(half.territory, -0.5)
    return (
        regrid(inside, half.grid, source.cropped(box), after=positive)
        .cpu()
        .mul_(torch.from_numpy(lobes[box] == 0))
    )


def _placed(labels: Tensor, grid: Grid, upright: sitk.Image) -> sitk.Image:
    image = sitk.GetImageFromArray(labels.cpu().numpy())
    first = zip(grid.corner_mm[::-1], grid.spacing_mm[::-1], upright.GetSpacing(), strict=True)
    index = [(corner + mm / 2) / source_mm - 0.5 for corner, mm, source_mm in first]
    image.SetOrigin(upright.TransformContinuousIndexToPhysicalPoint(index))
    image.SetSpacing(grid.spacing_mm[::-1])
    image.SetDirection(upright.GetDirection())
    return image


def _orientation(image: sitk.Image) -> str:
    cosines = image.GetDirection()
    return str(sitk.DICOMOrientImageFilter.GetOrientationFromDirectionCosines(cosines))


def _clamped(hu: Tensor) -> Tensor:
    return hu.clamp(*inputs.HU_RANGE).float()
