"""The default engine: finds each lung, then its border and fissures, then its lobes."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cc3d
import numpy as np
import SimpleITK as sitk
import torch
from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor
from torch.nn import functional

from lobenode.pipeline import inputs
from lobenode.pipeline.anatomy import Fissure, Segmentation, Side
from lobenode.pipeline.engine import EngineUnavailableError
from lobenode.pipeline.inputs import ChestClass
from lobenode.pipeline.resampling import Grid, bounding_box, regrid
from lobenode.pipeline.unet import LAYOUTS, UNet, fastest_dtype

_CLASSES = {
    Side.LEFT: (ChestClass.LEFT_LUNG, ChestClass.LEFT_PLEURAL_SPACE),
    Side.RIGHT: (ChestClass.RIGHT_LUNG, ChestClass.RIGHT_PLEURAL_SPACE),
}
_SMALLEST_LUNG_ML = 10
_FISSURE_SEEN = 0.1


class Network:
    """A trained U-Net, ready to be applied to one volume at a time."""

    def __init__(self, name: str, state: dict[str, Tensor], device: torch.device) -> None:
        self._dtype = fastest_dtype(device)
        self._unet = UNet(LAYOUTS[name])
        self._unet.load_state_dict(state)
        self._unet.fuse_normalisation()
        self._unet.to(device, self._dtype, memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    @torch.no_grad()
    def __call__(self, channels: Tensor) -> Tensor:
        logits: Tensor = self._unet(channels[None].to(self._dtype))
        return logits[0].float()


@dataclass(frozen=True, slots=True, kw_only=True)
class Division:
    """One lung's lobes, as smooth fields that can be drawn on any grid."""

    side: Side
    grid: Grid
    lower: Tensor
    """Positive in the lower lobe."""
    middle: Tensor
    """Positive in the middle lobe, where `lower` is not."""
    fissure_support: dict[Fissure, float]

    def draw(self, grid: Grid) -> Tensor:
        """Lobe values for every voxel, whether it is lung or not."""
        upper, *_, lower = self.side.lobes
        in_lower = regrid(self.lower, self.grid, grid, after=_positive)
        steps = in_lower * (lower - upper)
        if self.side is Side.RIGHT:
            steps = steps.maximum(regrid(self.middle, self.grid, grid, after=_positive))
        return steps.add_(upper)


def divide(network: Network, lung: Tensor, fissure: Tensor, grid: Grid, side: Side) -> Division:
    lobe_grid = grid.cropped(bounding_box(lung, inputs.LOBE_MARGIN_VOXELS)).resized(
        inputs.LOBE_GRID
    )
    mask, seen = (regrid(volume, grid, lobe_grid) for volume in (lung, fissure))
    shown = inputs.mirrored(inputs.lobe_input(mask, seen, side), side)
    logits = inputs.mirrored(network(shown), side)
    lower = _without_islands(logits[0], mask > 0.5)
    middle = logits[1]
    borders = {Fissure(f"{side} oblique"): (lower.abs() < 1) * mask}
    if side is Side.RIGHT:
        middle = _without_islands(middle, (mask > 0.5) & (lower <= 0))
        borders[Fissure.RIGHT_HORIZONTAL] = (middle.abs() < 1) * (lower <= 0) * mask
    return Division(
        side=side,
        grid=lobe_grid,
        lower=lower,
        middle=middle,
        fissure_support={
            name: float((border * (seen > _FISSURE_SEEN)).sum() / border.sum().clamp(min=1))
            for name, border in borders.items()
        },
    )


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
        orientation = sitk.DICOMOrientImageFilter.GetOrientationFromDirectionCosines(
            ct.GetDirection()
        )
        upright = ct if orientation == "LPS" else sitk.DICOMOrient(ct, "LPS")
        hu = torch.from_numpy(sitk.GetArrayFromImage(upright)).to(self._device)
        source = Grid(tuple(hu.shape), upright.GetSpacing()[::-1])
        coarse = source.at(inputs.CHEST_MM)
        chest_hu = regrid(hu, source, coarse, before=_clamped)
        classes = self._networks["chest"](inputs.chest_input(chest_hu)).softmax(0)
        lungs = classes[ChestClass.LEFT_LUNG] + classes[ChestClass.RIGHT_LUNG]
        voxel_ml = float(np.prod(coarse.spacing_mm)) / 1000

        labels = torch.zeros(source.shape, dtype=torch.uint8, device=self._device)
        support: dict[Fissure, float] = {}
        pleural_space_ml = dict.fromkeys(Side, 0.0)
        for side, territory in _territories(classes):
            lung_class, pleural_class = _CLASSES[side]
            pleural_space_ml[side] = voxel_ml * int((classes[pleural_class][territory] > 0.5).sum())
            rough_lung = territory & (classes[lung_class] > 0.5)
            if voxel_ml * int(rough_lung.sum()) < _SMALLEST_LUNG_ML:
                continue
            box = source.box_of(coarse.cropped(bounding_box(rough_lung, 3)))
            window = source.cropped(box)
            fine = window.at(inputs.FINE_MM)
            fine_hu = regrid(hu[box], window, fine, before=_clamped)
            border = self._networks["border"](
                inputs.border_input(fine_hu, regrid(lungs, coarse, fine))
            )
            lung = border[0].sigmoid() * (regrid(territory, coarse, fine) > 0.5) - 0.5
            if not (lung > 0).any():
                continue
            fissure = self._networks["fissure"](inputs.fissure_input(fine_hu))[0].sigmoid()
            division = divide(self._networks["lobe"], lung > 0, fissure * (lung > 0), fine, side)
            lobes = division.draw(window).mul_(regrid(lung, fine, window, after=_positive))
            labels[box] = labels[box].maximum(lobes)
            support |= division.fissure_support

        image = sitk.GetImageFromArray(labels.cpu().numpy())
        image.CopyInformation(upright)
        if upright is not ct:
            image = sitk.DICOMOrient(image, orientation)
            image.CopyInformation(ct)
        return Segmentation(lobes=image, fissure_support=support, pleural_space_ml=pleural_space_ml)


def _territories(classes: Tensor) -> Iterator[tuple[Side, Tensor]]:
    """Each side's lung and pleural space with a rim around them, free of strays."""
    cavities = {side: classes[lung] + classes[space] for side, (lung, space) in _CLASSES.items()}
    for side, other in zip(Side, reversed(Side), strict=True):
        # Grown before the strays go, so that a lung which disease has cut in two stays whole.
        grown = _grown(cavities[side] > 0.5, 2) & (cavities[side] >= cavities[other])
        parts = _components(grown)
        lung_voxels = torch.bincount(parts[grown], classes[_CLASSES[side][0]][grown], minlength=1)
        yield side, grown & (parts == lung_voxels.argmax())


def _without_islands(field: Tensor, within: Tensor) -> Tensor:
    """Turns the sign of each stray piece that the other sign surrounds."""
    for sign in (1, -1):
        region = sign * field > 0
        parts = _components(region & _grown(within, 2))
        main = torch.bincount(parts[region & within], minlength=1).argmax()
        field = field.where((parts == 0) | (parts == main), -field)
    return field


def _components(mask: Tensor) -> Tensor:
    parts = cc3d.connected_components(mask.cpu().numpy(), connectivity=6, out_dtype=np.uint32)
    return torch.from_numpy(parts.view(np.int32)).to(mask.device)


def _grown(mask: Tensor, voxels: int) -> Tensor:
    values = functional.pad(mask.view(torch.uint8), [voxels] * 6)
    for axis, size in enumerate(mask.shape):
        shifts = [values.narrow(axis, start, size) for start in range(2 * voxels + 1)]
        values = torch.stack(shifts).amax(0)
    return values.view(torch.bool)


def _clamped(hu: Tensor) -> Tensor:
    return hu.clamp(*inputs.HU_RANGE).float()


def _positive(field: Tensor) -> Tensor:
    return (field > 0).view(torch.uint8)
