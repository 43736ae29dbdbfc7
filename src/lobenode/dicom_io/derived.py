"""What every object that we derive from a series has in common."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import highdicom
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.uid import generate_uid
from pydicom.valuerep import format_number_as_ds

from lobenode.dicom_io.stack import Stack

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
        return generate_uid(entropy_srcs=[self.name, self.algorithm, self.algorithm_version])


@dataclass(frozen=True, slots=True, kw_only=True)
class EncodedObject:
    name: str
    sop_instance_uid: str
    content: bytes


class Derivation:
    """Makes objects that a PACS files under the same patient and study as `stack`."""

    def __init__(self, stack: Stack, equipment: Equipment) -> None:
        self.equipment = equipment
        self._first = stack.slices[0].header
        self.sources: Sequence[Dataset] = [_shallow_copy(item.header) for item in stack.slices]
        # highdicom wants one orientation to the last digit, and takes the rest from the first.
        for source in self.sources:
            source.add(self._first["ImageOrientationPatient"])
        model = self.sources[0]
        for keyword in _STRICTLY_READ:
            model.pop(keyword, None)
            setattr(model, keyword, None)
        model.add_new("SliceThickness", "DS", format_number_as_ds(stack.thickness_mm))
        model.add_new("SpacingBetweenSlices", "DS", format_number_as_ds(stack.spacing_mm[2]))

    def new_series(self, number: int, description: str) -> dict[str, Any]:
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
            "series_number": number,
            "series_description": description,
            "instance_number": 1,
            "manufacturer": equipment.name,
            "manufacturer_model_name": equipment.name,
            "software_versions": equipment.version,
            "device_serial_number": equipment.algorithm_version,
            "contributing_equipment": [contributor],
            "specific_character_set": None,
        }

    def encode(self, name: str, dataset: Dataset) -> EncodedObject:
        """Puts back the patient and study as the source spells them. Our own text is ASCII."""
        for keyword in ("SpecificCharacterSet", *_STRICTLY_READ):
            if keyword in self._first:
                dataset.add(self._first[keyword])
        buffer = io.BytesIO()
        dataset.save_as(buffer, enforce_file_format=True)
        return EncodedObject(
            name=name, sop_instance_uid=str(dataset.SOPInstanceUID), content=buffer.getvalue()
        )


def _shallow_copy(header: Dataset) -> Dataset:
    duplicate = Dataset(dict(header.items()))
    duplicate.file_meta = header.file_meta
    return duplicate
