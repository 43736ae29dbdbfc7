import io
from functools import partial

import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from benchmarks.rewrites import enhanced, tilted, uneven
from lobenode.dicom_io.ct_series import write_ct_series
from lobenode.dicom_io.derived import Derivation, Equipment, SeriesLabel
from lobenode.dicom_io.headers import read_series
from lobenode.dicom_io.seg import build_seg
from lobenode.dicom_io.seg_format import WRITABLE, SegSyntax, SegType
from lobenode.dicom_io.seg_reading import read_seg
from lobenode.pipeline.anatomy import Lobe
from lobenode.reports.coding import segment_of
from tests.series import block, edit, stack_of, write_block

EQUIPMENT = Equipment(name="lobenode", version="1", algorithm="test", algorithm_version="1")


def seg_of(paths, labels, lobes, **style):
    stack = stack_of(paths)
    derivation, segments = Derivation(stack.header, EQUIPMENT), list(map(segment_of, lobes))
    names = {"series": SeriesLabel(1, "Lobes"), "content_label": "LOBES", "notice": "Test"}
    seg = build_seg(labels, segments, stack, derivation, **names, **style)
    return io.BytesIO(derivation.encode("seg", seg).content)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "attributes",
    [
        {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller^Zoë"},
        {"SpecificCharacterSet": "ISO_IR 144", "PatientName": "Иванов^Пётр"},
        {"SpecificCharacterSet": "GB18030", "PatientName": "Wang^XiaoDong=王^小东"},
        {"SpecificCharacterSet": ["", "ISO 2022 IR 87"], "PatientName": "Yamada^Tarou=山田^太郎"},
        {"SpecificCharacterSet": "ISO_IR 6", "PatientName": "Plain^Name"},
        {
            "SpecificCharacterSet": ["", "ISO 2022 IR 149"],
            "PatientName": "Hong^Gildong=洪^吉洞=홍^길동",
        },
        {"SpecificCharacterSet": "ISO_IR 127", "PatientName": "قباني^لنزار"},
        {"SpecificCharacterSet": "ISO_IR 192", "PatientName": "Διονυσιος^שרון"},
        {"FrameOfReferenceUID": None, "StudyDate": "2001.02.03", "PatientSex": "female"},
        {"PatientSex": "U", "PatientBirthDate": "00000000", "StudyTime": "12:30"},
        {"PatientID": None, "PatientName": None, "StudyID": None, "StudyDate": None},
        {"SliceThickness": None},
        {"SliceThickness": ""},
    ],
    ids=str,
)
def test_the_patient_and_study_are_spelt_as_in_the_source(tmp_path, attributes):
    paths = write_block(tmp_path, **{k: v for k, v in attributes.items() if v is not None})
    for path in paths:
        edit(path, **{k: v for k, v in attributes.items() if v is None})
    seg = pydicom.dcmread(seg_of(paths, np.ones((24, 24, 32), np.uint8), [Lobe.LUL]))
    assert seg.StudyInstanceUID == pydicom.dcmread(paths[0]).StudyInstanceUID
    for keyword, value in attributes.items():
        if keyword.startswith(("Patient", "Study")):
            assert str(seg[keyword].value or "") == (value or "")


def test_absent_lobes_leave_no_empty_segment_and_frames_follow_their_slices(tmp_path):
    paths = write_block(tmp_path)
    labels = np.random.default_rng(1).choice([0, 3, 5], (24, 24, 32)).astype(np.uint8)
    labels[:3] = 0
    seg = highdicom.seg.segread(seg_of(paths, labels, [Lobe.RUL, Lobe.RLL]))
    assert [(s.SegmentNumber, s.SegmentLabel) for s in seg.SegmentSequence] == [
        (1, "Right upper lobe"),
        (2, "Right lower lobe"),
    ]
    assert seg.NumberOfFrames == 48
    uids = [pydicom.dcmread(path).SOPInstanceUID for path in paths]
    found = seg.get_pixels_by_source_instance(uids, combine_segments=True)
    assert np.array_equal(np.array([0, 3, 5])[found], labels)


def test_rounding_that_differs_between_slices_still_gives_a_seg(tmp_path):
    paths = write_block(tmp_path, SpacingBetweenSlices=-2.5)
    edit(
        paths[7], ImageOrientationPatient=[1, 0.0002, 0, -0.0002, 1, 0], PixelSpacing=[2.0001, 1.5]
    )
    edit(paths[9], ImagePositionPatient=[-20.05, 11, -277.45])
    seg = pydicom.dcmread(seg_of(paths, np.ones((24, 24, 32), np.uint8), [Lobe.LUL]))
    assert (
        seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].SpacingBetweenSlices == 2.5
    )


@pytest.mark.parametrize("empty_frames", [True, False])
@pytest.mark.parametrize("syntax", SegSyntax)
@pytest.mark.parametrize("seg_type", SegType)
def test_exactly_the_pairs_that_the_config_admits_are_written_and_read_back(
    tmp_path, chest, seg_type, syntax, empty_frames
):
    ct, lobes = (image[30:95, 70:135, 20:44] for image in chest)
    paths, labels = write_ct_series(ct, tmp_path), sitk.GetArrayFromImage(lobes)
    present = [Lobe(value) for value in np.unique(labels)[1:]]
    style = {"seg_type": seg_type, "syntax": syntax, "empty_frames": empty_frames}
    if syntax not in WRITABLE[seg_type]:
        with pytest.raises(ValueError, match="Bits Allocated"):
            seg_of(paths, labels, present, **style)
        return
    (tmp_path / "seg").write_bytes(seg_of(paths, labels, present, **style).getvalue())
    seg = highdicom.seg.segread(tmp_path / "seg")
    assert seg.file_meta.TransferSyntaxUID == syntax.uid
    planes = 24 * (len(present) if seg_type is SegType.BINARY else 1)
    assert (seg.NumberOfFrames == planes) is empty_frames
    uids = [pydicom.dcmread(path).SOPInstanceUID for path in paths]
    found = seg.get_pixels_by_source_instance(
        uids, combine_segments=True, assert_missing_frames_are_empty=True
    )
    assert np.array_equal(np.array([0, *present])[found], labels)
    [instance] = read_series([tmp_path / "seg"])[0].instances
    assert np.array_equal(read_seg(instance, dict(enumerate(present, 1)), stack_of(paths)), labels)


@pytest.mark.parametrize("rewrite", [enhanced, partial(enhanced, files=2), tilted, uneven])
def test_each_frame_names_the_slice_that_it_lies_on(tmp_path, rewrite):
    paths = rewrite(block(), tmp_path)
    stack = stack_of(paths)
    seg = pydicom.dcmread(seg_of(paths, np.ones(stack.size[::-1], np.uint8), [Lobe.LUL]))
    sources = {d.SOPInstanceUID: d for d in map(pydicom.dcmread, paths)}
    assert seg.NumberOfFrames == len(stack.slices)
    for groups in seg.PerFrameFunctionalGroupsSequence:
        [reference] = groups.DerivationImageSequence[0].SourceImageSequence
        source = sources[reference.ReferencedSOPInstanceUID]
        assert source.SOPClassUID == reference.ReferencedSOPClassUID
        if "NumberOfFrames" in source:
            frame = source.PerFrameFunctionalGroupsSequence[reference.ReferencedFrameNumber - 1]
            source = frame.PlanePositionSequence[0]
        position = groups.PlanePositionSequence[0].ImagePositionPatient
        assert position == pytest.approx(source.ImagePositionPatient)
    listed = seg.ReferencedSeriesSequence[0].ReferencedInstanceSequence
    assert {item.ReferencedSOPInstanceUID for item in listed} == set(sources)
