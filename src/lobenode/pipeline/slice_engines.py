"""The engines that label one slice at a time."""

from abc import ABC, abstractmethod
from pathlib import Path

import SimpleITK as sitk
import torch
from torch import Tensor
from torch.nn import functional

from lobenode.pipeline.anatomy import NO_FISSURE_SEEN, Lobe, Segmentation, Side
from lobenode.pipeline.division import Division, lobe_grid
from lobenode.pipeline.hemithorax import Hemithorax, find_hemithoraces
from lobenode.pipeline.inputs import SLICE_WINDOW_MM, ChestClass, slice_input
from lobenode.pipeline.masks import positive
from lobenode.pipeline.prior import warped_prior
from lobenode.pipeline.resampling import blur, regrid
from lobenode.pipeline.slice_networks import SliceUNet
from lobenode.pipeline.unet import Network
from lobenode.pipeline.upright import UprightCt
from lobenode.pipeline.weight_files import WeightFiles, reading_weights

_AIR_HU = -1000
_BATCH = 16
_SAY_OF_SAGITTAL = 0.6


class SliceEngine(ABC):
    name: str

    def __init__(self, weights: Path, device: torch.device) -> None:
        self._device = device
        with reading_weights(weights) as files:
            self._voxel_mm = files.design.slice_mm(self.name)
            self._load(files)
        self.version = files.version

    def segment(self, ct: sitk.Image) -> Segmentation:
        upright = UprightCt(ct, self._device)
        halves, drawn = self._halves(upright), []
        confidence: dict[Lobe, float] = {}
        for half in halves:
            if (box := half.box_in(upright.grid, half.lung)) is None:
                continue
            lung, window = half.lung * half.territory, upright.grid.cropped(box)
            division = self._division(half, lung > 0.5)
            share = regrid(lung, half.grid, division.grid)
            inside = regrid(lung > 0.5, half.grid, division.grid)
            division = division.without_islands(inside)
            confidence |= division.confidence(inside, share)
            labels = regrid(lung - 0.5, half.grid, window, after=positive)
            drawn.append((box, labels.mul_(division.draw(window)).cpu()))
        return upright.segmentation(
            drawn,
            halves,
            airways=positive(halves[0].airway - 0.5),
            airway_grid=halves[0].grid,
            fissure_support=NO_FISSURE_SEEN,
            confidence=confidence,
        )

    def volumes_ml(self, ct: sitk.Image) -> dict[Side, tuple[float, float]]:
        return {
            half.side: (half.volume_ml(half.lung), half.volume_ml(half.pleural_space))
            for half in self._halves(UprightCt(ct, self._device))
        }

    def _load(self, files: WeightFiles) -> None:
        network = SliceUNet(files.design.slice_layout(self.name))
        self._network = Network(network, files.state(self.name), self._device)

    @abstractmethod
    def _division(self, half: Hemithorax, lung: Tensor) -> Division: ...

    def _halves(self, upright: UprightCt) -> list[Hemithorax]:
        grid = upright.grid.at(self._voxel_mm)
        hu = upright.hu_on(grid)
        rows, columns = (self._window(hu > -500, axis) for axis in (1, 2))
        window = grid.cropped((slice(0, len(hu)), rows, columns))
        hu = _cut(_cut(hu, rows, 1, _AIR_HU), columns, 2, _AIR_HU)
        return find_hemithoraces(self._logits(hu), window)

    def _logits(self, hu: Tensor) -> Tensor:
        """Each slice is labelled alone, so their borders are ragged until smoothed along z."""
        logits = self._on_slices(hu).movedim(0, 1)
        neighbours = functional.pad(logits[None], (0, 0, 0, 0, 1, 1), mode="replicate")[0]
        return logits.lerp((neighbours[:, 2:] + neighbours[:, :-2]) / 2, 0.3)

    def _on_slices(self, hu: Tensor) -> Tensor:
        batches = (slice_input(slices).movedim(0, 1) for slices in hu.split(_BATCH))
        return torch.cat([self._network.batch(batch) for batch in batches])

    def _window(self, mask: Tensor, axis: int) -> slice:
        """The network's field of view along one axis, about the middle of the mask."""
        counts = mask.movedim(axis, 0).flatten(1).sum(1) + 1e-3
        middle = (counts * torch.arange(len(counts), device=mask.device)).sum() / counts.sum()
        size = round(SLICE_WINDOW_MM / self._voxel_mm)
        start = 2 * round((float(middle) - size / 2) / 2)  # the lobes are learnt at even pixels
        return slice(start, start + size)


class Residual2d(SliceEngine):
    """Left and right lung; the lobes are the prior's."""

    name = "residual-2d"

    def _load(self, files: WeightFiles) -> None:
        super()._load(files)
        self._templates = files.state("prior")

    def _division(self, half: Hemithorax, lung: Tensor) -> Division:
        return warped_prior(self._templates, lung, half.grid, half.side)


class Attention2d(SliceEngine):
    name = "attention-2d"

    def _logits(self, hu: Tensor) -> Tensor:
        """An axial slice hardly shows the horizontal fissure, so sagittal ones have a say."""
        logits = super()._logits(hu)
        classes, fields = logits.split(len(ChestClass))
        heights = self._window(classes[1:3].amax(0) > classes[0], 0)
        sagittal = self._on_slices(_cut(hu, heights, 0, _AIR_HU)[:, :, ::2].movedim(2, 0))
        sagittal = sagittal[:, len(ChestClass) :].movedim(0, -1)
        sagittal = _cut(sagittal, slice(-heights.start, len(hu) - heights.start), 1, 0)
        fields[..., ::2].lerp_(sagittal, _SAY_OF_SAGITTAL)
        return logits

    def _division(self, half: Hemithorax, lung: Tensor) -> Division:
        division = half.division.on(lobe_grid(lung, half.grid))
        fields = torch.stack([blur(field, (1, 1, 1)) for field in division.fields])
        return Division(side=half.side, grid=division.grid, fields=fields)


def _cut(volume: Tensor, span: slice, axis: int, filling: float) -> Tensor:
    """The span may reach past the edges."""
    padding = [0, 0] * (volume.dim() - 1 - axis) + [-span.start, span.stop - volume.shape[axis]]
    return functional.pad(volume, padding, value=filling)
