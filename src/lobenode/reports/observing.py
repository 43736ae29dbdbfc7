"""Gathers all that the quality gate weighs, from a CT and its segmentation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk

from lobenode.dicom_io.regridding import on_slices
from lobenode.dicom_io.stack import Stack
from lobenode.pipeline.anatomy import Lobe, Segmentation, Side
from lobenode.reports import fissures
from lobenode.reports.extents import ScanEdges, find_heart, lung_spans_mm
from lobenode.reports.measuring import Histograms
from lobenode.reports.quality import Hemithorax, MissingLung, Observations
from lobenode.reports.report import Region

_EMPTY_HU, _AERATED_HU, _AIRLESS_HU = -980, -600, -100


@dataclass(frozen=True, slots=True, kw_only=True)
class Scan:
    """A segmented CT. Unless its stack is tilted or uneven, the two grids are one."""

    ct: sitk.Image
    """On a regular grid, as the segmentation is."""
    segmentation: Segmentation
    source_ct: sitk.Image
    """One plane for each slice."""
    source_lobes: sitk.Image
    stack: Stack | None
    thickness_mm: float
    automatic_lobes: sitk.Image | None = None
    """The engine's, where the segmentation is a corrected one."""


def observe(scan: Scan) -> Observations:
    stack, segmentation = scan.stack, scan.segmentation
    weights = stack.widths_mm / stack.spacing_mm[2] if stack else np.ones(scan.ct.GetDepth())
    histograms = Histograms.of(scan.source_ct, scan.source_lobes, weights)
    if not histograms.volume_ml(Region.LUNGS):
        return Observations(histograms=histograms, sides={side: Hemithorax() for side in Side})
    edges = ScanEdges(scan.source_ct)
    lobes_cut_mm2 = edges.cut_face_mm2(scan.source_lobes)
    sides = {}
    for side, (across, _, upwards) in lung_spans_mm(segmentation.lobes).items():
        space_cut_mm2 = 0.0
        if (space := (segmentation.pleural_spaces or {}).get(side)) is not None:
            if stack and not stack.regular:
                space = on_slices(space, scan.source_ct, stack)
            space_cut_mm2 = float(edges.cut_face_mm2(space)[1])
        sides[side] = Hemithorax(
            height_mm=float(upwards[1] - upwards[0]),
            left_right_mm=(float(across[0]), float(across[1])),
            lung_cut_mm2=float(lobes_cut_mm2[list(side.lobes)].sum()),
            pleural_space_ml=segmentation.pleural_space_ml(side),
            pleural_space_cut_mm2=space_cut_mm2,
            missing=_missing(scan, side),
        )
        if scan.automatic_lobes is not None:
            aerated_ml, airless_ml = left_out_ml(
                scan.ct, scan.automatic_lobes, segmentation.lobes, side.lobes
            )
            sides[side] = replace(sides[side], unoutlined_ml=aerated_ml, erased_ml=airless_ml)
    thin = scan.thickness_mm <= fissures.THICKEST_MM
    return Observations(
        histograms=histograms,
        sides=sides,
        heart=find_heart(scan.ct, segmentation.lobes),
        fissure_support=segmentation.fissure_support,
        visible_fissures=fissures.visible_percent(scan.ct, segmentation.lobes) if thin else {},
        confidence=segmentation.confidence,
    )


def left_out_ml(
    ct: sitk.Image, automatic: sitk.Image, outline: sitk.Image, lobes: Sequence[Lobe]
) -> tuple[float, float]:
    """Of those automatic lobes, the aerated and the airless lung that the outline leaves out."""
    counts = np.zeros(2)
    images = (ct, automatic, outline)
    for hu, found, kept in zip(*map(sitk.GetArrayViewFromImage, images), strict=True):
        dropped = hu[(found >= lobes[0]) & (found <= lobes[-1]) & (kept == 0)]
        # Air without tissue is a pneumothorax or bowel, which a correction rightly takes away.
        aerated = (dropped > _EMPTY_HU) & (dropped < _AERATED_HU)
        counts += np.count_nonzero(aerated), np.count_nonzero(dropped > _AIRLESS_HU)
    aerated_ml, airless_ml = counts * np.prod(ct.GetSpacing()) / 1000
    return aerated_ml, airless_ml


def _missing(scan: Scan, side: Side) -> tuple[MissingLung, ...]:
    labels = sitk.GetArrayViewFromImage(scan.source_lobes)
    pixel_mm2 = float(np.prod(scan.source_lobes.GetSpacing()[:2]))
    found = []
    for gap in scan.stack.gaps if scan.stack else ():
        if pixels := np.isin(labels[gap.after : gap.after + 2], side.lobes).sum() / 2:
            volume_ml = float(pixels * pixel_mm2 * gap.missing_mm / 1000)
            found.append(MissingLung(z_mm=gap.z_mm, gap_mm=gap.missing_mm, volume_ml=volume_ml))
    return tuple(found)
