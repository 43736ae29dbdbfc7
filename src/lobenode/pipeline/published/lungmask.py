"""Hofmanninger et al. 2020: R231 for the lungs, LTRCLobes for the lobes, or the two fused."""

import logging
import pickle
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch

from lobenode.pipeline.anatomy import NO_FISSURE_SEEN, Segmentation, Side
from lobenode.pipeline.engine import BUNDLED_WEIGHTS, EngineUnavailableError
from lobenode.pipeline.inputs import CHEST_MM
from lobenode.pipeline.prior import warped_prior
from lobenode.pipeline.published import models
from lobenode.pipeline.resampling import bounding_box, regrid
from lobenode.pipeline.upright import UprightCt
from lobenode.pipeline.weight_files import WeightFiles

_R231_LABELS = {Side.RIGHT: 1, Side.LEFT: 2}


class Lungmask:
    """LTRCLobes numbers the lobes as we do."""

    def __init__(self, name: str, folder: Path | None, device: torch.device) -> None:
        models.require_package("lungmask")
        from lungmask import LMInferer

        logging.getLogger("lungmask").setLevel(logging.WARNING)  # it logs to standard output
        self.name, self.version = name, models.verified_version("lungmask", folder)
        lungs, lobes = (
            str(models.folder_of("lungmask", folder) / file)
            for file in (models.R231, models.LTRC_LOBES)
        )
        self._lungs_only = name == "lungmask-r231"
        try:
            self._inferer = LMInferer(
                modelpath=lungs if self._lungs_only else lobes,
                fillmodel_path=lungs if name == "lungmask" else None,
                force_cpu=device.type == "cpu",
                tqdm_disable=True,
            )
        except (RuntimeError, EOFError, pickle.UnpicklingError) as error:
            raise EngineUnavailableError(f"These are not lungmask's weights: {error}") from error

    def segment(self, ct: sitk.Image) -> Segmentation:
        lobes = sitk.GetImageFromArray(self._inferer.apply(ct).astype(np.uint8))
        lobes.CopyInformation(ct)
        if self._lungs_only:
            return Segmentation(lobes=_divided(lobes), fissure_support=NO_FISSURE_SEEN)
        return Segmentation(lobes=lobes)


def _divided(lungs: sitk.Image) -> sitk.Image:
    templates = WeightFiles(BUNDLED_WEIGHTS).state("prior")
    upright, drawn = UprightCt(lungs, torch.device("cpu")), []
    coarse = upright.grid.at(CHEST_MM)
    for side, value in _R231_LABELS.items():
        lung = upright.voxels == value
        if (rough := regrid(lung, upright.grid, coarse) > 0.5).any():
            box, division = bounding_box(lung), warped_prior(templates, rough, coarse, side)
            drawn.append((box, division.draw(upright.grid.cropped(box)) * lung[box]))
    return upright.lobes(drawn)
