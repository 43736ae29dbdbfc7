"""Small CT series to test with."""

import numpy as np
import pydicom
import SimpleITK as sitk

from lobenode.dicom_io.ct_series import write_ct_series
from lobenode.dicom_io.headers import read_series
from lobenode.dicom_io.stack import build_stacks


def block(slices=24, slice_mm=2.5):
    """Random values on a grid with no symmetry that could hide a swapped axis."""
    hu = np.random.default_rng(0).integers(-1024, 2000, (slices, 24, 32), dtype=np.int16)
    image = sitk.GetImageFromArray(hu)
    image.SetSpacing((1.5, 2.0, slice_mm))
    image.SetOrigin((-20.0, 11.0, -300.0))
    return image


def write_block(folder, slices=24, slice_mm=2.5, **attributes):
    return write_ct_series(block(slices, slice_mm), folder, **attributes)


def edit(path, **attributes):
    """None removes an attribute."""
    dataset = pydicom.dcmread(path)
    for keyword, value in attributes.items():
        if value is None:
            dataset.pop(keyword, None)
        else:
            setattr(dataset, keyword, value)
    dataset.save_as(path)


def stack_of(paths):
    [series] = read_series(paths)
    [stack] = build_stacks(series)
    return stack
