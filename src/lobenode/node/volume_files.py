"""Reads a NIfTI or NRRD volume, and writes what `analyze` leaves in its folder."""

import gzip
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from lobenode.dicom_io.refusal import DeclinedError, require_usable_grid
from lobenode.dicom_io.stack import image_axes, require_upright
from lobenode.node.analysis import Results


def read_volume_file(path: Path) -> sitk.Image:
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


def write_results(results: Results, folder: Path) -> None:
    """report.json goes first and comes last, so that it never stands beside another's files."""
    for name in ("report.json", "dicom/seg.dcm", "dicom/sr.dcm"):
        (folder / name).unlink(missing_ok=True)
    folder.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(results.lobes, folder / "lobes.nii.gz")
    for item in results.objects:
        (folder / "dicom").mkdir(exist_ok=True)
        (folder / "dicom" / f"{item.name}.dcm").write_bytes(item.content)
    report = results.report.model_dump_json(indent=2)
    (folder / "report.json").write_text(report + "\n", encoding="utf-8")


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
    require_upright(np.reshape(reader.GetDirection(), (3, 3)))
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
