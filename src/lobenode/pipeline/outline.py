"""Somebody's labels, which may tell apart less than five lobes."""

from dataclasses import dataclass
from enum import IntEnum

import SimpleITK as sitk

from lobenode.pipeline.anatomy import Lobe


class Detail(IntEnum):
    LUNGS = 1
    SIDES = 2
    LOBES = 3


@dataclass(frozen=True, slots=True)
class Outline:
    labels: sitk.Image
    """Lobe values. With sides alone each lung is all upper lobe; with lungs alone, all is 1."""
    detail: Detail

    def at(self, detail: Detail) -> sitk.Image:
        if detail is Detail.LOBES:
            return self.labels
        sides = detail is Detail.SIDES
        merged = {int(lobe): int(lobe.side.lobes[0]) if sides else 1 for lobe in Lobe}
        labels: sitk.Image = sitk.ChangeLabel(self.labels, merged)
        return labels


def centres_mm(labels: sitk.Image) -> dict[int, tuple[float, ...]]:
    shapes = sitk.LabelShapeStatisticsImageFilter()
    shapes.ComputePerimeterOff()
    shapes.Execute(labels)
    return {number: shapes.GetCentroid(number) for number in shapes.GetLabels()}
