"""Asks another engine for the lungs' volumes."""

import numpy as np
import SimpleITK as sitk

from lobenode.pipeline.anatomy import Lobe, Side
from lobenode.pipeline.engine import Engine, QuickReader
from lobenode.reports.second_reading import SecondOpinion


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
