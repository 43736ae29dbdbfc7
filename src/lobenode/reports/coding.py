"""The DICOM codes of our regions and measurements, and the lobes' colours."""

from pydicom.sr.coding import Code

from lobenode.dicom_io.seg import Segment
from lobenode.pipeline.anatomy import Lobe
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


def segment_of(lobe: Lobe) -> Segment:
    region = Region.of(lobe)
    anatomy, laterality = SITES[region]
    return Segment(
        value=lobe, label=region.label, anatomy=anatomy, laterality=laterality, rgb=COLOURS[lobe]
    )
