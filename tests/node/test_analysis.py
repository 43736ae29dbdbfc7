import io
from dataclasses import replace

import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.sr.codedict import codes

from benchmarks import rewrites
from lobenode.dicom_io.ct_series import write_ct_series
from lobenode.dicom_io.refusal import DeclinedError
from lobenode.node.analysis import analyse_study, analyse_volume
from lobenode.node.output_style import OutputStyle
from lobenode.node.request import Context
from lobenode.reports.report import Patient
from tests import needs


def codes_of(results):
    return {finding.code for finding in results.report.quality.findings}


@pytest.mark.parametrize("kept", [slice(44, None), slice(None, 89)])
def test_a_series_without_its_top_or_bottom_third_gives_no_total(
    tmp_path, analysis, real_chest, kept
):
    context = Context(styles=(), patient=Patient(sex="female", age_years=60, height_cm=165))
    paths = write_ct_series(real_chest, tmp_path)[kept]
    results = analyse_study(paths, replace(analysis, context=context))
    lungs = results.report.regions["lungs"]
    assert (lungs.volume_ml, lungs.ct_to_predicted_tlc_ratio) == (None, None)
    assert "lung_cut_off" in codes_of(results)


@pytest.mark.parametrize("padding", [-1024, -3024])
def test_a_narrow_field_of_view_gives_no_total(analysis, real_chest, padding):
    hu = sitk.GetArrayFromImage(real_chest)
    y, x = np.ogrid[-128:128, -128:128]
    hu[:, np.hypot(y, x) > 80] = padding
    narrow = sitk.GetImageFromArray(hu)
    narrow.CopyInformation(real_chest)
    assert analyse_volume(narrow, analysis).report.regions["lungs"].volume_ml is None


def test_an_abdomen_gives_no_figure_in_the_json_or_the_sr(analysis, study):
    request = replace(analysis, context=Context())
    results = analyse_study(list(study("CRLM-CT-1004").rglob("*.dcm")), request)
    assert results.report.quality.verdict == "fail"
    assert {figures.volume_ml for figures in results.report.regions.values()} == {None}
    content = highdicom.sr.srread(io.BytesIO(results.objects[OutputStyle()][1].content)).content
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


@pytest.fixture(scope="module")
def unaltered(tmp_path_factory, analysis, real_chest):
    paths = write_ct_series(real_chest, tmp_path_factory.mktemp("ct"))
    return paths, analyse_study(paths, analysis)


@pytest.mark.parametrize("name", ["tilted by 18°", "tilted by -28°", "uneven", "whole body"])
def test_other_geometries_give_each_lobe_within_2_percent(
    tmp_path, analysis, real_chest, unaltered, name
):
    results = analyse_study(rewrites.OTHER_VOXELS[name](real_chest, tmp_path), analysis)
    expected = unaltered[1]
    assert rewrites.lobe_volumes(results) == pytest.approx(
        rewrites.lobe_volumes(expected), rel=0.02
    )
    lobes = sitk.Resample(results.lobes, expected.lobes, interpolator=sitk.sitkNearestNeighbor)
    found, true = map(sitk.GetArrayFromImage, (lobes, expected.lobes))
    assert (found == true)[true > 0].mean() > 0.95
    heights = (r.report.regions["left_lung"].height_mm for r in (results, expected))
    assert next(heights) == pytest.approx(next(heights), abs=8)


@pytest.mark.parametrize(
    ("lost", "verdict"), [([3], "pass"), ([70], "review"), (range(60, 75), "fail")], ids=str
)
def test_missing_slices_never_make_a_volume_silently_short(analysis, unaltered, lost, verdict):
    paths, expected = unaltered
    report = analyse_study([p for n, p in enumerate(paths) if n not in lost], analysis).report
    assert report.quality.verdict == verdict
    total_ml = pytest.approx(expected.report.regions["lungs"].volume_ml, rel=0.003)
    assert report.regions["lungs"].volume_ml == (None if verdict == "fail" else total_ml)
    named = [f.message for f in report.quality.findings if f.code == "missing_slices"]
    z_mm = pydicom.dcmread(paths[lost[0] - 1]).ImagePositionPatient[2]
    assert [f"after z = {z_mm:.1f} mm" in words for words in named] == [True] * 2 * (
        verdict != "pass"
    )


def test_a_mirrored_chest_is_suspected_of_situs_inversus(analysis, real_chest):
    mirrored = sitk.GetImageFromArray(sitk.GetArrayFromImage(real_chest)[..., ::-1])
    mirrored.CopyInformation(real_chest)
    assert "situs_inversus" in codes_of(analyse_volume(mirrored, analysis))


def test_of_two_phases_in_a_series_the_deeper_is_reported_and_the_other_paired(
    tmp_path, analysis, real_chest, unaltered
):
    results = analyse_study(rewrites.two_phases(real_chest, tmp_path), analysis)
    assert rewrites.lobe_volumes(results).tolist() == rewrites.lobe_volumes(unaltered[1]).tolist()
    assert results.report.regions["lungs"].expiratory_shrinkage_percent == pytest.approx(25, abs=2)


def test_air_trapped_in_one_lobe_shows_in_that_lobe(tmp_path, analysis, chest):
    ct, lobes = chest
    hu, trapping = sitk.GetArrayFromImage(ct), sitk.GetArrayFromImage(lobes) == 5
    hu[trapping & (hu < -800)] -= 30
    inspired = sitk.GetImageFromArray(hu)
    inspired.CopyInformation(ct)
    # Exactly what `expired` adds is taken off first, so that this lobe keeps its density.
    kept = sitk.GetImageFromArray(
        np.where(trapping & (hu < -300), (hu + 1000) * 0.75 - 1000, hu).astype(np.int16)
    )
    kept.CopyInformation(ct)
    same = {"StudyInstanceUID": "1.2.3", "ConvolutionKernel": "B30f"}
    paths = write_ct_series(inspired, tmp_path / "in", SeriesDescription="Thorax Insp", **same)
    paths += write_ct_series(
        rewrites.expired(kept), tmp_path / "out", SeriesDescription="Thorax Exp", **same
    )
    report = analyse_study(paths, analysis).report
    assert (report.series.description, report.expiratory_series.description) == (
        "Thorax Insp",
        "Thorax Exp",
    )
    for name in ("lul", "lll", "rul", "rml", "rll"):
        figures, trapped = report.regions[name], name == "rll"
        assert figures.expiratory_shrinkage_percent == pytest.approx(25, abs=5)
        for share in (figures.expiratory_laa856_percent, figures.prm_small_airway_percent):
            assert share > 65 if trapped else share < 8
        assert figures.prm_emphysema_percent < 1
