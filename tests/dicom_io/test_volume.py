import struct

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames

from benchmarks.rewrites import SAME_VOXELS, enhanced, lossy, transcoded
from lobenode.dicom_io.ct_series import write_ct_series
from lobenode.dicom_io.headers import read_series
from lobenode.dicom_io.refusal import DeclinedError
from lobenode.dicom_io.volume import is_lossy, read_volume
from tests import needs
from tests.series import block, edit, stack_of, write_block

PROGRAMS = {
    "dcmconv": "Debian's dcmtk",
    "gdcmconv": "Debian's libgdcm-tools",
    "ojph_compress": "Debian's openjph-tools",
}
AXIAL = [a + b + c for a, b in ("LP", "LA", "RP", "RA", "PL", "AL", "PR", "AR") for c in "SI"]


def voxels(paths):
    return sitk.GetArrayFromImage(read_volume(stack_of(paths))[0])


@given(orientation=st.sampled_from(AXIAL), order=st.permutations(range(24)))
def test_any_orientation_and_order_give_the_same_patient(tmp_path_factory, orientation, order):
    paths = write_ct_series(sitk.DICOMOrient(block(), orientation), tmp_path_factory.mktemp("ct"))
    image = sitk.DICOMOrient(read_volume(stack_of([paths[n] for n in order]))[0], "LPS")
    assert np.array_equal(sitk.GetArrayFromImage(image), sitk.GetArrayFromImage(block()))
    assert image.GetOrigin() == pytest.approx(block().GetOrigin())
    assert image.GetSpacing() == pytest.approx(block().GetSpacing())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", SAME_VOXELS)
def test_every_way_of_storing_gives_the_same_voxels(tmp_path, chest, name):
    for program, package in PROGRAMS.items():
        needs.program(program, package)
    ct = chest[0][80:160, 70:150, 60:81]
    image, stack = read_volume(stack_of(SAME_VOXELS[name](ct, tmp_path)))
    image = sitk.DICOMOrient(image, "LPS")
    assert np.array_equal(sitk.GetArrayFromImage(image), sitk.GetArrayFromImage(ct))
    assert image.GetOrigin() == pytest.approx(ct.GetOrigin())
    assert not is_lossy(stack)


@pytest.mark.parametrize(
    "command",
    [
        "gdcmconv --jpegls --lossy -e 2",
        "dcmcjpeg +ee +bt",
        "gdcmconv --j2k --lossy -r 9 --irreversible",
        "lossy",
    ],
)
def test_lossy_input_is_known_as_such(tmp_path, chest, command):
    needs.program("gdcmconv", PROGRAMS["gdcmconv"])
    ct = chest[0][80:160, 70:150, 60:81]
    if command.startswith("dcm"):
        ct = sitk.Maximum(ct + 1100, 0)
    paths = lossy(ct, tmp_path) if command == "lossy" else transcoded(command, ct, tmp_path)
    for path in paths:
        edit(path, LossyImageCompression=None)
    assert is_lossy(stack_of(paths))


@pytest.mark.parametrize(("value", "declared"), [(2500, True), (0, True), (32767, False)])
def test_padding_is_air_but_tissue_of_the_same_value_is_not(tmp_path, value, declared):
    paths = write_block(tmp_path)
    dataset = pydicom.dcmread(paths[0])
    stored = dataset.pixel_array.copy()
    stored[:2] = stored[:, -2:] = stored[10, 10] = value
    dataset.set_pixel_data(stored, "MONOCHROME2", 16)
    if declared:
        dataset.add_new("PixelPaddingValue", "SS", value)
    dataset.save_as(paths[0])
    plane = voxels(paths)[0]
    assert (plane[:2].max(), plane[:, -2:].max(), plane[10, 10]) == (-2048, -2048, value)


def test_a_truncated_slice_becomes_a_gap(tmp_path):
    paths = write_block(tmp_path)
    expected = np.delete(voxels(paths), 4, 0)
    paths[4].write_bytes(paths[4].read_bytes()[:-100])
    image, stack = read_volume(stack_of(paths))
    assert [(gap.z_mm, gap.missing_mm) for gap in stack.gaps] == [(-292.5, 2.5)]
    assert np.array_equal(sitk.GetArrayFromImage(image), expected)


def test_a_frame_that_has_lost_its_end_is_a_gap_and_the_later_ones_are_read(tmp_path, chest):
    [path] = enhanced(chest[0][80:160, 70:150, 60:81], tmp_path)
    dataset = pydicom.dcmread(path)
    dataset.compress(uid.JPEG2000Lossless)
    frames = list(generate_frames(dataset.PixelData, number_of_frames=21))
    frames[1] = frames[1][:-2000] + bytes(2000)
    dataset.PixelData = encapsulate(frames)
    dataset.save_as(path)
    stack = read_volume(stack_of([path]))[1]
    assert {item.frame for item in stack.slices} == set(range(21)) - {1}


def test_a_codestream_that_claims_a_huge_image_is_not_decoded(tmp_path, chest):
    paths = lossy(chest[0][80:160, 70:150, 60:81], tmp_path)
    for path in paths:
        content = bytearray(path.read_bytes())
        struct.pack_into(">II", content, content.index(b"\xff\x4f\xff\x51") + 8, 60000, 60000)
        path.write_bytes(content)
    with pytest.raises(DeclinedError, match="cannot be decoded as JPEG 2000"):
        voxels(paths)


def test_a_deflate_bomb_is_refused_unread(tmp_path):
    [path] = write_block(tmp_path, slices=1)
    dataset = pydicom.dcmread(path)
    dataset.PixelData = bytes(2**26)
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    dataset.save_as(path)
    with pytest.raises(DeclinedError, match="unpacks to far more"):
        read_series([path])
