import json
import shutil

import numpy as np
import pytest
import SimpleITK as sitk
import torch

from benchmarks.accuracy import dice, read_study, score_lobes
from lobenode.node.analysis import analyse_volume
from lobenode.pipeline import unet
from lobenode.pipeline.anatomy import Lobe
from lobenode.pipeline.engine import (
    BUNDLED_WEIGHTS,
    EngineUnavailableError,
    WithCpuFallback,
    load_engine,
)
from tests import needs


@pytest.fixture(scope="module")
def found(engine, chest):
    return sitk.GetArrayFromImage(engine.segment(chest[0]).lobes)


def test_the_generated_chest_has_its_five_lobes(found, chest):
    true = sitk.GetArrayFromImage(chest[1])
    assert min(dice(found == lobe, true == lobe) for lobe in Lobe) > 0.85


@pytest.mark.parametrize("orientation", ["RAI", "LAS", "PLS", "SRA"])
def test_the_order_of_the_axes_changes_no_voxel(engine, chest, found, orientation):
    ct = sitk.DICOMOrient(chest[0], orientation)
    lobes = engine.segment(ct).lobes
    assert (lobes.GetOrigin(), lobes.GetDirection()) == (ct.GetOrigin(), ct.GetDirection())
    assert np.array_equal(sitk.GetArrayFromImage(sitk.DICOMOrient(lobes, "LPS")), found)


def test_float32_gives_the_same_lobes(monkeypatch, chest, found):
    monkeypatch.setattr(unet, "fastest_dtype", lambda device: torch.float32)
    other = sitk.GetArrayFromImage(load_engine("lobeprior", "cpu").segment(chest[0]).lobes)
    assert min(dice(found == lobe, other == lobe) for lobe in Lobe) > 0.99


def test_agreement_on_a_real_chest(engine, study):
    lobes = engine.segment(read_study(study("LIDC-IDRI-0001"))).lobes
    scores = score_lobes(lobes, needs.real_data() / "dicom/LIDC-IDRI-0001/lobes.nii.gz")
    assert scores["lung Dice"] >= 0.97
    assert scores["mean lobe Dice"] >= 0.90


def test_left_is_left_and_up_is_up_in_every_whole_chest_and_few_fail(analysis):
    data = needs.real_data()
    cases = json.loads((data / "manifest.json").read_text())
    names = [c["id"] for c in cases if c["lung_cover"] == "whole" and c["split"] != "test"]
    paths = [path for name in names if (path := data / "volumes" / name / "ct.nii.gz").exists()]
    assert len(paths) >= 30
    failed = 0
    for path in paths:
        results = analyse_volume(sitk.ReadImage(path, sitk.sitkInt16), analysis)
        failed += results.report.quality.verdict == "fail"
        shapes = sitk.LabelShapeStatisticsImageFilter()
        shapes.ComputePerimeterOff()
        shapes.Execute(results.lobes)
        centres = {Lobe(value): shapes.GetCentroid(value) for value in shapes.GetLabels()}
        left = [centre[0] for lobe, centre in centres.items() if lobe.side == "left"]
        right = [centre[0] for lobe, centre in centres.items() if lobe.side == "right"]
        assert min(left) > max(right), path.parent.name
        assert centres[Lobe.LUL][2] > centres[Lobe.LLL][2], path.parent.name
        assert centres[Lobe.RUL][2] > centres[Lobe.RLL][2], path.parent.name
    assert failed <= len(paths) / 10


def test_damaged_weights_are_named(tmp_path):
    shutil.copytree(BUNDLED_WEIGHTS, tmp_path, dirs_exist_ok=True)
    (tmp_path / "chest.safetensors").write_bytes(b"not weights")
    with pytest.raises(EngineUnavailableError, match="cannot be loaded"):
        load_engine("lobeprior", "cpu", tmp_path)


def test_a_gpu_without_memory_hands_over_to_the_cpu(engine, chest, found):
    class FullGpu:
        name, version = engine.name, engine.version

        def segment(self, ct):
            raise torch.OutOfMemoryError

    segmentation = WithCpuFallback(FullGpu(), lambda device: engine).segment(chest[0])
    assert segmentation.fell_back
    assert np.array_equal(sitk.GetArrayFromImage(segmentation.lobes), found)


def test_the_airways_lie_where_the_trachea_is(engine, chest):
    ct = sitk.DICOMOrient(chest[0], "RAI")
    airways = engine.segment(ct).airways
    hu = sitk.GetArrayFromImage(sitk.Resample(ct, airways))[sitk.GetArrayFromImage(airways) > 0]
    assert (len(hu) > 5000, np.median(hu) < -950) == (True, True)


def test_the_weights_fit_their_allowance():
    assert 0 < sum(path.stat().st_size for path in BUNDLED_WEIGHTS.iterdir()) < 25e6
