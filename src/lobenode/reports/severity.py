"""The 0 to 25 score of opacity, as readers give it by eye, here from the density ranges."""

from bisect import bisect_right
from collections.abc import Mapping

from lobenode.reports.figures import Figures
from lobenode.reports.report import Region

# The published steps are in whole percents: none, under 5, 5-25, 26-49, 50-75, over 75.
_STEPS_PERCENT = (0.5, 4.5, 25.5, 49.5, 75.5)


def with_severity(regions: Mapping[str, Figures]) -> dict[str, Figures]:
    def score(figures: Figures) -> int:
        opaque = (figures.ground_glass_percent or 0) + (figures.consolidation_percent or 0)
        return bisect_right(_STEPS_PERCENT, opaque)

    scored = dict(regions)
    for region in Region:
        if region.lobes and regions[region].volume_ml:
            total = sum(score(regions[Region.of(lobe)]) for lobe in region.lobes)
            scored[region] = regions[region].including(severity_score=total)
    return scored
