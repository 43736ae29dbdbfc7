"""Reads a NIfTI or NRRD volume."""

import gzip
import os
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from lobenode.dicom_io.refusal import MAX_OBLIQUITY_DEGREES, DeclinedError, require_usable_grid
from lobenode.dicom_io.stack import image_axes, require_upright

_MOST_LOST = 0.02
_MOST_SKEW = 0.005


def read_volume_file(path: Path) -> sitk.Image:
    # Rounding leaves many files' axes a hair off perpendicular. The skew is checked below.
    os.environ["ITK_NIFTI_SFORM_PERMISSIVE"] = "1"
    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
        _require_placed_volume(reader)
        _require_whole_nifti(reader, path)
        image: sitk.Image = reader.Execute()
    except (RuntimeError, EOFError, gzip.BadGzipFile) as error:
        raise DeclinedError("The file is not a whole, readable NIfTI or NRRD volume.") from error
    values = sitk.GetArrayViewFromImage(image)
    if values.dtype.kind == "f":
        if not np.isfinite([values.min(), values.max()]).all():
            raise DeclinedError("The volume holds values that are not numbers.")
        image = sitk.Round(image)
    if image.GetPixelID() != sitk.sitkInt16:
        image = sitk.Clamp(image, sitk.sitkInt16)
    return image


def placed_labels(labels: sitk.Image, ct: sitk.Image) -> sitk.Image:
    """On the CT's grid, matched in patient space."""
    placed: sitk.Image = sitk.Resample(labels, ct, interpolator=sitk.sitkNearestNeighbor)
    require_kept(labels, placed)
    return placed


def require_kept(given: sitk.Image, placed: sitk.Image, *, uneven: bool = False) -> None:
    before, after = (
        np.count_nonzero(sitk.GetArrayViewFromImage(image)) * np.prod(image.GetSpacing())
        for image in (given, placed)
    )
    if after < (0.5 if uneven else 1 - _MOST_LOST) * before:
        raise DeclinedError("The labels lie partly outside the CT. Check that they are its.")


def _require_placed_volume(reader: sitk.ImageFileReader) -> None:
    if reader.GetDimension() != 3 or reader.GetNumberOfComponents() != 1:
        raise DeclinedError("The file is not one three-dimensional volume of single values.")
    header = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
    codes = {header.get(key, "0") for key in ("qform_code", "sform_code")}
    if codes == {"0"} and "NRRD_space" not in header:
        raise DeclinedError(
            "The file does not state its orientation, so left cannot be told from right. "
            "Convert it from DICOM again, or give the DICOM files."
        )
    if header.get("sform_code", "0") != "0":
        axes = np.array([header[f"srow_{row}"].split()[:3] for row in "xyz"], float)
        axes /= np.linalg.norm(axes, axis=0)
        if np.abs(axes.T @ axes - np.eye(3)).max() > _MOST_SKEW:
            raise DeclinedError("The volume is sheared, as by a gantry tilt. Give the DICOM files.")
    require_upright(reader.GetDirection(), MAX_OBLIQUITY_DEGREES)
    order = image_axes(reader.GetDirection())
    require_usable_grid(
        [reader.GetSize()[axis] for axis in order], [reader.GetSpacing()[axis] for axis in order]
    )


def _require_whole_nifti(reader: sitk.ImageFileReader, path: Path) -> None:
    """ITK reads a truncated NIfTI without complaint, and leaves the rest of the volume blank."""
    if not reader.HasMetaDataKey("bitpix"):
        return
    voxel_bytes = int(reader.GetMetaData("bitpix")) // 8
    end = int(float(reader.GetMetaData("vox_offset"))) + voxel_bytes * int(
        np.prod(reader.GetSize())
    )
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        file.seek(end - 1)
        if not file.read(1):
            raise EOFError
