"""One method's scores on one case, region by region."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from lobenode.evaluation.metrics import compare, grade
from lobenode.pipeline.anatomy import Lobe, Side
from lobenode.pipeline.outline import Detail, Outline
from lobenode.reports.report import Region

SIDES = tuple(map(Region.of, Side))
REGIONS = (Region.LUNGS, *SIDES, *map(Region.of, Lobe))


@dataclass(frozen=True, slots=True, kw_only=True)
class Score:
    case: str
    method: str
    region: Region
    values: Mapping[str, float]


def score(case: str, method: str, found: Outline, true: Outline) -> Iterator[Score]:
    """Of the regions that both outlines tell apart. They are on one grid."""
    detail, spacing_mm = min(found.detail, true.detail), true.labels.GetSpacing()[::-1]
    arrays = [sitk.GetArrayViewFromImage(outline.labels) for outline in (found, true)]
    [drawn] = np.nonzero(arrays[0].any((1, 2)) | arrays[1].any((1, 2)))
    arrays = [labels[drawn[0] : drawn[-1] + 1] for labels in arrays] if len(drawn) else arrays
    for region in REGIONS[: {Detail.LUNGS: 1, Detail.SIDES: 3}.get(detail)]:
        mine, theirs = (
            (a >= region.lobes[0].value) & (a <= region.lobes[-1].value) for a in arrays
        )
        values = compare(mine, theirs, spacing_mm)
        if region in SIDES and "dice" in values:
            values["grade"] = grade(values["volume_ml"], values["reference_ml"])
        yield Score(case=case, method=method, region=region, values=values)
