"""Says when to distrust a figure, and withholds those that would be plausibly wrong."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from lobenode.pipeline.anatomy import Fissure, Lobe, Side
from lobenode.reports.extents import Heart
from lobenode.reports.figures import Figures
from lobenode.reports.measuring import Histograms
from lobenode.reports.report import Finding, Region, SourceSeries, Verdict
from lobenode.reports.second_reading import SecondOpinion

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
_HEAVY_OPACITY_PERCENT = 25
_EXPIRED_MEDIAN_HU = -760
_PLEURAL_SPACE_ML = 50
_FISSURE_SUPPORT = 0.4
_CONFIDENCE = 0.85
_THICK_MM = 3.5
_THICK_FOR_DENSITY_MM = 1.0
_WIDEST_GAP_MM = 10
_MOST_MISSING_SHARE = 0.05
_MOST_UNOUTLINED_SHARE = 0.1
_HEART_ON_RIGHT_MM = 0
_MOST_GAPS_NAMED = 3
_READERS_REVIEW, _READERS_FAIL = 0.05, 0.15
_STRAY_ML = 200
_NOISE_SENSITIVE = ("laa950_percent", "laa910_percent", "perc15_hu", "heterogeneity_points")
_BY_THRESHOLD = (
    *_NOISE_SENSITIVE,
    "expiratory_laa856_percent",
    "prm_emphysema_percent",
    "prm_small_airway_percent",
    "functional_volume_ml",
    "fev1_after_lobectomy_l",
)
_DENSITIES = (
    *_BY_THRESHOLD,
    "mean_hu",
    "mass_g",
    "expiratory_density_ratio",
    "haa_percent",
    "ground_glass_percent",
    "consolidation_percent",
    "severity_score",
)
_FISSURES = ("oblique_fissure_percent", "horizontal_fissure_percent")
_EVERYWHERE = tuple(Region)


@dataclass(frozen=True, slots=True, kw_only=True)
class MissingLung:
    """Where slices are missing from a lung, and their neighbours stand in for them."""

    z_mm: float
    gap_mm: float
    volume_ml: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Hemithorax:
    height_mm: float = 0
    left_right_mm: tuple[float, float] = (0, 0)
    """Where the lung begins and ends."""
    lung_cut_mm2: float = 0
    pleural_space_ml: float | None = 0
    """None from an engine that does not look for it."""
    pleural_space_cut_mm2: float = 0
    missing: tuple[MissingLung, ...] = ()
    unoutlined_ml: float = 0
    """Aerated lung that the engine found and a corrected outline leaves out."""
    erased_ml: float = 0
    """The same of airless lung."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Observations:
    histograms: Histograms
    sides: Mapping[Side, Hemithorax]
    heart: Heart | None = None
    fissure_support: Mapping[Fissure, float] = field(default_factory=dict)
    visible_fissures: Mapping[Fissure, float] = field(default_factory=dict)
    confidence: Mapping[Lobe, float] = field(default_factory=dict)
    second_opinion: SecondOpinion | None = None


def assess(seen: Observations, series: SourceSeries) -> tuple[dict[str, Figures], list[Finding]]:
    findings: list[Finding] = []
    regions = {region.value: Figures() for region in Region}
    for side, half in seen.sides.items():
        lung_ml = seen.histograms.volume_ml(Region.of(side))
        doubts = list(_coverage_findings(side, half, lung_ml))
        if seen.second_opinion and not any(f.verdict is Verdict.FAIL for f in doubts):
            doubts += _disagreement(side, half, lung_ml, seen.second_opinion)
        findings += doubts
        if not lung_ml or any(finding.verdict is Verdict.FAIL for finding in doubts):
            continue
        regions |= _lung_figures(side, seen)
        findings += _lung_findings(side, seen, regions[Region.of(side)])
        if half.pleural_space_ml is None:
            continue
        if half.pleural_space_ml > _PLEURAL_SPACE_ML:
            message = f"About {round(half.pleural_space_ml, -1):.0f} mL around the {side} lung is"
            message += " taken for fluid or air: it counts towards the cavity, not the lung."
            findings.append(_review("pleural_space", message, _of_side(side)))
        cavity_ml = lung_ml + half.pleural_space_ml
        if _is_cut(half.lung_cut_mm2 + half.pleural_space_cut_mm2, cavity_ml):
            message = f"The scan cuts off the {side} pleural cavity. Its volume is withheld."
            findings.append(_review("cavity_cut_off", message))
        else:
            regions[Region.cavity(side)] = Figures(volume_ml=cavity_ml)
    if all(regions[Region.of(side)].volume_ml for side in Side):
        ends_mm = [mm for half in seen.sides.values() for mm in half.left_right_mm]
        regions[Region.LUNGS] = seen.histograms.figures(Region.LUNGS).including(
            width_mm=max(ends_mm) - min(ends_mm)
        )
        findings += _chest_findings(seen, series)
    if series.sharp_kernel:
        withheld = dict.fromkeys(_NOISE_SENSITIVE)
        regions = {name: figures.including(**withheld) for name, figures in regions.items()}
    if any(half.pleural_space_ml is None for half in seen.sides.values()):
        message = (
            "This engine does not tell the pleural cavity from the lung, so no cavity is given."
        )
        findings.append(note("no_cavity", message))
    findings += _share_findings(regions)
    findings += _protocol_findings(series)
    if any(getattr(figures, key) is not None for figures in regions.values() for key in _FISSURES):
        message = "Noise and blur hide fissures, so a fissure may be more complete than is visible."
        findings.append(note("fissure_visibility", message, figures=_FISSURES))
    return regions, findings


def _is_cut(face_mm2: float, volume_ml: float) -> bool:
    return bool(face_mm2 > _CUT_FACE_LIMIT * (1000 * volume_ml) ** (2 / 3))


def _of_side(side: Side) -> tuple[Region, ...]:
    return *map(Region.of, side.lobes), Region.of(side), Region.cavity(side), Region.LUNGS


def _coverage_findings(side: Side, half: Hemithorax, lung_ml: float) -> Iterator[Finding]:
    withheld = "Its figures and the total are withheld."
    if not lung_ml:
        message = f"No {side} lung was found: it is absent, airless or outside the scan."
        yield _review("lung_absent", f"{message} No total is given.")
    elif _is_cut(half.lung_cut_mm2, lung_ml):
        message = f"The scan cuts off the {side} lung. {withheld}"
        yield Finding(code="lung_cut_off", verdict=Verdict.FAIL, message=message)
    elif half.unoutlined_ml > _MOST_UNOUTLINED_SHARE * lung_ml:
        message = (
            f"The corrected outline leaves out {half.unoutlined_ml:.0f} mL of aerated {side} lung."
        )
        yield Finding(
            code="outline_incomplete", verdict=Verdict.FAIL, message=f"{message} {withheld}"
        )
    elif half.erased_ml > _PLEURAL_SPACE_ML:
        message = (
            f"The correction took {half.erased_ml:.0f} mL of airless {side} lung away. If that"
        )
        yield _review(
            "cavity_uncertain",
            f"{message} is fluid, the cavity is larger.",
            [Region.cavity(side), Region.of(side)],
        )
    if not half.missing:
        return
    places = [f"{gap.gap_mm:.3g} mm after z = {gap.z_mm:.1f} mm" for gap in half.missing]
    if len(places) > _MOST_GAPS_NAMED:
        places[_MOST_GAPS_NAMED:] = [f"{len(places) - _MOST_GAPS_NAMED} more gaps"]
    message = f"Slices through the {side} lung are missing or corrupt ({'; '.join(places)})."
    share = sum(gap.volume_ml for gap in half.missing) / lung_ml
    if share > _MOST_MISSING_SHARE or max(gap.gap_mm for gap in half.missing) > _WIDEST_GAP_MM:
        yield Finding(code="missing_slices", verdict=Verdict.FAIL, message=f"{message} {withheld}")
    else:
        message += f" Their neighbours stand in for {share:.1%} of it."
        yield _review("missing_slices", message, _of_side(side))


def _disagreement(
    side: Side, half: Hemithorax, lung_ml: float, opinion: SecondOpinion
) -> Iterator[Finding]:
    reader = f"The second reader, {opinion.engine},"
    if not lung_ml:
        if (other_ml := opinion.volumes_ml[side][0]) > _STRAY_ML:
            message = f"{reader} finds a {side} lung of {other_ml:.0f} mL."
            yield Finding(code="readers_disagree", verdict=Verdict.FAIL, message=message)
        return
    share = opinion.difference(side, lung_ml, half.pleural_space_ml)
    message = f"{reader} finds the {side} lung {abs(share):.1%} "
    message += "larger." if share > 0 else "smaller."
    if abs(share) > _READERS_FAIL:
        message += " Its figures and the total are withheld."
        yield Finding(code="readers_disagree", verdict=Verdict.FAIL, message=message)
    elif abs(share) > _READERS_REVIEW:
        yield _review("readers_disagree", message, _of_side(side))


def _lung_figures(side: Side, seen: Observations) -> dict[str, Figures]:
    regions = {
        Region.of(lobe).value: figures.including(confidence=seen.confidence.get(lobe))
        for lobe in side.lobes
        if (figures := seen.histograms.figures(Region.of(lobe))).volume_ml
    }
    upper, lower = (
        regions.get(Region.of(side.lobes[n]), Figures()).laa950_percent for n in (0, -1)
    )
    fissures = {
        f"{fissure.split()[1]}_fissure_percent": percent
        for fissure, percent in seen.visible_fissures.items()
        if fissure.side is side
    }
    regions[Region.of(side)] = seen.histograms.figures(Region.of(side)).including(
        height_mm=seen.sides[side].height_mm,
        heterogeneity_points=None if upper is None or lower is None else upper - lower,
        **fissures,
    )
    return regions


def _lung_findings(side: Side, seen: Observations, figures: Figures) -> Iterator[Finding]:
    lung, histograms = Region.of(side), seen.histograms
    for lobe in side.lobes:
        name = Region.of(lobe).label.lower()
        if not histograms.volume_ml(Region.of(lobe)):
            yield _review("lobe_absent", f"No {name} was found.", _of_side(side))
        elif seen.confidence.get(lobe, 1) < _CONFIDENCE:
            message = f"The outline of the {name} is uncertain."
            yield _review("low_confidence", message, [Region.of(lobe)])
    airless = histograms.volume_ml(lung, above_hu=_AIRLESS_HU) / histograms.volume_ml(lung)
    opaque = (figures.ground_glass_percent or 0) + (figures.consolidation_percent or 0)
    if airless > _AIRLESS_SHARE:
        message = f"{airless:.0%} of the {side} lung is airless. Its outline there is inferred."
        yield _review("airless_lung", message, _of_side(side))
    if opaque > _HEAVY_OPACITY_PERCENT:
        message = f"{opaque:.0f}% of the {side} lung is in the opacity ranges, which hide fissures."
        yield _review("heavy_opacity", message, map(Region.of, side.lobes))
    for fissure, support in seen.fissure_support.items():
        if fissure.side is side and support < _FISSURE_SUPPORT:
            yield _review(
                "fissure_unseen",
                f"Little of the {fissure} fissure was seen. That border is estimated from the "
                "lung's shape, and a lobe that was removed would not be noticed.",
                map(Region.of, fissure.lobes),
            )


def _chest_findings(seen: Observations, series: SourceSeries) -> Iterator[Finding]:
    histograms = seen.histograms
    if histograms.volume_ml(Region.LUNGS) < _SMALL_LUNGS_ML:
        yield _review(
            "small_lungs",
            "The lungs are small for an adult: a child, a shallow breath, restrictive disease, "
            "or lung that was missed.",
            _EVERYWHERE,
        )
    # The clearer lung, since disease on one side says nothing of the breath.
    median_hu = min(histograms.percentile_hu(Region.of(side), 50) for side in Side)
    if median_hu > _EXPIRED_MEDIAN_HU and not series.expiratory:
        yield _review(
            "probable_expiration",
            f"The lungs are dense for a full breath (median {median_hu:.0f} HU): probably "
            "expiration, which lowers volumes, or else diffuse disease.",
            _EVERYWHERE,
        )
    if seen.heart and seen.heart.leftwards_mm < _HEART_ON_RIGHT_MM:
        yield _review(
            "situs_inversus",
            "The heart lies on the right: suspected situs inversus, a shifted mediastinum or a "
            "wrong orientation in the header. Sides and lobes may be misnamed.",
            _EVERYWHERE,
        )


def _share_findings(regions: Mapping[str, Figures]) -> Iterator[Finding]:
    for (part, whole), (low, high) in _USUAL_SHARE.items():
        part_ml, whole_ml = regions[part].volume_ml, regions[whole].volume_ml
        if part_ml and whole_ml and not low <= part_ml / whole_ml <= high:
            yield _review(
                "unusual_share",
                f"The {part.label.lower()} is {part_ml / whole_ml:.0%} of the "
                f"{whole.label.lower().removeprefix('both ')} (usually {low:.0%} to {high:.0%}).",
                [part],
            )


def _protocol_findings(series: SourceSeries) -> Iterator[Finding]:
    if series.thickness_mm > _THICK_MM:
        message = f"Slices are {series.thickness_mm:g} mm thick, so lobe borders are approximate."
        yield _review("thick_slices", message, map(Region.of, Lobe))
    if series.lossy:
        message = "The images were compressed with loss, which alters densities."
        yield Finding(code="lossy", verdict=Verdict.REVIEW, message=message, figures=_DENSITIES)
    if series.expiratory:
        message = "The series is described as expiratory, so volumes are low."
        yield _review("expiratory", message, _EVERYWHERE)
    if series.contrast:
        message = "Contrast medium was given: it raises densities and lowers LAA."
        yield note("contrast", message, figures=_DENSITIES)
    if series.sharp_kernel:
        message = "The kernel is sharp: LAA and Perc15 are withheld, and noise alters other ranges."
        yield note("sharp_kernel", message, figures=_BY_THRESHOLD)
        return
    if series.sharp_kernel is None:
        message = "The kernel is not known. If it is sharp, LAA reads too high."
        yield note("unknown_kernel", message, figures=_BY_THRESHOLD)
    if series.thickness_mm > _THICK_FOR_DENSITY_MM:
        message = "LAA and Perc15 are not comparable with those of slices of 1 mm or less."
        yield note("density_thickness", message, figures=_NOISE_SENSITIVE)


def note(code: str, message: str, *, figures: tuple[str, ...] = ()) -> Finding:
    """Casts no doubt on the outline or the volumes."""
    return Finding(code=code, verdict=Verdict.PASS, message=message, figures=figures)


def _review(code: str, message: str, regions: Iterable[Region] = ()) -> Finding:
    return Finding(code=code, verdict=Verdict.REVIEW, message=message, regions=tuple(regions))
