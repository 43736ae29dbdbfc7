"""Reads the training split of a data folder, and nothing else in it."""

import json
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import cycle
from pathlib import Path

import edt
import SimpleITK as sitk
import torch
from torch import Tensor

from lobenode.pipeline.anatomy import Lobe, Side
from lobenode.pipeline.inputs import LOBE_GRID, LOBE_MARGIN_MM, ChestClass, mirrored
from lobenode.pipeline.resampling import Grid, blur, bounding_box, regrid, resize
from lobenode.pipeline.training.chest import SOURCE_MM, UNSURE, Chest
from lobenode.pipeline.training.fields import ellipsoid
from lobenode.pipeline.training.lobe_samples import LungShape
from lobenode.pipeline.training.lung_labels import label_lungs
from lobenode.pipeline.training.reshaping import Outline, Reshaping

FIRST_VALIDATION_MAP = "s0946"

_CORRECTIONS = Path(__file__).with_name("corrections.json")
_BONE_HU = 150
_MARGIN_VOXELS = round(LOBE_MARGIN_MM / SOURCE_MM)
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
        return [shape for path in training_maps(self.data) for shape in lung_shapes(path)]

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
        if entry["split"] == "train" and f"volumes/{entry['id']}/ct.nii.gz" in entry["files"]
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


def lung_shapes(lobe_map: Path) -> list[LungShape]:
    """Each lung of the map that has all its lobes."""
    labels = torch.nn.functional.pad(_read(lobe_map)[0], [_MARGIN_VOXELS] * 6)
    shapes = []
    for side in Side:
        lung = (labels >= side.lobes[0]) & (labels <= side.lobes[-1])
        if not lung.any():
            continue
        cropped = labels[bounding_box(lung, _MARGIN_VOXELS)]
        shares = torch.stack([resize(cropped == lobe, LOBE_GRID) for lobe in side.lobes])
        inside = shares.sum(0) > 0.5
        lobes = [inside & (shares.argmax(0) == index) for index in range(len(shares))]
        if min(lobe.sum() for lobe in lobes) < 0.01 * inside.sum():
            continue
        oblique = _signed_distance(lobes[-1], inside & ~lobes[-1])
        horizontal = _signed_distance(lobes[1], lobes[0])
        fields = mirrored(torch.stack([shares.sum(0), oblique, horizontal]), side)
        shapes.append(LungShape(side=side, fields=fields.half()))
    return shapes


def _signed_distance(positive: Tensor, negative: Tensor) -> Tensor:
    distance = torch.from_numpy(edt.edt((~negative).numpy()) - edt.edt((~positive).numpy()))
    return blur(distance - 0.5 * distance.clamp(-1, 1), (0.8, 0.8, 0.8))


def _read(path: Path) -> tuple[Tensor, Grid]:
    image = sitk.DICOMOrient(sitk.ReadImage(path), "LPS")
    volume = torch.from_numpy(sitk.GetArrayFromImage(image))
    return volume, Grid(tuple(volume.shape), image.GetSpacing()[::-1])
