import io

import highdicom
import numpy as np
import pytest
import SimpleITK as sitk
from pydicom.sr.codedict import codes

from benchmarks.accuracy import read_study
from lobenode.dicom_io.ct_series import write_ct_series
from lobenode.dicom_io.refusal import DeclinedError
from lobenode.node.analysis import analyse_study, analyse_volume
from tests import needs


def codes_of(results):
    return {finding.code for finding in results.report.quality.findings}


@pytest.fixture(scope="module")
def real_chest(study):
    return read_study(study("LIDC-IDRI-0001"))


@pytest.mark.parametrize("kept", [slice(45, None), slice(None, 100)])
def test_a_scan_without_its_top_or_bottom_gives_no_total(analysis, real_chest, kept):
    results = analyse_volume(real_chest[:, :, kept], analysis)
    assert results.report.regions["lungs"].volume_ml is None
    assert "lung_cut_off" in codes_of(results)


@pytest.mark.parametrize("padding", [-1024, -3024])
def test_a_narrow_field_of_view_gives_no_total(analysis, real_chest, padding):
    hu = sitk.GetArrayFromImage(real_chest)
    y, x = np.ogrid[-256:256, -256:256]
    hu[:, np.hypot(y, x) > 160] = padding
    narrow = sitk.GetImageFromArray(hu)
    narrow.CopyInformation(real_chest)
    assert analyse_volume(narrow, analysis).report.regions["lungs"].volume_ml is None


def test_an_abdomen_gives_no_figure_in_the_json_or_the_sr(analysis, study):
    results = analyse_study(list(study("CRLM-CT-1004").rglob("*.dcm")), analysis)
    assert results.report.quality.verdict == "fail"
    assert {figures.volume_ml for figures in results.report.regions.values()} == {None}
    content = highdicom.sr.srread(io.BytesIO(results.objects[1].content)).content
    groups = (
        content.get_volumetric_roi_measurement_groups() + content.get_image_measurement_groups()
    )
    assert len(groups) >= 3
    assert not any(group.get_measurements(name=codes.SCT.Volume) for group in groups)


def test_a_head_a_thigh_and_wrong_units_are_declined(analysis, study, real_chest):
    files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(study("head-tilt") / "head-tilt/ct"))
    thigh = sitk.ReadImage(needs.real_data() / "volumes/STS_001/ct.nii.gz", sitk.sitkInt16)
    for ct in (sitk.ReadImage(files, sitk.sitkInt16), thigh, real_chest + 1024):
        with pytest.raises(DeclinedError, match="No lungs"):
            analyse_volume(ct, analysis)


def test_the_next_series_is_tried_when_the_best_one_cuts_the_lungs(tmp_path, analysis, chest):
    study = {"StudyInstanceUID": "1.2.3"}
    paths = write_ct_series(chest[0][:, :, :110], tmp_path / "a", SeriesDescription="Lung", **study)
    paths += write_ct_series(chest[0], tmp_path / "b", SeriesDescription="Exp", **study)
    results = analyse_study(paths, analysis)
    assert results.report.series.description == "Exp"
    assert "expiratory" in codes_of(results)


@pytest.mark.parametrize("insert_hu", [-1000, -750])
def test_a_phantom_with_lung_like_inserts_is_declined(analysis, insert_hu):
    z, y, x = np.ogrid[-50:50, -90:90, -90:90]
    inserts = ((abs(x) - 33) / 24) ** 2 + (y / 36) ** 2 + (z / 40) ** 2 < 1
    hu = np.where(inserts, insert_hu, np.where(np.hypot(y, x) < 70, 0, -1000))
    ct = sitk.GetImageFromArray(np.random.default_rng(0).normal(hu, 10).astype(np.int16))
    ct.SetSpacing((2, 2, 2.5))
    with pytest.raises(DeclinedError, match=r"No (trachea|lungs)"):
        analyse_volume(ct, analysis)
