import subprocess

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid

from lobenode.dicom_io.ct_series import write_ct_series
from lobenode.dicom_io.headers import read_series
from lobenode.dicom_io.refusal import DeclinedError
from lobenode.dicom_io.selection import Patterns, rank_series
from lobenode.dicom_io.volume import read_volume
from tests import needs
from tests.series import block, stack_of, write_block

AXIAL = [a + b + c for a, b in ("LP", "LA", "RP", "RA", "PL", "AL", "PR", "AR") for c in "SI"]


def voxels(paths):
    return sitk.GetArrayFromImage(read_volume(stack_of(paths)))


@given(orientation=st.sampled_from(AXIAL), order=st.permutations(range(24)))
def test_any_orientation_and_order_give_the_same_patient(tmp_path_factory, orientation, order):
    paths = write_ct_series(sitk.DICOMOrient(block(), orientation), tmp_path_factory.mktemp("ct"))
    image = sitk.DICOMOrient(read_volume(stack_of([paths[n] for n in order])), "LPS")
    assert np.array_equal(sitk.GetArrayFromImage(image), sitk.GetArrayFromImage(block()))
    assert image.GetOrigin() == pytest.approx(block().GetOrigin())
    assert image.GetSpacing() == pytest.approx(block().GetSpacing())


def test_each_slice_has_its_own_rescale(tmp_path):
    paths = write_block(tmp_path)
    expected = voxels(paths)
    for number, path in enumerate(paths):
        dataset = pydicom.dcmread(path)
        stored = (expected[number] + 1024 + number) * 2
        dataset.set_pixel_data(stored.astype(np.uint16), "MONOCHROME2", 16)
        dataset.RescaleSlope, dataset.RescaleIntercept = 0.5, -1024 - number
        dataset.save_as(path)
    assert np.array_equal(voxels(paths), expected)


@pytest.mark.parametrize(
    "command",
    [
        "dcmconv +ti",
        "dcmconv +ti -F",
        "dcmconv +tb",
        "dcmconv +td",
        "dcmcrle",
        "dcmcjpeg",
        "dcmcjpls",
    ],
)
def test_dcmtk_transfer_syntaxes_give_the_same_voxels(tmp_path, command):
    name, *options = command.split()
    paths = write_block(tmp_path)
    expected = voxels(paths)
    for path in paths:
        subprocess.run([needs.program(name, "Debian's dcmtk"), *options, path, path], check=True)
    assert np.array_equal(voxels(paths), expected)


def test_jpeg_2000_gives_the_same_voxels(tmp_path, chest):
    paths = write_ct_series(chest[0][:, :, 60:82], tmp_path)
    expected = voxels(paths)
    for path in paths:
        dataset = pydicom.dcmread(path)
        dataset.compress(uid.JPEG2000Lossless)
        dataset.save_as(path)
    assert np.array_equal(voxels(paths), expected)


def test_a_truncated_slice_is_named(tmp_path):
    paths = write_block(tmp_path)
    paths[4].write_bytes(paths[4].read_bytes()[:-100])
    with pytest.raises(DeclinedError, match=r"z = -290\.0 mm cannot be decoded"):
        voxels(paths)


@pytest.mark.filterwarnings("ignore")
@given(start=st.integers(128, 900), damage=st.binary(min_size=1, max_size=6))
def test_a_damaged_header_ends_in_a_volume_or_a_refusal(tmp_path_factory, start, damage):
    paths = write_block(tmp_path_factory.mktemp("ct"))
    content = paths[0].read_bytes()
    paths[0].write_bytes(content[:start] + damage + content[start + len(damage) :])
    try:
        best = rank_series(read_series(paths), Patterns())[0]
        outcome = read_volume(best.stack).GetSize()[:2] if best.stack else best.reason
    except DeclinedError as error:
        outcome = str(error)
    assert outcome == (32, 24) or outcome.endswith(".")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("sound", "damaged", "reason"),
    [
        (b"\x10\x00\x20\x00LO", b"\x10\x00\x20\x00ZZ", "PatientID is damaged"),
        (b"1.2.840.10008.1.2.1\x00", b"1.2.840\\10008.1.2.1\x00", "cannot be decoded"),
    ],
)
def test_a_damaged_element_is_declined(tmp_path, sound, damaged, reason):
    paths = write_block(tmp_path)
    paths[0].write_bytes(paths[0].read_bytes().replace(sound, damaged))
    with pytest.raises(DeclinedError, match=reason):
        read_volume(rank_series(read_series(paths), Patterns())[0].stack)
