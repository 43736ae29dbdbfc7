import shutil
from pathlib import Path

import pytest
import SimpleITK as sitk
from pydicom import uid

from benchmarks.accuracy import dice
from lobenode.dicom_io.headers import read_series
from lobenode.dicom_io.refusal import DeclinedError, require_usable_grid
from lobenode.dicom_io.regridding import regular_volume
from lobenode.dicom_io.stack import build_stacks
from lobenode.dicom_io.volume import read_volume
from tests.series import edit, stack_of, write_block


def placed(folder, positions, **attributes):
    paths = write_block(folder, slices=len(positions), **attributes)
    for path, position in zip(paths, positions, strict=True):
        edit(path, ImagePositionPatient=[round(float(mm), 2) for mm in position])
    return paths


@pytest.mark.parametrize("lost", [[5], [1], [22], [5, 6, 7], [5, 7]])
def test_missing_slices_are_gaps_that_their_neighbours_stand_in_for(tmp_path, lost):
    stack = stack_of([path for n, path in enumerate(write_block(tmp_path)) if n not in lost])
    assert sum(gap.missing_mm for gap in stack.gaps) == pytest.approx(2.5 * len(lost))
    assert stack.gaps[0].z_mm == -300 + 2.5 * (lost[0] - 1)
    assert stack.widths_mm[1:-1].sum() == pytest.approx(22 * 2.5, abs=1.3)


def test_a_change_of_thickness_is_no_gap(tmp_path):
    paths = placed(
        tmp_path, [[0, 0, 3 * n + 3 * max(0, n - 12)] for n in range(24)], SliceThickness=6
    )
    stack = stack_of(paths)
    assert (stack.even, stack.gaps) == (False, ())
    assert stack.widths_mm[[0, 12, 23]].tolist() == [3, 4.5, 6]


@pytest.mark.parametrize(
    ("position", "reason"),
    [
        (lambda n: [0, 2.5 * n, 2.5 * n], "sheared by 45°"),
        (lambda n: [0, 9 * (n > 12), 2.5 * n], "do not lie on one line"),
        (lambda n: [0, 0, 7.5 * n], "not imaged"),
        (lambda n: [0, 0], "ImagePositionPatient is missing or malformed"),
    ],
)
def test_positions_that_cannot_be_measured_are_declined(tmp_path, position, reason):
    with pytest.raises(DeclinedError, match=reason):
        stack_of(placed(tmp_path, [position(n) for n in range(24)]))


def test_the_tilted_head_has_its_true_geometry(study):
    [series] = [
        s
        for s in read_series(filter(Path.is_file, study("head-tilt").rglob("*")))
        if len(s.instances) > 9
    ]
    [stack] = build_stacks(series)
    assert stack.tilt_degrees == pytest.approx(abs(float(stack.header.GantryDetectorTilt)), abs=0.1)
    assert (stack.even, stack.gaps) == (False, ())
    ct = read_volume(stack)[0]
    regular, hu = regular_volume(ct, stack), sitk.GetArrayViewFromImage(ct)
    for index in (3, len(hu) // 2, len(hu) - 6):
        plane = sitk.Resample(
            regular,
            size=(*stack.size[:2], 1),
            outputOrigin=stack.slices[index].position_mm,
            outputSpacing=stack.spacing_mm,
            outputDirection=stack.direction,
        )
        bone = sitk.GetArrayFromImage(plane)[0] > 300
        assert dice(bone, hu[index] > 300) > 0.85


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
        ({"ImageOrientationPatient": [1, 0, 0, 0, 0.766044, 0.642788]}, "oblique by 40°"),
        ({"ImageOrientationPatient": [1, 0, 0, 1, 0, 0]}, "perpendicular"),
        ({"ImageType": ["DERIVED", "SECONDARY", "MIP"]}, "projection"),
        ({"RescaleType": "MGML"}, "not Hounsfield"),
        ({"RescaleSlope": ""}, "RescaleSlope is missing"),
        ({"PixelSpacing": [0, 0]}, "too small"),
        ({"Rows": 60000}, "past the limit"),
        ({"SOPClassUID": uid.EnhancedCTImageStorage}, "NumberOfFrames is missing"),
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
