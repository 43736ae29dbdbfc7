"""Rewrites one real series in every way that hospitals store CT, and compares the lobes.

    python -m benchmarks.rewrites [NAME ...]

Needs Debian's dcmtk, libgdcm-tools and openjph-tools.
"""

import copy
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import highdicom
import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

from benchmarks.accuracy import read_study, unpack_study
from lobenode.dicom_io.ct_series import write_ct_series
from lobenode.node.analysis import analyse_study
from lobenode.node.request import Context, Request
from lobenode.pipeline.anatomy import Lobe
from lobenode.pipeline.engine import load_engine
from lobenode.reports.report import Region

_MACROS = {
    "PlanePositionSequence": ["ImagePositionPatient"],
    "PlaneOrientationSequence": ["ImageOrientationPatient"],
    "PixelMeasuresSequence": ["PixelSpacing", "SliceThickness"],
    "PixelValueTransformationSequence": ["RescaleSlope", "RescaleIntercept"],
}


def each_file(change):
    """A rewrite from a function of a dataset and its number."""

    def rewrite(ct, folder):
        paths = write_ct_series(ct, folder)
        for number, path in enumerate(paths):
            change(dataset := pydicom.dcmread(path), number)
            dataset.save_as(path)
        return paths

    return rewrite


def transcoded(command, ct, folder):
    name, *options = command.split()
    paths = write_ct_series(ct, folder)
    for path in paths:
        subprocess.run([f"/usr/bin/{name}", *options, path, f"{path}.new"], check=True)
        Path(f"{path}.new").replace(path)
    return paths


@each_file
def htj2k(dataset, number):
    with tempfile.TemporaryDirectory() as folder:
        stored = (dataset.pixel_array.astype(np.int32) + 4096).astype(">u2")
        plain, coded = Path(folder, "a.pgm"), Path(folder, "a.j2c")
        plain.write_bytes(
            f"P5\n{dataset.Columns} {dataset.Rows}\n65535\n".encode() + stored.tobytes()
        )
        command = [
            "ojph_compress",
            "-i",
            plain,
            "-o",
            coded,
            "-reversible",
            "true",
            "-num_decomps",
            "3",
        ]
        subprocess.run(command, check=True, capture_output=True)
        dataset.PixelData = encapsulate([coded.read_bytes()])
    dataset.PixelRepresentation, dataset.RescaleIntercept = 0, -4096
    dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
    dataset.file_meta.TransferSyntaxUID = uid.HTJ2KLossless


@each_file
def own_rescale(dataset, number):
    stored = (dataset.pixel_array.astype(np.int32) + 4096 + number) * 2
    dataset.set_pixel_data(stored.astype(np.uint16), "MONOCHROME2", 16)
    dataset.RescaleSlope, dataset.RescaleIntercept = 0.5, -4096 - number


@each_file
def bright_padding(dataset, number):
    stored = dataset.pixel_array.copy()
    stored[:3] = stored[:, :3] = 2500
    dataset.set_pixel_data(stored, "MONOCHROME2", 16)
    dataset.add_new("PixelPaddingValue", "SS", 2500)


@each_file
def lossy(dataset, number):
    dataset.compress(uid.JPEG2000, j2k_cr=[8])


def oriented(code, ct, folder):
    return write_ct_series(sitk.DICOMOrient(ct, code), folder)


def enhanced(ct, folder, files=1):
    """Enhanced CT, with its frames out of order."""
    slices = [pydicom.dcmread(path) for path in write_ct_series(ct, folder / "single")]
    shutil.rmtree(folder / "single")
    order = np.random.default_rng(0).permutation(len(slices))
    paths = []
    for number, part in enumerate(np.array_split(order, files)):
        image = copy.deepcopy(slices[0])
        image.set_pixel_data(np.stack([slices[n].pixel_array for n in part]), "MONOCHROME2", 16)
        image.SOPClassUID = image.file_meta.MediaStorageSOPClassUID = uid.EnhancedCTImageStorage
        first, *others = _MACROS
        image.SharedFunctionalGroupsSequence = [_groups(image, others)]
        image.PerFrameFunctionalGroupsSequence = [_groups(slices[n], [first]) for n in part]
        for keyword in (keyword for keywords in _MACROS.values() for keyword in keywords):
            del image[keyword]
        paths.append(folder / f"{number}.dcm")
        image.save_as(paths[-1])
    return paths


def _groups(source, macros):
    groups = Dataset()
    for macro in macros:
        item = Dataset()
        item.update({keyword: source[keyword].value for keyword in _MACROS[macro]})
        setattr(groups, macro, [item])
    return groups


def legacy_converted(ct, folder):
    blank = dict.fromkeys(
        ["PatientBirthDate", "PatientSex", "AccessionNumber", "ReferringPhysicianName"], ""
    )
    paths = write_ct_series(ct, folder / "single", Manufacturer="X", **blank)
    image = highdicom.legacy.LegacyConvertedEnhancedCTImage(
        [pydicom.dcmread(path) for path in paths], uid.generate_uid(), 2, uid.generate_uid(), 1
    )
    shutil.rmtree(folder / "single")
    image.save_as(folder / "legacy.dcm")
    return [folder / "legacy.dcm"]


def duplicated(ct, folder, every=1):
    paths = write_ct_series(ct, folder)
    for path in paths[::every]:
        dataset = pydicom.dcmread(path)
        dataset.SOPInstanceUID = uid.generate_uid()
        paths.append(path.with_suffix(".copy"))
        dataset.save_as(paths[-1])
    return paths


def resampled(ct, folder, matrix=None, slice_mm=None, **attributes):
    columns, rows = matrix or ct.GetSize()[:2]
    extent = np.multiply(ct.GetSize(), ct.GetSpacing())
    size = [columns, rows, round(extent[2] / (slice_mm or ct.GetSpacing()[2]))]
    spacing = extent / size
    origin = ct.GetOrigin() + (spacing - ct.GetSpacing()) / 2
    grid = {"size": size, "outputOrigin": origin.tolist(), "outputSpacing": spacing.tolist()}
    return write_ct_series(sitk.Resample(ct, **grid, defaultPixelValue=-1024), folder, **attributes)


def tilted(ct, folder, degrees=18):
    """Each slice leans, and the table still moves along z."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    extra = int(ct.GetHeight() * ct.GetSpacing()[1] * abs(sin) / ct.GetSpacing()[2])
    sheared = sitk.Resample(
        ct,
        size=[ct.GetWidth(), ct.GetHeight(), ct.GetDepth() + extra],
        outputOrigin=ct.TransformIndexToPhysicalPoint((0, 0, -extra if degrees > 0 else 0)),
        outputSpacing=ct.GetSpacing(),
        outputDirection=[1, 0, 0, 0, cos, 0, 0, sin, 1],
        defaultPixelValue=-1024,
    )
    return write_ct_series(sheared, folder)


def uneven(ct, folder):
    """The lower half in slices twice as thick, as older protocols scan."""
    half = ct.GetDepth() // 4 * 2
    same = {
        key: uid.generate_uid()
        for key in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")
    }
    lower = write_ct_series(sitk.BinShrink(ct[:, :, :half], (1, 1, 2)), folder / "a", **same)
    return lower + write_ct_series(ct[:, :, half:], folder / "b", **same)


def expired(ct):
    """Squeezed towards the apex, and denser by as much."""
    hu = sitk.GetArrayFromImage(ct).astype(np.float32)
    hu = np.where(hu < -300, np.minimum((hu + 1000) / 0.75 - 1000, -300), hu)
    image = sitk.GetImageFromArray(hu.astype(np.int16))
    image.CopyInformation(ct)
    squeeze = sitk.ScaleTransform(3, (1, 1, 1 / 0.75))
    squeeze.SetCenter(ct.TransformIndexToPhysicalPoint((0, 0, ct.GetDepth() - 1)))
    return sitk.Resample(image, ct, squeeze, useNearestNeighborExtrapolator=True)


def two_phases(ct, folder):
    """The expiration comes first, and only the numbering tells them apart."""
    same = {
        key: uid.generate_uid()
        for key in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")
    }
    paths = write_ct_series(expired(ct), folder / "a", **same) + write_ct_series(
        ct, folder / "b", **same
    )
    for number, path in enumerate(paths, 1):
        dataset = pydicom.dcmread(path)
        dataset.InstanceNumber = number
        dataset.save_as(path)
    return paths


def whole_body(ct, folder):
    """The lowest and highest slices, back and forth, for a metre and a half."""
    hu, more = sitk.GetArrayFromImage(ct), round(1500 / ct.GetSpacing()[2]) - ct.GetDepth()
    below, above = (np.arange(n) % 8 for n in (more - more // 4, more // 4))
    image = sitk.GetImageFromArray(np.concatenate([hu[below[::-1]], hu, hu[-1 - above // 4]]))
    image.SetSpacing(ct.GetSpacing())
    image.SetOrigin(ct.TransformIndexToPhysicalPoint((0, 0, -len(below))))
    return write_ct_series(image, folder)


CHILD_SCALE = 0.65


def child_sized(ct, folder):
    small = sitk.Image(ct)
    small.SetSpacing(np.multiply(ct.GetSpacing(), CHILD_SCALE).tolist())
    return write_ct_series(small, folder, PatientAge="006Y")


_COMMANDS = (
    *("dcmconv +ti", "dcmconv +ti -F", "dcmconv +tb", "dcmconv +td", "dcmcrle", "dcmcjpeg"),
    *("dcmcjpls", "gdcmconv --j2k", "gdcmconv --jpeg", "gdcmconv --jpegls", "gdcmconv --rle"),
)
SAME_VOXELS = {
    **{command: partial(transcoded, command) for command in _COMMANDS},
    "HTJ2K": htj2k,
    "enhanced": enhanced,
    "enhanced, in three files": partial(enhanced, files=3),
    "legacy converted": legacy_converted,
    "feet first": partial(oriented, "RPI"),
    "prone": partial(oriented, "RAS"),
    "decubitus": partial(oriented, "PRS"),
    "rescale by slice, unsigned": own_rescale,
    "each slice twice": duplicated,
    "some slices twice": partial(duplicated, every=9),
}
OTHER_VOXELS = {
    "two breathing phases": two_phases,
    "padding as bright as bone": bright_padding,
    "lossy JPEG 2000": lossy,
    "tilted by 18°": tilted,
    "tilted by -28°": partial(tilted, degrees=-28),
    "uneven": uneven,
    "overlapping": partial(resampled, slice_mm=1.25, SliceThickness=2.5),
    "non-square pixels": partial(resampled, matrix=(512, 340)),
    "768 matrix": partial(resampled, matrix=(768, 768)),
    "1024 matrix": partial(resampled, matrix=(1024, 1024)),
    "whole body": whole_body,
    "child-sized": child_sized,
}


def lobe_volumes(results):
    return np.array([results.report.regions[Region.of(lobe)].volume_ml for lobe in Lobe], float)


def main():
    engine = load_engine("lobeprior", "auto")
    request = Request(engine=lambda: engine, context=Context(styles=()))
    with tempfile.TemporaryDirectory() as folder:
        ct = read_study(unpack_study("LIDC-IDRI-0001", Path(folder)))
        base = analyse_study(list(Path(folder).rglob("*.dcm")), request)
    print("| Rewritten | Same voxels labelled | Worst lobe, % | Findings |\n|---|---|--:|---|")
    for name, rewrite in (SAME_VOXELS | OTHER_VOXELS).items():
        if sys.argv[1:] and name not in sys.argv[1:]:
            continue
        with tempfile.TemporaryDirectory() as folder:
            results = analyse_study(rewrite(ct, Path(folder)), request)
        scale = CHILD_SCALE**3 if rewrite is child_sized else 1
        errors = 100 * (lobe_volumes(results) / scale / lobe_volumes(base) - 1)
        same = "-"
        if name in SAME_VOXELS:
            lobes = sitk.Resample(results.lobes, base.lobes, interpolator=sitk.sitkNearestNeighbor)
            same = np.array_equal(*map(sitk.GetArrayViewFromImage, (lobes, base.lobes)))
        codes = dict.fromkeys(
            f.code for f in results.report.quality.findings if f.verdict != "pass"
        )
        print(f"| {name} | {same} | {max(errors, key=abs):+.1f} | {', '.join(codes)} |", flush=True)


if __name__ == "__main__":
    main()
