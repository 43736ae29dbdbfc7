"""Damaged headers and files end in results or in clear refusals, never in another error."""

import io
import os
import random
import shutil
import traceback
from contextlib import suppress
from pathlib import Path

import pydicom
import pytest
import SimpleITK as sitk
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from benchmarks.rewrites import enhanced
from lobenode.dicom_io.ct_series import write_ct_series
from lobenode.dicom_io.refusal import DeclinedError
from lobenode.node import tasks
from lobenode.node.analysis import analyse_study
from lobenode.node.config import PipelineConfig
from lobenode.node.request import Context, Request
from lobenode.pipeline.anatomy import Segmentation

ROUNDS = int(os.environ.get("LOBENODE_FUZZ_ROUNDS", 60))
KEYWORDS = """
    AccessionNumber AcquisitionNumber BitsAllocated BitsStored BodyPartExamined Columns
    ContrastBolusAgent ConvolutionKernel FrameOfReferenceUID HighBit ImageOrientationPatient
    ImagePositionPatient ImageType InstanceNumber IssuerOfPatientID KVP Laterality
    LossyImageCompression LossyImageCompressionRatio Manufacturer Modality NumberOfFrames PatientAge
    PatientBirthDate PatientID PatientName PatientSex PatientSize PatientWeight
    PhotometricInterpretation PixelPaddingValue PixelRepresentation PixelSpacing
    PositionReferenceIndicator ReferringPhysicianName RescaleIntercept RescaleSlope RescaleType Rows
    SamplesPerPixel SeriesDescription SeriesInstanceUID SeriesNumber SliceThickness SOPClassUID
    SOPInstanceUID SpacingBetweenSlices SpecificCharacterSet StudyDate StudyDescription StudyID
    StudyInstanceUID StudyTime XRayTubeCurrent
""".split()  # noqa: SIM905
VALUES = [
    *(
        b"",
        b"0 ",
        b"-1",
        b"1e308 ",
        b"1e-300",
        b"nan ",
        b"inf ",
        b"1,5 ",
        b"\\\\",
        b"1\\2 ",
        b"\0\0",
    ),
    *(
        b"\xff\xfe",
        b"\x1b$B",
        b"99999999",
        b"20230231",
        b"A" * 300,
        b"a^b^c^d^e^f=g=h=i ",
        b"\xb2 ",
    ),
]


class Threshold:
    """Stands in for the networks, which no header reaches."""

    name, version = "lobeprior", "threshold"

    def segment(self, ct):
        lobes = sitk.Cast((ct > -900) * (ct < -840), sitk.sitkUInt8)
        lobes[: ct.GetWidth() // 2, :, :] *= 3
        return Segmentation(lobes=lobes)


def damage(chance, paths):
    some = chance.choice([paths, paths[:1], paths[-1:], chance.sample(paths, 1)])
    kind = chance.choice(["value"] * 4 + ["cut", "bytes"])
    tags, value = [Tag(word) for word in chance.sample(KEYWORDS, 2)], chance.choice(VALUES)
    for path in some:
        content = bytearray(path.read_bytes())
        if kind == "value":
            dataset = pydicom.dcmread(path)
            for tag in tags:
                vr = pydicom.datadict.dictionary_VR(tag)[:2]
                dataset._dict[tag] = RawDataElement(tag, vr, len(value), value, 0, False, True)
            with suppress(Exception):  # pydicom will not write all of these
                dataset.save_as(buffer := io.BytesIO())
                path.write_bytes(buffer.getvalue())
        elif kind == "cut":
            path.write_bytes(
                content[: chance.choice([chance.randrange(1500), -chance.randrange(1, 999)])]
            )
        else:
            start = chance.randrange(128, 1100)
            content[start : start + 3] = chance.randbytes(3)
            path.write_bytes(content)


@pytest.mark.filterwarnings("ignore")
def test_damage_ends_in_results_or_a_refusal(tmp_path, chest):
    ct = chest[0][::4, ::4, ::8]
    ct.SetSpacing((2.9, 2.9, 5))
    sound = [write_ct_series(ct, tmp_path / "single"), enhanced(ct, tmp_path / "multi")]
    request, outcomes = Request(engine=Threshold), []
    for seed in range(ROUNDS):
        chance = random.Random(seed)
        (folder := tmp_path / str(seed)).mkdir()
        paths = [Path(shutil.copy(path, folder)) for path in sound[seed % 5 == 0]]
        damage(chance, paths)
        try:
            try:
                outcomes.append(len(analyse_study(paths, request).objects))
            except DeclinedError as error:
                outcomes.append(str(error)[-1])
                with suppress(DeclinedError):
                    tasks.notify(paths, PipelineConfig(), Context(), str(error))
        except Exception as error:
            frames = [
                f"{Path(f.filename).name}:{f.lineno}"
                for f in traceback.extract_tb(error.__traceback__)
                if "lobenode" in f.filename
            ]
            outcomes.append(f"seed {seed}: {error!r:.120} at {frames[-2:]}")
        shutil.rmtree(folder)
    assert not (others := [item for item in outcomes if item not in (1, ".")]), "\n".join(others)
    assert min(outcomes.count(1), outcomes.count(".")) > ROUNDS / 10
