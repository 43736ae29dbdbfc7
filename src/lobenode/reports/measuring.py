"""Counts on the source voxels: volumes and densities."""

from dataclasses import dataclass, field

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike, NDArray

from lobenode.pipeline.anatomy import Lobe
from lobenode.reports.figures import Figures
from lobenode.reports.opacity import Opacity, opacity_planes
from lobenode.reports.report import Region

_LOWEST_HU = -1400  # below the undershoot of a sharp kernel
_HIGHEST_HU = 3071
_HU = np.arange(_LOWEST_HU, _HIGHEST_HU + 1)
_BINS = len(Lobe) + 1


@dataclass(frozen=True, slots=True)
class Histograms:
    """Voxels per lobe and Hounsfield unit: every density figure comes from this one pass."""

    counts: NDArray[np.float64]
    voxel_ml: float
    opacities: NDArray[np.float64] = field(default_factory=lambda: np.zeros((_BINS, 3)))
    """Voxels per lobe and Opacity."""

    @classmethod
    def of(cls, ct: sitk.Image, lobes: sitk.Image, weights: ArrayLike = 1.0) -> "Histograms":
        """`weights` is each plane's width over the image's spacing, where slices are uneven."""
        hu, labels = sitk.GetArrayViewFromImage(ct), sitk.GetArrayViewFromImage(lobes)
        weights = np.broadcast_to(weights, len(hu))
        counts, opacities = np.zeros(_BINS * len(_HU)), np.zeros(_BINS * 3)
        for plane, lobe, weight in zip(hu, labels, weights, strict=True):
            inside = lobe > 0
            bins = plane[inside].clip(_LOWEST_HU, _HIGHEST_HU) - _LOWEST_HU
            bins = lobe[inside] * np.int32(len(_HU)) + bins
            counts += weight * np.bincount(bins, minlength=len(counts))
        for index, opacity in opacity_planes(ct, lobes):
            inside = opacity > 0
            bins = 3 * labels[index][inside] + opacity[inside]
            opacities += weights[index] * np.bincount(bins, minlength=len(opacities))
        voxel_ml = float(np.prod(ct.GetSpacing())) / 1000
        return cls(counts.reshape(_BINS, -1), voxel_ml, opacities.reshape(_BINS, -1))

    def shares(self, region: Region, edges_hu: ArrayLike) -> NDArray[np.float64]:
        counts = self._of(region)
        return np.asarray(np.histogram(_HU, edges_hu, weights=counts)[0] / counts.sum())

    def percentile_hu(self, region: Region, percent: float) -> float:
        counts = self._of(region)
        return float(_HU[np.searchsorted(counts.cumsum(), percent / 100 * counts.sum())])

    def volume_ml(self, region: Region, *, above_hu: float = -np.inf) -> float:
        return float(self._of(region)[above_hu < _HU].sum() * self.voxel_ml)

    def figures(self, region: Region) -> Figures:
        if not (volume_ml := self.volume_ml(region)):
            return Figures()
        counts = self._of(region)
        mean_hu = float(np.average(_HU, weights=counts))
        opacities = 100 * self.opacities[list(region.lobes)].sum(0) / counts.sum()

        def part(lowest_hu: int, highest_hu: int) -> float:
            return float(counts[(lowest_hu <= _HU) & (highest_hu >= _HU)].sum() / counts.sum())

        return Figures(
            volume_ml=volume_ml,
            mean_hu=mean_hu,
            aerated_volume_ml=volume_ml * part(_LOWEST_HU, -101),
            functional_volume_ml=volume_ml * part(-950, -500),
            mass_g=volume_ml * (1 + mean_hu / 1000),
            laa950_percent=100 * part(_LOWEST_HU, -951),
            laa910_percent=100 * part(_LOWEST_HU, -911),
            perc15_hu=self.percentile_hu(region, 15),
            haa_percent=100 * part(-600, -250),
            ground_glass_percent=opacities[Opacity.GROUND_GLASS],
            consolidation_percent=opacities[Opacity.CONSOLIDATION],
        )

    def _of(self, region: Region) -> NDArray[np.float64]:
        return np.asarray(self.counts[list(region.lobes)].sum(0))
