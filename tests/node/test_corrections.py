import io
import json
from dataclasses import replace
from datetime import datetime

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid
from pydicom.pixels import pack_bits

from lobenode.dicom_io.ct_series import write_ct_series
from lobenode.dicom_io.headers import read_series
from lobenode.dicom_io.refusal import DeclinedError
from lobenode.node.analysis import analyse_study
from lobenode.node.corrections import find_corrections
from lobenode.node.output_style import OutputStyle
from lobenode.node.request import Context
from tests.peers import lobenode

STYLE = OutputStyle(outputs=["seg", "sr"])


def corrected(content, author="Doe^Jane"):
    """Gives the middle lobe to the upper one, as an editor would export that."""
    seg = pydicom.dcmread(io.BytesIO(content)) if isinstance(content, bytes) else content
    frames = seg.pixel_array.reshape(5, -1, seg.Rows, seg.Columns).copy()
    frames[2] |= frames[3]
    frames[3] = 0
    # Numbered the other way round, so that only the codes say what is what.
    seg.PixelData = pack_bits(frames[::-1])
    seg.SegmentSequence = seg.SegmentSequence[::-1]
    for number, segment in enumerate(seg.SegmentSequence, 1):
        segment.SegmentNumber, segment.SegmentAlgorithmType = number, "MANUAL"
    seg.SOPInstanceUID = seg.file_meta.MediaStorageSOPInstanceUID = uid.generate_uid()
    seg.SeriesInstanceUID, seg.ContentCreatorName = uid.generate_uid(), author
    seg.Manufacturer = "An editor"
    seg.ContentDate, seg.ContentTime = datetime.now().strftime("%Y%m%d %H%M%S.%f").split()
    return seg


@pytest.fixture(scope="module")
def request_(analysis):
    return replace(analysis, context=Context(styles=[STYLE]))


@pytest.fixture(scope="module")
def first(tmp_path_factory, request_, small_chest):
    folder = tmp_path_factory.mktemp("first")
    paths = write_ct_series(
        small_chest, folder, SpecificCharacterSet="ISO_IR 100", PatientName="Zoë"
    )
    results = analyse_study(paths, request_)
    for item in results.objects[STYLE]:
        (folder / item.name).write_bytes(item.content)
    return paths, results, [folder / "seg", folder / "sr"]


def analysed_with(seg, paths, request_, folder):
    seg.save_as(folder / "corrected")
    return analyse_study([*paths, folder / "corrected"], request_)


def test_a_corrected_seg_gives_reports_that_name_its_author_and_their_predecessor(
    tmp_path, first, request_
):
    paths, before, ours = first
    seg = corrected(ours[0].read_bytes(), "Müller^Jürgen")
    after = analysed_with(seg, paths + ours, request_, tmp_path)
    old, new = before.report.regions, after.report.regions
    assert new["rul"].volume_ml == pytest.approx(
        old["rul"].volume_ml + old["rml"].volume_ml, abs=0.11
    )
    assert (new["rml"].volume_ml, new["lul"].volume_ml) == (None, old["lul"].volume_ml)
    sr = pydicom.dcmread(io.BytesIO(after.objects[STYLE][1].content))
    [series] = sr.PredecessorDocumentsSequence[0].ReferencedSeriesSequence
    assert (
        series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID
        == pydicom.dcmread(ours[1]).SOPInstanceUID
    )
    assert (sr.PatientName, "v2 (corrected" in sr.SeriesDescription) == ("Zoë", True)
    assert any("corrected by Müller Jürgen" in str(e.value) for e in sr.iterall() if e.VR == "UT")


def test_our_own_seg_and_another_programs_are_no_correction(tmp_path, first, request_):
    paths, before, ours = first
    seg = corrected(ours[0].read_bytes())
    for segment in seg.SegmentSequence:
        segment.SegmentAlgorithmType, segment.SegmentAlgorithmName = "AUTOMATIC", "Another"
    after = analysed_with(seg, paths + ours, request_, tmp_path)
    assert (after.report.revision.corrected, after.fingerprint) == (False, before.fingerprint)


def test_our_own_seg_is_no_correction_after_an_archive_has_transcoded_it(tmp_path, first, request_):
    style = OutputStyle(outputs=["seg"], seg={"type": "labelmap", "transfer_syntax": "rle"})
    [item] = analyse_study(first[0], replace(request_, context=Context(styles=[style]))).objects[
        style
    ]
    seg = pydicom.dcmread(io.BytesIO(item.content))
    seg.decompress()
    assert not analysed_with(seg, first[0], request_, tmp_path).report.revision.corrected


def test_an_outline_without_a_lobe_that_is_there_gives_no_total(tmp_path, first, request_):
    lobes = first[1].lobes
    sitk.WriteImage(lobes * (lobes != 5), tmp_path / "labels.nrrd")
    request = replace(request_, context=Context(styles=(), labels=tmp_path / "labels.nrrd"))
    regions = analyse_study(first[0], request).report.regions
    assert [bool(regions[name].volume_ml) for name in ("lungs", "right_cavity", "left_lung")] == [
        False,
        False,
        True,
    ]

    sitk.WriteImage(
        sitk.ChangeLabel(lobes, {1: 3, 2: 5, 3: 1, 4: 1, 5: 2}), tmp_path / "labels.nrrd"
    )
    with pytest.raises(DeclinedError, match="left lung on the patient's right"):
        analyse_study(first[0], request)


def test_a_lobe_without_its_side_is_not_guessed(tmp_path, first, request_):
    paths, before, ours = first
    seg = corrected(ours[0].read_bytes())
    del (
        seg.SegmentSequence[0]
        .SegmentedPropertyTypeCodeSequence[0]
        .SegmentedPropertyTypeModifierCodeSequence
    )
    report = analysed_with(seg, paths, request_, tmp_path).report
    assert (report.revision.corrected, report.regions) == (False, before.report.regions)
    assert "Segment 1 of the corrected SEG is not coded" in report.quality.findings[-1].message


def test_slices_that_came_after_the_correction_do_not_make_a_short_total(tmp_path, first, request_):
    paths = first[0]
    partial = analyse_study(paths[:45], request_).objects[STYLE][0].content
    report = analysed_with(corrected(partial), paths, request_, tmp_path).report
    assert (report.revision.corrected, report.regions["lungs"].volume_ml) == (True, None)


def test_labels_on_a_phantom_give_its_known_contents(tmp_path):
    z, y, x = np.ix_(np.arange(0, 200, 2.0), np.arange(0, 160, 1.25), np.arange(0, 240, 1.25))
    centres = [(140, 80, 180), (60, 80, 180), (160, 80, 60), (100, 80, 60), (40, 80, 60)]
    radii_mm, densities = [36, 34, 28, 25, 29], [-900, -850, -960, -600, 20]
    balls = [
        (z - a) ** 2 + (y - b) ** 2 + (x - c) ** 2 < r**2
        for (a, b, c), r in zip(centres, radii_mm, strict=True)
    ]
    hu = np.select(balls, densities, 40) + np.random.default_rng(0).normal(0, 8, balls[0].shape)
    ct, labels = map(
        sitk.GetImageFromArray,
        (hu.astype(np.int16), np.select(balls, range(1, 6)).astype(np.uint8)),
    )
    for image in (ct, labels):
        image.SetSpacing((1.25, 1.25, 2))
    write_ct_series(ct, tmp_path / "ct")
    sitk.WriteImage(sitk.DICOMOrient(labels, "RAS"), tmp_path / "labels.nii.gz")
    run = lobenode("analyze", "ct", "--out", "out", "--labels", "labels.nii.gz", cwd=tmp_path)
    assert "corrected by a person not named (labels.nii.gz)" in run.stdout, run.stderr
    regions = json.loads((tmp_path / "out/report.json").read_text())["regions"]
    for name, radius, ball in zip(
        ("lul", "lll", "rul", "rml", "rll"), radii_mm, balls, strict=True
    ):
        values, figures = sitk.GetArrayFromImage(ct)[ball], regions[name]
        assert figures["volume_ml"] == pytest.approx(4 / 3 * np.pi * radius**3 / 1000, rel=0.005)
        assert figures["mean_hu"] == pytest.approx(values.mean(), abs=0.051)
        assert figures["laa950_percent"] == pytest.approx(100 * (values < -950).mean(), abs=0.0051)
        assert figures["ground_glass_percent"] == (100 if name == "rml" else 0)
        assert figures["consolidation_percent"] == (100 if name == "rll" else 0)


def test_without_its_images_our_own_seg_is_still_told_from_an_edited_one(tmp_path, first):
    _, _, [ours, _] = first
    edited = corrected(ours.read_bytes())
    edited.Manufacturer = pydicom.dcmread(ours).Manufacturer
    edited.save_as(tmp_path / "edited")
    [found] = find_corrections(read_series([ours, tmp_path / "edited"]))
    assert found.revision.correction == edited.SOPInstanceUID
