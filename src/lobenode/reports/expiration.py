"""What an expiratory series adds: how much each lobe shrinks, and where air stays behind."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from lobenode.pipeline.anatomy import Lobe, Side
from lobenode.pipeline.registration import register
from lobenode.reports.extents import lungs_box_mm
from lobenode.reports.figures import MEASUREMENTS, Figures
from lobenode.reports.measuring import Histograms
from lobenode.reports.quality import note
from lobenode.reports.report import Finding, Region

_TRAPPED_HU = -856
_EMPHYSEMA_HU = -950
_HIGHEST_NORMAL_HU = -810
_SHAPE = (56, 48, 64)
_SAMPLES_PER_CELL = 2
_MARGIN = 0.08
_LEAST_AGREEMENT = 0.85
_EXPIRATORY_FIGURES = tuple(key for key in MEASUREMENTS if key.startswith(("expiratory", "prm")))
_MAP_FIGURES = ("prm_emphysema_percent", "prm_small_airway_percent")
_USUAL_IN_EXPIRATION = (
    "expiratory",
    "probable_expiration",
    "small_lungs",
    "unusual_share",
    "heavy_opacity",
    "fissure_visibility",
    "sharp_kernel",
)
_LEVELS = np.array([0, 1, 1.6, 1, 1.3, 1.6], np.float32)
"""Lobes differ in level, so that fissures are matched as well as the outline."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Breath:
    """One series on a regular grid, with what was measured on its source voxels."""

    ct: sitk.Image
    lobes: sitk.Image
    histograms: Histograms
    regions: Mapping[str, Figures]
    noisy: bool


def with_expiration(inspired: Breath, expired: Breath) -> tuple[dict[str, Figures], list[Finding]]:
    regions = dict(inspired.regions)
    full_ml, empty_ml = (breath.regions[Region.LUNGS].volume_ml for breath in (inspired, expired))
    if not full_ml or not empty_ml:
        message = "One of the two series lacks part of a lung, so they are not compared."
        return regions, [note("expiration_unusable", message)]
    if empty_ml >= full_ml:
        message = "The lungs are no smaller in the expiratory series, so it is not compared."
        return regions, [note("expiration_unusable", message)]

    findings = []
    counts = None
    if inspired.noisy or expired.noisy:
        message = "A kernel is sharp, so air trapping and the response map are withheld."
        findings.append(note("expiration_sharp_kernel", message))
    elif (counts := _response_map(inspired, expired)) is None:
        message = "The two series could not be registered, so the response map is withheld."
        findings.append(note("registration_failed", message))
    if empty_ml > 0.9 * full_ml:
        message = "The lungs shrink by under 10 %: a weak expiration also reads as trapped air."
        marked = ("expiratory_laa856_percent", "expiratory_density_ratio", *_MAP_FIGURES)
        findings.append(note("weak_expiration", message, figures=marked))

    for region in Region:
        before, after = regions[region], expired.regions[region]
        if not (region.lobes and before.volume_ml and before.mean_hu and after.volume_ml):
            continue
        added = {
            "expiratory_volume_ml": after.volume_ml,
            "expiratory_shrinkage_percent": 100 * (1 - after.volume_ml / before.volume_ml),
            "expiratory_density_ratio": (after.mean_hu or 0) / before.mean_hu,
        }
        if not (inspired.noisy or expired.noisy):
            above_ml = expired.histograms.volume_ml(region, above_hu=_TRAPPED_HU - 1)
            share = 1 - above_ml / expired.histograms.volume_ml(region)
            added["expiratory_laa856_percent"] = 100 * share
        if counts is not None and (own := counts[list(region.lobes)].sum(0)).any():
            added |= dict(zip(_MAP_FIGURES, 100 * own[1:] / own.sum(), strict=True))
        regions[region] = before.including(**added)
    return regions, findings


def doubts_of_expiration(own: Sequence[Finding], known: Sequence[Finding]) -> list[Finding]:
    """The expiratory series' findings, but for those that any expiration has."""
    messages = {finding.message for finding in known}
    return [
        note(f"expiration_{f.code}", f"In expiration: {f.message}", figures=_EXPIRATORY_FIGURES)
        for f in own
        if f.code not in _USUAL_IN_EXPIRATION and f.message not in messages
    ]


def _response_map(inspired: Breath, expired: Breath) -> NDArray[np.int64] | None:
    """For each lobe, how many samples are neither, emphysema, and small-airway disease."""
    from scipy import ndimage

    (hu, labels, _), (_, _, grid) = fixed, moving = _sampled(inspired), _sampled(expired)
    matches = register(_guide(*fixed[:2]), _guide(*moving[:2]), (50, 30, 10))
    n = _SAMPLES_PER_CELL
    lung = labels > 0
    cells = (np.array(np.nonzero(lung)) + 0.5) / n - 0.5
    matched = np.stack(
        [ndimage.map_coordinates(m, cells, order=1, mode="nearest") for m in matches]
    )
    points_mm = ((matched[::-1].T + 0.5) * n - 0.5) * grid["outputSpacing"] + grid["outputOrigin"]

    # Source voxels on both sides: interpolation would narrow the spread that thresholds count.
    ct = expired.ct
    to_index = np.linalg.inv(np.reshape(ct.GetDirection(), (3, 3)) * ct.GetSpacing())
    index = np.rint((points_mm - ct.GetOrigin()) @ to_index.T).astype(int)
    where = tuple(index.clip(0, np.array(ct.GetSize()) - 1).T[::-1])
    found = sitk.GetArrayViewFromImage(expired.lobes)[where]
    if any(
        np.mean((found == labels[lung])[np.isin(labels[lung], side.lobes)]) < _LEAST_AGREEMENT
        for side in Side
    ):
        return None
    trapped = sitk.GetArrayViewFromImage(ct)[where] < _TRAPPED_HU
    classes = trapped * np.select(
        [hu[lung] < _EMPHYSEMA_HU, hu[lung] <= _HIGHEST_NORMAL_HU], [1, 2]
    )
    bins = (3 * labels[lung] + classes)[found > 0]
    return np.bincount(bins, minlength=3 * (len(Lobe) + 1)).reshape(-1, 3)


def _sampled(breath: Breath) -> tuple[NDArray[np.int16], NDArray[np.uint8], dict[str, Any]]:
    """The box around the lungs, in the same number of samples whatever its size."""
    low, high = lungs_box_mm(breath.lobes)
    size = [_SAMPLES_PER_CELL * n for n in _SHAPE[::-1]]
    grid: dict[str, Any] = {
        "size": size,
        "outputOrigin": (low - _MARGIN * (high - low)).tolist(),
        "outputSpacing": ((1 + 2 * _MARGIN) * (high - low) / size).tolist(),
    }
    hu, labels = (
        sitk.GetArrayFromImage(sitk.Resample(image, interpolator=sitk.sitkNearestNeighbor, **grid))
        for image in (breath.ct, breath.lobes)
    )
    return hu, labels, grid


def _guide(hu: NDArray[np.int16], labels: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Lobes and vessels only, since the density of the rest changes with the breath."""
    vessels = np.clip((hu + 500) / 500, 0, 1)
    fine = (_LEVELS[labels] * (1 + vessels)).astype(np.float32)
    blocks = [size for cells in _SHAPE for size in (cells, _SAMPLES_PER_CELL)]
    return np.asarray(fine.reshape(blocks).mean((1, 3, 5)))
