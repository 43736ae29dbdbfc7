"""Says when to distrust a figure, and withholds those that would be plausibly wrong."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from lobenode.pipeline.anatomy import Segmentation, Side
from lobenode.reports.figures import Figures
from lobenode.reports.measuring import Hemithorax, Histograms
from lobenode.reports.report import Finding, Region, Verdict

# Measured on the training lobe maps: a cut face of this area, over the lung's volume to the
# power 2/3, takes about 1 % off an apex or a base.
_CUT_FACE_LIMIT = 0.14
# The 1st and 99th percentiles, in the same maps, of a part's share of its whole.
_USUAL_SHARE = {
    (Region.LEFT_LUNG, Region.LUNGS): (0.29, 0.66),
    (Region.LUL, Region.LEFT_LUNG): (0.38, 0.75),
    (Region.RUL, Region.RIGHT_LUNG): (0.21, 0.58),
    (Region.RML, Region.RIGHT_LUNG): (0.07, 0.26),
    (Region.RLL, Region.RIGHT_LUNG): (0.24, 0.63),
}
_SMALL_LUNGS_ML = 2100
_AIRLESS_HU = -100
_AIRLESS_SHARE = 0.05
_PLEURAL_SPACE_ML = 50
_FISSURE_SUPPORT = 0.4
_CONFIDENCE = 0.85
_THICK_MM = 3.5
_THICK_FOR_DENSITY_MM = 1.0
_NOISE_SENSITIVE = dict.fromkeys(("laa950_percent", "laa910_percent", "perc15_hu"))


@dataclass(frozen=True, slots=True, kw_only=True)
class Acquisition:
    thickness_mm: float
    lossy: bool = False
    expiratory: bool = False
    contrast: bool = False
    sharp_kernel: bool | None = None


def assess(
    histograms: Histograms,
    segmentation: Segmentation,
    sides: Mapping[Side, Hemithorax],
    acquisition: Acquisition,
) -> tuple[dict[str, Figures], list[Finding]]:
    findings: list[Finding] = []
    regions = {region.value: Figures() for region in Region}
    for side, half in sides.items():
        lung_ml = histograms.volume_ml(Region.of(side))
        if not lung_ml:
            message = f"No {side} lung was found: it is absent, airless or outside the scan."
            findings.append(_review("lung_absent", f"{message} No total is given."))
            continue
        if _is_cut(half.lung_cut_mm2, lung_ml):
            message = f"The scan cuts off the {side} lung. Its figures and the total are withheld."
            findings.append(Finding(code="lung_cut_off", verdict=Verdict.FAIL, message=message))
            continue
        regions[Region.of(side)] = histograms.figures(Region.of(side)).including(
            height_mm=half.height_mm
        )
        for lobe in side.lobes:
            if (figures := histograms.figures(Region.of(lobe))).volume_ml:
                regions[Region.of(lobe)] = figures.including(
                    confidence=segmentation.confidence[lobe]
                )
        findings += _lung_findings(side, histograms, segmentation)
        if half.pleural_space_ml > _PLEURAL_SPACE_ML:
            message = f"About {round(half.pleural_space_ml, -1):.0f} mL around the {side} lung is"
            message += " taken for fluid or air: it counts towards the cavity, not the lung."
            findings.append(_review("pleural_space", message))
        cavity_ml = lung_ml + half.pleural_space_ml
        if _is_cut(half.lung_cut_mm2 + half.pleural_space_cut_mm2, cavity_ml):
            message = f"The scan cuts off the {side} pleural cavity. Its volume is withheld."
            findings.append(_review("cavity_cut_off", message))
        else:
            regions[Region.cavity(side)] = Figures(volume_ml=cavity_ml)
    if all(regions[Region.of(side)].volume_ml for side in Side):
        ends_mm = [mm for half in sides.values() for mm in half.left_right_mm]
        regions[Region.LUNGS] = histograms.figures(Region.LUNGS).including(
            width_mm=max(ends_mm) - min(ends_mm)
        )
    if acquisition.sharp_kernel:
        regions = {name: figures.including(**_NOISE_SENSITIVE) for name, figures in regions.items()}
    findings += _size_findings(regions)
    findings += _acquisition_findings(acquisition)
    return regions, findings


def _is_cut(face_mm2: float, volume_ml: float) -> bool:
    return bool(face_mm2 > _CUT_FACE_LIMIT * (1000 * volume_ml) ** (2 / 3))


def _lung_findings(
    side: Side, histograms: Histograms, segmentation: Segmentation
) -> Iterator[Finding]:
    lung = Region.of(side)
    for lobe in side.lobes:
        name = Region.of(lobe).label.lower()
        if not histograms.volume_ml(Region.of(lobe)):
            yield _review("lobe_absent", f"No {name} was found.")
        elif segmentation.confidence[lobe] < _CONFIDENCE:
            yield _review("low_confidence", f"The outline of the {name} is uncertain.")
    airless = histograms.volume_ml(lung, above_hu=_AIRLESS_HU) / histograms.volume_ml(lung)
    if airless > _AIRLESS_SHARE:
        yield _review(
            "airless_lung",
            f"{airless:.0%} of the {side} lung is airless. Its outline there is inferred.",
        )
    for fissure, support in segmentation.fissure_support.items():
        if fissure.startswith(side) and support < _FISSURE_SUPPORT:
            yield _review(
                "fissure_unseen",
                f"Little of the {fissure} fissure was seen. That border is estimated from the "
                "lung's shape, and a lobe that was removed would not be noticed.",
            )


def _size_findings(regions: Mapping[str, Figures]) -> Iterator[Finding]:
    for (part, whole), (low, high) in _USUAL_SHARE.items():
        part_ml, whole_ml = regions[part].volume_ml, regions[whole].volume_ml
        if part_ml and whole_ml and not low <= part_ml / whole_ml <= high:
            yield _review(
                "unusual_share",
                f"The {part.label.lower()} is {part_ml / whole_ml:.0%} of the "
                f"{whole.label.lower().removeprefix('both ')} (usually {low:.0%} to {high:.0%}).",
            )
    total_ml = regions[Region.LUNGS].volume_ml
    if total_ml and total_ml < _SMALL_LUNGS_ML:
        yield _review(
            "small_lungs",
            "The lungs are small for an adult: a child, a shallow breath, restrictive disease, "
            "or lung that was missed.",
        )


def _acquisition_findings(acquisition: Acquisition) -> Iterator[Finding]:
    if acquisition.thickness_mm > _THICK_MM:
        yield _review(
            "thick_slices",
            f"Slices are {acquisition.thickness_mm:g} mm thick, so lobe borders are approximate.",
        )
    if acquisition.lossy:
        yield _review("lossy", "The images were compressed with loss, which alters densities.")
    if acquisition.expiratory:
        yield _review("expiratory", "The series is described as expiratory, so volumes are low.")
    if acquisition.contrast:
        yield note("contrast", "Contrast medium was given: it raises densities and lowers LAA.")
    if acquisition.sharp_kernel:
        yield note("sharp_kernel", "The kernel is sharp, so LAA and Perc15 are withheld.")
        return
    if acquisition.sharp_kernel is None:
        yield note("unknown_kernel", "The kernel is not known. If it is sharp, LAA reads too high.")
    if acquisition.thickness_mm > _THICK_FOR_DENSITY_MM:
        yield note(
            "density_thickness",
            "LAA and Perc15 are not comparable with those of slices of 1 mm or less.",
        )


def note(code: str, message: str) -> Finding:
    """Marks some figures, but casts no doubt on the outline or the volumes."""
    return Finding(code=code, verdict=Verdict.PASS, message=message)


def _review(code: str, message: str) -> Finding:
    return Finding(code=code, verdict=Verdict.REVIEW, message=message)
