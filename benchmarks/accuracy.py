"""Scores the engine, from the CT alone, on the labelled validation cases.

python -m benchmarks.accuracy [--weights FOLDER] [--test-split]
"""

import argparse
import os
import tarfile
import tempfile
from pathlib import Path

import edt
import numpy as np
import SimpleITK as sitk

from lobenode.dicom_io.headers import read_series
from lobenode.dicom_io.selection import Patterns, rank_series
from lobenode.dicom_io.volume import read_volume
from lobenode.pipeline.anatomy import Lobe, Side
from lobenode.pipeline.engine import load_engine

DATA = Path(os.environ.get("LOBENODE_DATA", Path(__file__).parents[2] / "shared" / "data"))


def unpack_study(name, folder):
    with tarfile.open(DATA / "dicom" / name / "study.tar.bz2") as archive:
        archive.extractall(folder, filter="data")
    return folder


def read_study(folder):
    best = rank_series(read_series(folder.rglob("*.dcm")), Patterns())[0]
    return read_volume(best.stack)[0]


def on_grid(path, image):
    """A label file as an array on the image's grid, matched in patient space."""
    labels = sitk.Resample(sitk.ReadImage(path), image, interpolator=sitk.sitkNearestNeighbor)
    return sitk.GetArrayFromImage(labels)


def dice(a, b):
    return 2 * np.count_nonzero(a & b) / (np.count_nonzero(a) + np.count_nonzero(b))


def score_lobes(lobes, reference_path):
    found, true = sitk.GetArrayFromImage(lobes), on_grid(reference_path, lobes)
    per_lobe = {lobe.name: dice(found == lobe, true == lobe) for lobe in Lobe}
    distance = edt.edt(~_fissures(found), anisotropy=lobes.GetSpacing()[::-1])
    return {
        "lung Dice": dice(found > 0, true > 0),
        "mean lobe Dice": np.mean(list(per_lobe.values())),
        **per_lobe,
        "mean distance from the true fissures, mm": distance[_fissures(true)].mean(),
        "volume ratio": np.count_nonzero(found) / np.count_nonzero(true),
    }


def score_tumour(lobes, folder):
    found = sitk.GetArrayFromImage(lobes) > 0
    lungs, tumour = (on_grid(folder / f"{name}.nii.gz", lobes) > 0 for name in ("lungs", "tumour"))
    return {
        "Dice with lungs plus tumour": dice(found, lungs | tumour),
        "share of the tumour inside": found[tumour].mean(),
    }


def _fissures(labels):
    """Voxels that touch another lobe of the same lung."""
    touching = np.zeros(labels.shape, bool)
    for side in Side:
        lung = (labels >= side.lobes[0]) & (labels <= side.lobes[-1])
        for axis in range(3):
            step = lung & np.roll(lung, 1, axis) & (labels != np.roll(labels, 1, axis))
            touching |= step | np.roll(step, -1, axis)
    return touching


def _show(case, scores):
    print(f"{case}: " + ", ".join(f"{name} {value:.3f}" for name, value in scores.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--test-split", action="store_true", help="for a release, never to tune")
    arguments = parser.parse_args()
    engine = load_engine("lobeprior", "auto", arguments.weights)
    print(f"Weights {engine.version}")

    def segment(name):
        with tempfile.TemporaryDirectory() as folder:
            return engine.segment(read_study(unpack_study(name, Path(folder)))).lobes

    name = "LIDC-IDRI-0001"
    _show(name, score_lobes(segment(name), DATA / "dicom" / name / "lobes.nii.gz"))
    name = "LUNG1-001"
    _show(name, score_tumour(segment(name), DATA / "dicom" / name))
    if arguments.test_split:
        folder = DATA / "volumes" / "LIDC-IDRI-0009"
        lobes = engine.segment(sitk.ReadImage(folder / "ct.nii.gz", sitk.sitkInt16)).lobes
        _show(folder.name, score_lobes(lobes, folder / "lobes.nii.gz"))


if __name__ == "__main__":
    main()
