"""The DICOM codes of our regions and measurements, and the lobes' colours."""

from collections.abc import Set

from pydicom.sr.coding import Code

from lobenode.dicom_io.seg import Segment
from lobenode.pipeline.anatomy import Lobe, Side
from lobenode.reports.figures import PRIVATE_SCHEME
from lobenode.reports.opacity import Opacity
from lobenode.reports.report import Region

_LUNG = Code("39607008", "SCT", "Lung")
_UPPER = Code("45653009", "SCT", "Upper lobe of lung")
_MIDDLE = Code("72481006", "SCT", "Middle lobe of right lung")
_LOWER = Code("90572001", "SCT", "Lower lobe of lung")
_CAVITY = Code("91381003", "SCT", "Pleural cavity")
_LEFT = Code("7771000", "SCT", "Left")
_RIGHT = Code("24028007", "SCT", "Right")
_BOTH = Code("51440002", "SCT", "Bilateral")

SITES: dict[Region, tuple[Code, Code | None]] = {
    Region.LUNGS: (_LUNG, _BOTH),
    Region.LEFT_LUNG: (_LUNG, _LEFT),
    Region.RIGHT_LUNG: (_LUNG, _RIGHT),
    Region.LUL: (_UPPER, _LEFT),
    Region.LLL: (_LOWER, _LEFT),
    Region.RUL: (_UPPER, _RIGHT),
    Region.RML: (_MIDDLE, None),
    Region.RLL: (_LOWER, _RIGHT),
    Region.LEFT_CAVITY: (_CAVITY, _LEFT),
    Region.RIGHT_CAVITY: (_CAVITY, _RIGHT),
}

# From the Okabe-Ito palette, which stays distinct in colour blindness.
COLOURS = {
    Lobe.LUL: (230, 159, 0),
    Lobe.LLL: (204, 121, 167),
    Lobe.RUL: (86, 180, 233),
    Lobe.RML: (240, 228, 66),
    Lobe.RLL: (0, 158, 115),
}


LOW_ATTENUATION = max(Opacity) + 1
"""Its value in the label map of density ranges."""

_TISSUE = Code("85756007", "SCT", "Tissue")
_RANGES = {
    Opacity.GROUND_GLASS: ("opacity750", "Opacity from -750 to -401 HU", (240, 228, 66)),
    Opacity.CONSOLIDATION: ("opacity400", "Opacity of -400 HU and above", (213, 94, 0)),
    LOW_ATTENUATION: ("laa950", "Lung below -950 HU", (0, 114, 178)),
}

# In SNOMED CT and the older SNOMED RT, which editors still write.
_LEFT_CODES = {_LEFT.value, "G-A101", "44029006", "T-28500"}
_RIGHT_CODES = {_RIGHT.value, "G-A100", "3341006", "T-28100"}
_LUNG_CODES = {"39607008", "T-28000", "44029006", "T-28500", "3341006", "T-28100"}
_UPPER_CODES = {_UPPER.value, "T-28820"}
_LOWER_CODES = {_LOWER.value, "T-28830"}
_LOBE_CODES = {
    Lobe.LUL: ({"44714003", "T-28600"}, _UPPER_CODES, _LEFT_CODES),
    Lobe.LLL: ({"41224006", "T-28700"}, _LOWER_CODES, _LEFT_CODES),
    Lobe.RUL: ({"42400003", "T-28200"}, _UPPER_CODES, _RIGHT_CODES),
    Lobe.RML: ({_MIDDLE.value, "T-28300", "T-28825", "40020002"}, set(), set()),
    Lobe.RLL: ({"266005", "T-28400"}, _LOWER_CODES, _RIGHT_CODES),
}

UNITS = {
    "cm3": "cubic centimeter",
    "L": "liter",
    "mm": "millimeter",
    "g": "gram",
    "%": "percent",
    "[hnsf'U]": "Hounsfield unit",
    "{ratio}": "ratio",
    "1": "no units",
}


def segment_of(lobe: Lobe, *, automatic: bool = True) -> Segment:
    region = Region.of(lobe)
    anatomy, laterality = SITES[region]
    return Segment(
        value=lobe,
        label=region.label,
        anatomy=anatomy,
        laterality=laterality,
        rgb=COLOURS[lobe],
        automatic=automatic,
    )


def range_segment(value: int) -> Segment:
    code, meaning, rgb = _RANGES[value]
    anatomy = Code(code, PRIVATE_SCHEME, meaning)
    return Segment(value=value, label=meaning, category=_TISSUE, anatomy=anatomy, rgb=rgb)


def lobes_coded(kind: Set[str], modifiers: Set[str]) -> list[Lobe]:
    """Those that a segment's codes could mean: two where the side is not stated."""
    lobes = []
    for lobe, (own, generic, side) in _LOBE_CODES.items():
        stated = modifiers & (_LEFT_CODES | _RIGHT_CODES)
        if kind & own or (kind & generic and (not stated or stated & side)):
            lobes.append(lobe)
    return lobes


def lungs_coded(kind: Set[str], modifiers: Set[str]) -> list[Side]:
    """Those that a segment is the whole of: both where the side is not stated."""
    if not kind & _LUNG_CODES:
        return []
    sides = zip(Side, (_LEFT_CODES, _RIGHT_CODES), strict=True)
    return [side for side, codes in sides if codes & modifiers] or list(Side)
