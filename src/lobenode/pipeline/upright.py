"""A CT as the networks take it, and the way back from what they find to its own grid."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import SimpleITK as sitk
import torch
from numpy.typing import NDArray
from torch import Tensor

from lobenode.pipeline.anatomy import Fissure, Lobe, Segmentation
from lobenode.pipeline.hemithorax import Hemithorax
from lobenode.pipeline.inputs import HU_RANGE
from lobenode.pipeline.masks import positive
from lobenode.pipeline.resampling import Box, Grid, regrid


class UprightCt:
    """In LPS order: z runs to the head, y to the back and x to the patient's left."""

    def __init__(self, ct: sitk.Image, device: torch.device) -> None:
        self._given = ct
        self._image = ct if _orientation(ct) == "LPS" else sitk.DICOMOrient(ct, "LPS")
        with warnings.catch_warnings(action="ignore"):  # that the view is read-only; we only read
            self.voxels = torch.from_numpy(sitk.GetArrayViewFromImage(self._image)).to(device)
        self.grid = Grid(tuple(self.voxels.shape), self._image.GetSpacing()[::-1])

    def hu_on(self, grid: Grid) -> Tensor:
        box = self.grid.box_of(grid)
        return regrid(self.voxels[box], self.grid.cropped(box), grid, before=_clamped)

    def lobes(self, drawn: Sequence[tuple[Box, Tensor]]) -> sitk.Image:
        return self._as_given(self._joined(drawn))

    def segmentation(
        self,
        drawn: Sequence[tuple[Box, Tensor]],
        halves: Sequence[Hemithorax],
        *,
        airways: Tensor,
        airway_grid: Grid,
        fissure_support: Mapping[Fissure, float],
        confidence: Mapping[Lobe, float],
    ) -> Segmentation:
        """`drawn` holds each lung's lobes, on a box of this CT's grid."""
        image, spaces = self._joined(drawn), {}
        lobes = sitk.GetArrayViewFromImage(image)
        for half in halves:
            if (extent := half.box_in(self.grid, half.pleural_space)) is not None:
                space = _pleural_space(half, self.grid, extent, lobes)
                spaces[half.side] = self._placed(space, self.grid.cropped(extent))
        return Segmentation(
            lobes=self._as_given(image),
            pleural_spaces=spaces,
            airways=self._placed(airways, airway_grid),
            fissure_support=fissure_support,
            confidence=confidence,
        )

    def _as_given(self, image: sitk.Image) -> sitk.Image:
        if self._image is not self._given:
            image = sitk.DICOMOrient(image, _orientation(self._given))
        image.CopyInformation(self._given)
        return image

    def _joined(self, drawn: Sequence[tuple[Box, Tensor]]) -> sitk.Image:
        """Plane by plane, so that a second volume of the source's size is never held."""
        image = sitk.Image(self._image.GetSize(), sitk.sitkUInt8)
        image.CopyInformation(self._image)
        for z in sorted({z for (span, *_), _ in drawn for z in range(span.start, span.stop)}):
            plane = np.zeros(self.grid.shape[1:], np.uint8)
            for (span, rows, columns), labels in drawn:
                if span.start <= z < span.stop:
                    part = plane[rows, columns]
                    np.maximum(part, labels[z - span.start].numpy(), out=part)
            image[:, :, z] = sitk.GetImageFromArray(plane)
        return image

    def _placed(self, labels: Tensor, grid: Grid) -> sitk.Image:
        image = sitk.GetImageFromArray(labels.cpu().numpy())
        first = zip(grid.corner_mm, grid.spacing_mm, self.grid.spacing_mm, strict=True)
        index = [(corner + mm / 2) / source_mm - 0.5 for corner, mm, source_mm in first]
        image.SetOrigin(self._image.TransformContinuousIndexToPhysicalPoint(index[::-1]))
        image.SetSpacing(grid.spacing_mm[::-1])
        image.SetDirection(self._image.GetDirection())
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


def _orientation(image: sitk.Image) -> str:
    cosines = image.GetDirection()
    return str(sitk.DICOMOrientImageFilter.GetOrientationFromDirectionCosines(cosines))


def _clamped(hu: Tensor) -> Tensor:
    return hu.clamp(*HU_RANGE).float()
