import shutil

import pytest
from pydicom import uid

from lobenode.dicom_io.refusal import DeclinedError, require_usable_grid
from tests.series import edit, stack_of, write_block


def test_a_missing_slice_is_named(tmp_path):
    paths = write_block(tmp_path)
    del paths[5]
    with pytest.raises(DeclinedError, match=r"gap of 5 mm after the slice at z = -290\.0 mm"):
        stack_of(paths)


@pytest.mark.parametrize(
    ("position", "reason"),
    [
        (lambda n: [0, 0.8 * n, 2.5 * n], r"sheared by 17\.7°"),
        (lambda n: [0, 0, 2.5 * n + 0.8 * max(0, n - 12)], "unevenly spaced"),
        (lambda n: [0, 0, 2.5 * (n % 12)], "share a position"),
        (lambda n: [0, 0, 7.5 * n], "not imaged"),
        (lambda n: [0, 0], "ImagePositionPatient is missing or malformed"),
    ],
)
def test_irregular_positions_are_declined(tmp_path, position, reason):
    paths = write_block(tmp_path)
    for number, path in enumerate(paths):
        edit(path, ImagePositionPatient=[round(float(mm), 2) for mm in position(number)])
    with pytest.raises(DeclinedError, match=reason):
        stack_of(paths)


def test_positions_rounded_to_a_tenth_give_the_true_spacing(tmp_path):
    paths = write_block(tmp_path, slices=81, slice_mm=0.625)
    for number, path in enumerate(paths):
        edit(path, ImagePositionPatient=[0, 0, round(0.625 * number, 1)], SpacingBetweenSlices=-9)
    assert stack_of(paths).spacing_mm[2] == pytest.approx(0.625)


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"ImageOrientationPatient": [1, 0, 0, 0, 0, -1]}, "coronal"),
        ({"ImageOrientationPatient": [0, 1, 0, 0, 0, -1]}, "sagittal"),
        ({"ImageOrientationPatient": [1, 0, 0, 0, 0.866025, 0.5]}, "oblique by 30°"),
        ({"ImageOrientationPatient": [1, 0, 0, 1, 0, 0]}, "perpendicular"),
        ({"ImageType": ["DERIVED", "SECONDARY", "MIP"]}, "projection"),
        ({"RescaleType": "MGML"}, "not Hounsfield"),
        ({"RescaleSlope": ""}, "RescaleSlope is missing"),
        ({"PixelSpacing": [0, 0]}, "too small"),
        ({"Rows": 60000}, "past the limit"),
        ({"SOPClassUID": uid.EnhancedCTImageStorage}, "Multi-frame"),
        ({"SOPClassUID": uid.MRImageStorage}, "Not CT images: MR"),
    ],
)
def test_what_cannot_be_read_rightly_is_declined(tmp_path, attributes, reason):
    with pytest.raises(DeclinedError, match=reason):
        stack_of(write_block(tmp_path, **attributes))


def test_a_scout_in_the_same_series_is_left_out(tmp_path):
    paths = write_block(tmp_path)
    edit(paths[0], ImageOrientationPatient=[1, 0, 0, 0, 0, -1])
    assert [item.path for item in stack_of(paths).slices] == paths[1:]


def test_a_copied_file_counts_once_but_a_changed_one_is_ambiguous(tmp_path):
    paths = write_block(tmp_path)
    copy = shutil.copy(paths[3], tmp_path / "copy")
    assert stack_of([*paths, copy]).size == (32, 24, 24)
    edit(copy, RescaleIntercept=5)
    with pytest.raises(DeclinedError, match="same SOPInstanceUID"):
        stack_of([*paths, copy])


def test_the_limits_admit_a_whole_body_scan():
    require_usable_grid((512, 512, 3000), (0.98, 0.98, 0.6))
    with pytest.raises(DeclinedError, match="past the limit"):
        require_usable_grid((512, 512, 5001), (0.98, 0.98, 0.3))
