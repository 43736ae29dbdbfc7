"""Wraps a PDF, or a picture of a page, as a DICOM object."""

from datetime import datetime

import highdicom
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.valuerep import DA, TM

from lobenode.dicom_io.derived import Derivation, SeriesLabel


def encapsulated_pdf(
    pdf: bytes, title: str, derivation: Derivation, series: SeriesLabel
) -> Dataset:
    dataset = _document(uid.EncapsulatedPDFStorage, "DOC", derivation, series)
    dataset.AcquisitionDateTime = None
    dataset.ConceptNameCodeSequence = []
    dataset.DocumentTitle = title
    dataset.VerificationFlag = "UNVERIFIED"
    dataset.MIMETypeOfEncapsulatedDocument = "application/pdf"
    dataset.EncapsulatedDocumentLength = len(pdf)
    dataset.EncapsulatedDocument = pdf + bytes(len(pdf) % 2)
    return dataset


def secondary_capture(
    rgb: NDArray[np.uint8], derivation: Derivation, series: SeriesLabel
) -> Dataset:
    dataset = _document(uid.SecondaryCaptureImageStorage, "OT", derivation, series)
    dataset.ImageType = ["DERIVED", "SECONDARY"]
    dataset.PatientOrientation = None
    dataset.BodyPartExamined = "CHEST"
    dataset.set_pixel_data(rgb, "RGB", 8, generate_instance_uid=False)
    return dataset


def _document(
    sop_class_uid: str, modality: str, derivation: Derivation, series: SeriesLabel
) -> Dataset:
    arguments = derivation.new_series(series)
    contributors = arguments.pop("contributing_equipment")
    dataset = highdicom.SOPClass(
        study_instance_uid=derivation.model.StudyInstanceUID,
        sop_class_uid=sop_class_uid,
        modality=modality,
        transfer_syntax_uid=uid.ExplicitVRLittleEndian,
        **arguments,
    )
    dataset.copy_patient_and_study_information(derivation.model)
    dataset.ContributingEquipmentSequence = contributors
    made = datetime.now()
    dataset.ContentDate, dataset.ContentTime = DA(made.date()), TM(made.time())
    dataset.ConversionType = "WSD"
    dataset.BurnedInAnnotation = "YES"
    return dataset
