"""What every object that we derive from a study has in common."""

import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import highdicom
from pydicom import Dataset, uid
from pydicom.sr.codedict import codes
from pydicom.tag import Tag
from pydicom.valuerep import format_number_as_ds

from lobenode.dicom_io.headers import numbers, text
from lobenode.dicom_io.reference import EncodedObject, Reference
from lobenode.dicom_io.stack import Stack

MANUFACTURER = "lobenode"

_PATIENT_AND_STUDY_GROUPS = (0x0008, 0x0010, 0x0012, 0x0020, 0x0032, 0x0038)
# highdicom reads these, and raises on values that real archives hold.
_STRICTLY_READ = (
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "AccessionNumber",
    "StudyID",
    "StudyDate",
    "StudyTime",
    "ReferringPhysicianName",
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Equipment:
    name: str
    version: str
    algorithm: str
    algorithm_version: str

    @property
    def device_uid(self) -> str:
        """Changes with the weights, as IHE AI Results asks."""
        return uid.generate_uid(entropy_srcs=[self.name, self.algorithm, self.algorithm_version])


@dataclass(frozen=True, slots=True)
class SeriesLabel:
    number: int
    description: str


class Derivation:
    """Makes objects that a PACS files under the same patient and study as `source`."""

    def __init__(self, source: Dataset, equipment: Equipment) -> None:
        self.equipment = equipment
        self.model = Dataset()
        """The source without what highdicom cannot read."""
        self.model.file_meta = source.file_meta
        for tag in source.keys():  # noqa: SIM118  Iterating would parse the damaged ones too.
            if tag.group in _PATIENT_AND_STUDY_GROUPS and not tag.is_private:
                with suppress(Exception):
                    self.model.add(source[tag])
        self._spelt = [self.model[key] for key in _STRICTLY_READ if key in self.model]
        self._character_set = self.model.get(Tag("SpecificCharacterSet"))
        for keyword in _STRICTLY_READ:
            self.model.pop(keyword, None)
            setattr(self.model, keyword, None)

    def planes(self, stack: Stack) -> list[Dataset]:
        """The first two slices as sound single-frame images, under stand-in UIDs."""
        shared = Dataset()
        for keyword in ("StudyInstanceUID", "SeriesInstanceUID"):
            shared.add(self.model[keyword])
        frame = text(stack.header, "FrameOfReferenceUID")
        if not frame or "\\" in frame:  # an anonymiser has dropped it
            frame = uid.generate_uid(entropy_srcs=[shared.SeriesInstanceUID])
        shared.FrameOfReferenceUID, shared.SOPClassUID = frame, uid.CTImageStorage
        shared.Columns, shared.Rows = stack.size[:2]
        shared.ImageOrientationPatient = decimals(
            numbers(stack.header, "ImageOrientationPatient", 6)
        )
        shared.PixelSpacing = decimals(numbers(stack.header, "PixelSpacing", 2))
        shared.SliceThickness = format_number_as_ds(stack.thickness_mm)
        if stack.even:
            shared.SpacingBetweenSlices = format_number_as_ds(stack.spacing_mm[2])
        if text(stack.header, "LossyImageCompression") == "01":
            shared.LossyImageCompression = "01"
        planes: list[Dataset] = []
        for item in stack.slices[:2]:
            plane = Dataset({} if planes else dict(self.model.items()))
            plane.update(shared)
            plane.file_meta = self.model.file_meta
            plane.add_new("SOPInstanceUID", "UI", uid.generate_uid())
            plane.add_new("ImagePositionPatient", "DS", decimals(item.position_mm))
            planes.append(plane)
        return planes

    def new_series(self, label: SeriesLabel) -> dict[str, Any]:
        """Arguments for any of highdicom's SOP classes."""
        equipment = self.equipment
        contributor = highdicom.ContributingEquipment(
            manufacturer=equipment.name,
            purpose_of_reference=codes.DCM.ProcessingEquipment,
            manufacturer_model_name=equipment.algorithm,
            software_versions=equipment.algorithm_version,
        )
        contributor.DeviceUID = equipment.device_uid
        return {
            "series_instance_uid": highdicom.UID(),
            "sop_instance_uid": highdicom.UID(),
            "series_number": label.number,
            "series_description": label.description,
            "instance_number": 1,
            "manufacturer": equipment.name,
            "manufacturer_model_name": equipment.name,
            "software_versions": equipment.version,
            "device_serial_number": equipment.algorithm_version,
            "contributing_equipment": [contributor],
            "specific_character_set": None,
        }

    def name_predecessors(self, dataset: Dataset, earlier: Sequence[Reference]) -> None:
        """Those of the same SOP class, which the dataset replaces."""
        study = Dataset()
        study.StudyInstanceUID, study.ReferencedSeriesSequence = dataset.StudyInstanceUID, []
        for reference in earlier:
            if reference.sop_class_uid == dataset.SOPClassUID:
                series, instance = Dataset(), Dataset()
                instance.ReferencedSOPClassUID = reference.sop_class_uid
                instance.ReferencedSOPInstanceUID = reference.sop_instance_uid
                series.SeriesInstanceUID = reference.series_uid
                series.ReferencedSOPSequence = [instance]
                study.ReferencedSeriesSequence.append(series)
        if study.ReferencedSeriesSequence:
            dataset.PredecessorDocumentsSequence = [study]

    def encode(self, name: str, dataset: Dataset) -> EncodedObject:
        """Puts back the patient and study as the source spells them.

        That is in the source's character set, unless the dataset's own text has needed another.
        """
        for element in self._spelt:
            dataset.add(element)
        if self._character_set and not text(dataset, "SpecificCharacterSet"):
            dataset.add(self._character_set)
        implicit, little_endian = dataset.original_encoding
        if implicit is not None:  # or pydicom encodes it all anew
            dataset.set_original_encoding(implicit, little_endian, dataset._character_set)
        buffer = io.BytesIO()
        dataset.save_as(buffer, enforce_file_format=True)
        return EncodedObject(name=name, reference=Reference.to(dataset), content=buffer.getvalue())


def decimals(values: Sequence[float]) -> list[str]:
    return [format_number_as_ds(value) for value in values]
