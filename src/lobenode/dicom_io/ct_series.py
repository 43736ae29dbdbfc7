"""Writes a volume as a CT series, for the demo and the benchmarks."""

from pathlib import Path

import SimpleITK as sitk
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.valuerep import format_number_as_ds


def write_ct_series(image: sitk.Image, folder: Path, **attributes: object) -> list[Path]:
    """`attributes` are DICOM keywords, set on every slice."""
    folder.mkdir(parents=True, exist_ok=True)
    column_mm, row_mm, slice_mm = image.GetSpacing()
    direction = image.GetDirection()
    shared = {
        "SOPClassUID": uid.CTImageStorage,
        "StudyInstanceUID": uid.generate_uid(),
        "SeriesInstanceUID": uid.generate_uid(),
        "FrameOfReferenceUID": uid.generate_uid(),
        "Modality": "CT",
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "PatientName": "GENERATED^CHEST",
        "PatientID": "GENERATED",
        "PatientPosition": "HFS",
        "StudyDate": "20000101",
        "StudyTime": "120000",
        "StudyID": "1",
        "SeriesNumber": 1,
        "SliceThickness": _decimals(slice_mm),
        "PixelSpacing": _decimals(row_mm, column_mm),
        "ImageOrientationPatient": _decimals(*direction[0::3], *direction[1::3]),
        "RescaleSlope": 1,
        "RescaleIntercept": 0,
    } | attributes
    paths = []
    for index, plane in enumerate(sitk.GetArrayViewFromImage(image)):
        dataset = Dataset()
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        dataset.set_pixel_data(plane.astype("int16"), "MONOCHROME2", 16)
        dataset.InstanceNumber = index + 1
        dataset.ImagePositionPatient = _decimals(
            *image.TransformIndexToPhysicalPoint((0, 0, index))
        )
        for keyword, value in shared.items():
            setattr(dataset, keyword, value)
        paths.append(folder / f"{index + 1:04}.dcm")
        dataset.save_as(paths[-1], enforce_file_format=True)
    return paths


def _decimals(*values: float) -> list[str]:
    return [format_number_as_ds(float(value)) for value in values]
