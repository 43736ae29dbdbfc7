"""Another engine's lung volumes, to hold the first one's against."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from lobenode.pipeline.anatomy import Lobe, Side
from lobenode.pipeline.engine import Engine, QuickReader


@dataclass(frozen=True, slots=True, kw_only=True)
class SecondOpinion:
    engine: str
    volumes_ml: Mapping[Side, tuple[float, float | None]]
    """The lung and its pleural space; None from an engine that does not tell the two apart."""

    def difference(self, side: Side, lung_ml: float, space_ml: float | None) -> float:
        """As a share of the first reader's volume, and positive where the second finds more.

        The published engines count an effusion as lung or not, as they happen to have learnt.
        Against one of them, the nearer of lung and cavity is compared.
        """
        other_ml, other_space_ml = self.volumes_ml[side]
        pairs = [(lung_ml, other_ml)]
        if None in (space_ml, other_space_ml):
            pairs.append((lung_ml + (space_ml or 0), other_ml + (other_space_ml or 0)))
        return min((second / first - 1 for first, second in pairs), key=abs)


def second_opinion(reader: Engine, ct: sitk.Image) -> SecondOpinion:
    if isinstance(reader, QuickReader):
        return SecondOpinion(engine=reader.name, volumes_ml=reader.volumes_ml(ct))
    found, voxel_ml = reader.segment(ct), float(np.prod(ct.GetSpacing())) / 1000
    planes = sitk.GetArrayViewFromImage(found.lobes)
    counts = np.sum([np.bincount(plane.ravel(), minlength=max(Lobe) + 1) for plane in planes], 0)
    volumes_ml = {
        side: (voxel_ml * int(counts[list(side.lobes)].sum()), found.pleural_space_ml(side))
        for side in Side
    }
    return SecondOpinion(engine=reader.name, volumes_ml=volumes_ml)
