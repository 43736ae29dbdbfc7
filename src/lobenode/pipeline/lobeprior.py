"""The default engine: finds each lung, then its border and fissures, then its lobes."""

import hashlib
import math
import warnings
from dataclasses import dataclass
from pathlib import Path

import SimpleITK as sitk
import torch
from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor

from lobenode.pipeline import inputs
from lobenode.pipeline.anatomy import Fissure, Lobe, Segmentation, Side
from lobenode.pipeline.division import Division, divide
from lobenode.pipeline.engine import EngineUnavailableError
from lobenode.pipeline.inputs import ChestClass
from lobenode.pipeline.masks import grown, heaviest_piece, positive, specks
from lobenode.pipeline.resampling import Box, Grid, bounding_box, regrid
from lobenode.pipeline.unet import LAYOUTS, Network

_CLASSES = {
    Side.LEFT: (ChestClass.LEFT_LUNG, ChestClass.LEFT_PLEURAL_SPACE),
    Side.RIGHT: (ChestClass.RIGHT_LUNG, ChestClass.RIGHT_PLEURAL_SPACE),
}
_SMALLEST_ML = 10
_SPECK_VOXELS = round(1000 * _SMALLEST_ML / inputs.FINE_MM**3)


@dataclass(frozen=True, slots=True, kw_only=True)
class _Hemithorax:
    """What the chest network found on one side, on its coarse grid."""

    side: Side
    grid: Grid
    territory: Tensor
    """The lung and pleural space with a rim around them, free of strays."""
    lung: Tensor
    pleural_space: Tensor
    both_lungs: Tensor

    def box_in(self, source: Grid, probability: Tensor) -> Box | None:
        found = self.territory & (probability > 0.5)
        if _volume_ml(found, self.grid) < _SMALLEST_ML:
            return None
        return source.box_of(self.grid.cropped(bounding_box(found, 3)))


class LobePrior:
    name = "lobeprior"

    def __init__(self, weights: Path, device: torch.device) -> None:
        self._device = device
        self._networks = {}
        digest = hashlib.sha256()
        for name in LAYOUTS:
            path = weights / f"{name}.safetensors"
            try:
                content = path.read_bytes()
                self._networks[name] = Network(name, load(content), device)
            except (OSError, SafetensorError, RuntimeError) as error:
                raise EngineUnavailableError(
                    f"{path} cannot be loaded ({error}). Reinstall lobenode, or name a folder "
                    "that `lobenode train` has finished."
                ) from error
            digest.update(content)
        self.version = digest.hexdigest()[:12]

    def segment(self, ct: sitk.Image) -> Segmentation:
        upright = ct if _orientation(ct) == "LPS" else sitk.DICOMOrient(ct, "LPS")
        with warnings.catch_warnings(action="ignore"):  # that the view is read-only; we only read
            hu = torch.from_numpy(sitk.GetArrayViewFromImage(upright)).to(self._device)
        source = Grid(tuple(hu.shape), upright.GetSpacing()[::-1])
        lobes = torch.zeros(source.shape, dtype=torch.uint8, device=self._device)
        support: dict[Fissure, float] = {}
        confidence: dict[Lobe, float] = {}
        coarse = source.at(inputs.CHEST_MM)
        shown = inputs.chest_input(regrid(hu, source, coarse, before=_clamped))
        classes = self._networks["chest"](shown).softmax(0)
        halves = _hemithoraces(classes, coarse)
        for half in halves:
            if (box := half.box_in(source, half.lung)) is None:
                continue
            if (found := self._lobes(hu[box], source.cropped(box), half)) is not None:
                labels, division = found
                lobes[box] = lobes[box].maximum(labels)
                support |= division.fissure_support()
                confidence |= division.confidence(regrid(half.lung, half.grid, division.grid))
        spaces = {half.side: _pleural_space(half, source, lobes) for half in halves}
        return Segmentation(
            lobes=_image(lobes, upright, ct),
            pleural_spaces={
                side: _image(mask, upright, ct) for side, mask in spaces.items() if mask is not None
            },
            fissure_support=support,
            confidence=confidence,
            airway_ml=_volume_ml(classes[ChestClass.AIRWAY] > 0.5, coarse),
        )

    def _lobes(self, hu: Tensor, window: Grid, half: _Hemithorax) -> tuple[Tensor, Division] | None:
        fine = window.at(inputs.FINE_MM)
        fine_hu = regrid(hu, window, fine, before=_clamped)
        shown = inputs.border_input(fine_hu, regrid(half.both_lungs, half.grid, fine))
        allowed = regrid(half.territory, half.grid, fine) > 0.5
        depth = self._networks["border"](shown)[0].sigmoid_().mul_(allowed).sub_(0.5)
        depth.masked_fill_(specks(depth > 0, _SPECK_VOXELS), -0.5)
        if not (lung := depth > 0).any():
            return None
        fissure = self._networks["fissure"](inputs.fissure_input(fine_hu))[0].sigmoid_().mul_(lung)
        division = divide(self._networks["lobe"], lung, fissure, fine, half.side)
        return division.draw(window).mul_(regrid(depth, fine, window, after=positive)), division


def _hemithoraces(classes: Tensor, grid: Grid) -> list[_Hemithorax]:
    cavity = {side: classes[lung] + classes[space] for side, (lung, space) in _CLASSES.items()}
    both_lungs = classes[ChestClass.LEFT_LUNG] + classes[ChestClass.RIGHT_LUNG]
    halves = []
    for side, other in zip(Side, reversed(Side), strict=True):
        lung, space = (classes[index] for index in _CLASSES[side])
        # Grown before the strays go, so that a lung which disease has cut in two stays whole.
        around = grown(cavity[side] > 0.5, 2) & (cavity[side] >= cavity[other])
        halves.append(
            _Hemithorax(
                side=side,
                grid=grid,
                territory=heaviest_piece(around, lung + 0.1 * space),
                lung=lung,
                pleural_space=space,
                both_lungs=both_lungs,
            )
        )
    return halves


def _pleural_space(half: _Hemithorax, source: Grid, lobes: Tensor) -> Tensor | None:
    """The rest of the cavity, where that is more than a difference about the lung's border."""
    if (box := half.box_in(source, half.pleural_space)) is None:
        return None
    inside = (half.lung + half.pleural_space - 0.5).minimum(half.pleural_space - 0.1)
    inside = inside.where(half.territory, -0.5)
    mask = torch.zeros_like(lobes)
    mask[box] = regrid(inside, half.grid, source.cropped(box), after=positive) * (lobes[box] == 0)
    return mask


def _volume_ml(mask: Tensor, grid: Grid) -> float:
    return int(mask.sum()) * math.prod(grid.spacing_mm) / 1000


def _image(labels: Tensor, upright: sitk.Image, ct: sitk.Image) -> sitk.Image:
    image = sitk.GetImageFromArray(labels.cpu().numpy())
    image.CopyInformation(upright)
    if upright is not ct:
        image = sitk.DICOMOrient(image, _orientation(ct))
        image.CopyInformation(ct)
    return image


def _orientation(image: sitk.Image) -> str:
    cosines = image.GetDirection()
    return str(sitk.DICOMOrientImageFilter.GetOrientationFromDirectionCosines(cosines))


def _clamped(hu: Tensor) -> Tensor:
    return hu.clamp(*inputs.HU_RANGE).float()
