import pytest

from lobenode.dicom_io.headers import read_series
from lobenode.dicom_io.refusal import DeclinedError
from lobenode.dicom_io.stack import build_stacks
from tests.series import edit, write_block

UP = [2.5 * n for n in range(24)]


def split(folder, heights, numbers=None, acquisitions=None):
    """The indices of the slices in each stack."""
    paths = write_block(folder, slices=len(heights))
    for n, path in enumerate(paths):
        edit(
            path,
            ImagePositionPatient=[0, 0, heights[n]],
            InstanceNumber=numbers[n] if numbers else n + 1,
            AcquisitionNumber=acquisitions and acquisitions[n],
        )
    [series] = read_series(paths)
    return sorted(sorted(paths.index(item.path) for item in s.slices) for s in build_stacks(series))


@pytest.mark.parametrize(
    "arguments",
    [
        {"heights": UP + UP},
        {"heights": UP + UP[::-1]},
        {"heights": UP + [mm + 0.4 for mm in UP]},
        {"heights": UP + UP, "numbers": [1] * 48, "acquisitions": [1] * 24 + [2] * 24},
        {"heights": UP + [mm + 1.2 for mm in UP], "acquisitions": [1] * 24 + [2] * 24},
        {"heights": UP + UP, "acquisitions": [n // 6 for n in range(48)]},
        {"heights": UP + UP, "numbers": [*range(1, 48, 2), *range(2, 49, 2)]},
    ],
    ids=[
        "twice",
        "there and back",
        "offset",
        "by acquisition number",
        "half a slice apart",
        "in steps",
        "cine",
    ],
)
def test_two_phases_are_never_mixed(tmp_path, arguments):
    assert split(tmp_path, **arguments) == [list(range(24)), list(range(24, 48))]


def test_a_slice_lost_from_one_pass_is_not_filled_from_the_other(tmp_path):
    heights, blocks = UP[:8] + UP[9:] + UP, [n // 6 for n in range(48) if n != 8]
    assert split(tmp_path, heights, acquisitions=blocks) == [list(range(23)), list(range(23, 47))]


def test_blocks_that_continue_each_other_are_one_scan(tmp_path):
    heights = UP + [UP[-2] + mm for mm in UP]
    [stack] = split(tmp_path, heights, acquisitions=[1] * 24 + [2] * 24)
    assert stack == [*range(24), *range(26, 48)]


def test_a_scan_in_steps_with_one_repeat_is_one_scan(tmp_path):
    [stack] = split(tmp_path, [*UP, UP[9]], acquisitions=[n // 4 for n in range(25)])
    assert stack == list(range(24))


@pytest.mark.parametrize("offset", [0, 0.4])
def test_phases_that_nothing_tells_apart_are_declined(tmp_path, offset):
    with pytest.raises(DeclinedError, match="several acquisitions are mixed"):
        split(tmp_path, UP + [mm + offset for mm in UP], numbers=[1] * 48)
