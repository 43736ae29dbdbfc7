"""Reads the training split of a data folder, and nothing else in it."""

import json
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import cycle
from pathlib import Path

import SimpleITK as sitk
import torch
from torch import Tensor

from lobenode.pipeline.anatomy import Lobe
from lobenode.pipeline.inputs import ChestClass
from lobenode.pipeline.resampling import Grid, bounding_box, regrid, resize
from lobenode.pipeline.training.chest import SOURCE_MM, UNSURE, Chest
from lobenode.pipeline.training.fields import ellipsoid
from lobenode.pipeline.training.lobe_samples import LungShape
from lobenode.pipeline.training.lung_labels import label_lungs
from lobenode.pipeline.training.lung_shapes import lung_shapes
from lobenode.pipeline.training.reshaping import Outline, Reshaping

FIRST_VALIDATION_MAP = "s0946"
HELD_OUT_CHESTS = ("LIDC-IDRI-0005", "LIDC-IDRI-0306", "QIN-LSC-0028")

_CORRECTIONS = Path(__file__).with_name("corrections.json")
_BONE_HU = 150
_PRIOR_SHAPE = (48, 36, 48)


@dataclass(frozen=True, slots=True, kw_only=True)
class Case:
    name: str
    folder: Path
    lung_cover: str
    slice_mm: float


@dataclass(frozen=True)
class FolderCorpus:
    data: Path
    cache: Path
    """For the chests' labels, which take minutes."""

    @cached_property
    def chests(self) -> list[Chest]:
        self.cache.mkdir(parents=True, exist_ok=True)
        chests = []
        for case in training_cases(self.data):
            path = self.cache / f"{case.name}.pt"
            if not path.exists():
                torch.save(asdict(labelled_chest(case)), path.with_suffix(".partial"))
                path.with_suffix(".partial").replace(path)
            chests.append(Chest(**torch.load(path)))
        return chests

    @cached_property
    def shapes(self) -> list[LungShape]:
        return [shape for path in training_maps(self.data) for shape in lung_shapes(*_read(path))]

    @cached_property
    def reshapings(self) -> dict[str, list[Reshaping]]:
        """Each lobe map lends its outline to one chest."""
        outlines = {c.name: Outline.of(c.lungs, c.grid) for c in self.chests if c.whole}
        reshapings: dict[str, list[Reshaping]] = {name: [] for name in outlines}
        for name, path in zip(cycle(outlines), training_maps(self.data)):
            labels, grid = _read(path)
            reshapings[name].append(Reshaping.between(outlines[name], Outline.of(labels > 0, grid)))
        return reshapings

    @property
    def mean_lobes(self) -> Tensor:
        """Each lobe's share, in 255ths, of each voxel of the box around both lungs."""
        lobe_maps = training_maps(self.data)
        total = torch.zeros(len(Lobe), *_PRIOR_SHAPE)
        for path in lobe_maps:
            labels, _ = _read(path)
            labels = labels[bounding_box(labels > 0)]
            total += torch.stack([resize(labels == lobe, _PRIOR_SHAPE) for lobe in Lobe])
        return (255 * total / len(lobe_maps)).round().byte()


def training_cases(data: Path) -> list[Case]:
    return [
        Case(
            name=entry["id"],
            folder=data / "volumes" / entry["id"],
            lung_cover=entry["lung_cover"],
            slice_mm=entry["source_slice_mm"],
        )
        for entry in json.loads((data / "manifest.json").read_text(encoding="utf-8"))
        if entry["split"] == "train"
        and f"volumes/{entry['id']}/ct.nii.gz" in entry["files"]
        and entry["id"] not in HELD_OUT_CHESTS
    ]


def training_maps(data: Path) -> list[Path]:
    maps = sorted((data / "lobe-maps").glob("*.nii.gz"))
    return [path for path in maps if path.name < FIRST_VALIDATION_MAP]


def labelled_chest(case: Case) -> Chest:
    hu = read_fine(case.folder / "ct.nii.gz")
    dense_lung, unsure = torch.zeros((2, *hu.shape), dtype=torch.bool)
    if (tumour := case.folder / "tumour.nii.gz").exists():
        dense_lung |= read_fine(tumour) > 0.5
    for correction in json.loads(_CORRECTIONS.read_text(encoding="utf-8")).get(case.name, []):
        centre = torch.tensor(correction["centre_voxel"]) - (torch.tensor(hu.shape) - 1) / 2
        radius = ellipsoid(hu.shape, centre.tolist(), correction["radii_voxels"])
        dense_lung |= (radius < 1) & (hu < _BONE_HU)
        unsure |= (radius < correction["unsure_radii"]) & (hu < _BONE_HU)

    labels = torch.zeros(hu.shape, dtype=torch.uint8)
    whole = case.lung_cover == "whole"
    if case.lung_cover != "no lungs":
        labels = torch.from_numpy(
            label_lungs(hu.numpy(), whole=whole, dense_lung=dense_lung.numpy())
        )
    labels[unsure & (labels == ChestClass.OTHER)] = UNSURE
    return Chest(
        name=case.name, hu=hu.round().short(), labels=labels, slice_mm=case.slice_mm, whole=whole
    )


def read_fine(path: Path) -> Tensor:
    volume, grid = _read(path)
    return regrid(volume, grid, grid.at(SOURCE_MM))


def _read(path: Path) -> tuple[Tensor, Grid]:
    image = sitk.DICOMOrient(sitk.ReadImage(path), "LPS")
    volume = torch.from_numpy(sitk.GetArrayFromImage(image))
    return volume, Grid(tuple(volume.shape), image.GetSpacing()[::-1])
