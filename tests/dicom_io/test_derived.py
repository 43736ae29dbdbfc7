import io

import highdicom
import numpy as np
import pydicom
import pytest

from lobenode.dicom_io.derived import Derivation, Equipment
from lobenode.dicom_io.seg import build_seg
from lobenode.pipeline.anatomy import Lobe
from lobenode.reports.coding import segment_of
from tests.series import edit, stack_of, write_block

EQUIPMENT = Equipment(name="lobenode", version="1", algorithm="test", algorithm_version="1")


def seg_of(paths, labels, lobes):
    derivation = Derivation(stack_of(paths), EQUIPMENT)
    segments = [segment_of(lobe) for lobe in lobes]
    seg = build_seg(labels, segments, derivation, description="Lobes", notice="Test")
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
