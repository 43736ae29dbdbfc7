import pytest
from pydicom import Dataset

from lobenode.dicom_io.attributes import age_years, has_contrast, has_sharp_kernel


def header(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


@pytest.mark.parametrize(
    ("kernels", "sharp"),
    [
        (
            [
                "B50f",
                "B70f",
                "B80s",
                ["I70f", "3"],
                "Br59",
                "Bl64d",
                "LUNG",
                "BONEPLUS",
                "D",
                "L",
                "FC51",
            ],
            True,
        ),
        (
            [
                "B30f",
                "B31s",
                "I31f",
                "Br36",
                "STANDARD",
                "BODY FILTER/STANDARD",
                "A",
                "B",
                "FC01",
                "FC18",
            ],
            False,
        ),
        (["", "SOMETHING NEW"], None),
    ],
)
def test_kernels(kernels, sharp):
    assert {has_sharp_kernel(header(ConvolutionKernel=kernel)) for kernel in kernels} == {sharp}


@pytest.mark.parametrize(
    ("attributes", "years"),
    [
        ({"PatientAge": "018M"}, 1.5),
        ({"PatientBirthDate": "19600701", "StudyDate": "20200101"}, 59.5),
        ({"PatientBirthDate": "19000101", "StudyDate": "19700101"}, None),
        ({"PatientAge": "000Y"}, None),
    ],
)
def test_ages(attributes, years):
    assert age_years(header(**attributes)) == years


def test_contrast():
    assert [has_contrast(header(ContrastBolusAgent=a)) for a in ("IV", "", "None")] == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize("kernel", ["HD Lung", "Hr68f", "Qr59d", "IMR1,SharpPlus", "B_SHARP_C"])
def test_newer_scanners_sharp_kernels_are_known(kernel):
    assert has_sharp_kernel(header(ConvolutionKernel=kernel))
