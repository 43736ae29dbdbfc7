"""How far one mask is from its reference."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import edt
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

Mask = NDArray[np.bool_]


@dataclass(frozen=True, slots=True, kw_only=True)
class Metric:
    title: str
    digits: int
    tested: bool = False
    """The four that "Transplant-Ready?" compares models by."""


METRICS = {
    "dice": Metric(title="Dice", digits=3, tested=True),
    "volumetric_similarity": Metric(title="Volumetric similarity", digits=3, tested=True),
    "hausdorff_mm": Metric(title="Hausdorff, mm", digits=1, tested=True),
    "hausdorff95_mm": Metric(title="Hausdorff 95, mm", digits=1),
    "average_hausdorff_mm": Metric(title="Average Hausdorff, mm", digits=2),
    "mean_surface_distance_mm": Metric(title="Surface distance, mm", digits=2),
    "grade": Metric(title="Grade", digits=1, tested=True),
}


def compare(found: Mask, true: Mask, spacing_mm: Sequence[float]) -> dict[str, float]:
    """Distances are left out where either mask is empty, and all but the volumes where both are."""
    found_voxels, true_voxels = int(np.count_nonzero(found)), int(np.count_nonzero(true))
    voxel_ml = math.prod(spacing_mm) / 1000
    scores = {"volume_ml": found_voxels * voxel_ml, "reference_ml": true_voxels * voxel_ml}
    if not (total := found_voxels + true_voxels):
        return scores
    scores["dice"] = 2 * int(np.count_nonzero(found & true)) / total
    scores["volumetric_similarity"] = 2 * (found_voxels - true_voxels) / total
    if found_voxels and true_voxels:
        [box] = ndimage.find_objects((found | true).view(np.uint8))
        scores |= _distances(np.pad(found[box], 1), np.pad(true[box], 1), spacing_mm)
    return {key: float(value) for key, value in scores.items()}


def grade(volume_ml: float, reference_ml: float) -> int:
    """Of one lung. The published scale's 4, no clinical error, is a radiologist's to give."""
    error_ml = abs(volume_ml - reference_ml)
    return 1 if error_ml > 0.15 * reference_ml else 2 if error_ml >= 0.05 * reference_ml else 3


def _distances(found: Mask, true: Mask, spacing_mm: Sequence[float]) -> dict[str, float]:
    between_surfaces, farthest, means = [], [], []
    surfaces = _surface(found), _surface(true)
    for one, other, own, others in ((found, true, *surfaces), (true, found, *surfaces[::-1])):
        away_mm = edt.edt(~others, anisotropy=tuple(spacing_mm), parallel=0)
        between_surfaces.append(away_mm[own])
        outside_mm = away_mm[one & ~other]  # from outside, a mask's nearest voxel is on its surface
        farthest.append(outside_mm.max(initial=0))
        means.append(outside_mm.sum(dtype=float) / np.count_nonzero(one))
    return {
        "hausdorff_mm": max(farthest),
        "hausdorff95_mm": max(np.percentile(mm, 95) for mm in between_surfaces),
        "average_hausdorff_mm": float(np.mean(means)),
        "mean_surface_distance_mm": np.concatenate(between_surfaces).mean(dtype=float),
    }


def _surface(padded: Mask) -> Mask:
    inner = padded.copy()
    for axis in range(3):
        inner &= np.roll(padded, 1, axis) & np.roll(padded, -1, axis)
    return padded & ~inner
