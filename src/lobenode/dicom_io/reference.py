"""An object that we made, and how others refer to it."""

from dataclasses import dataclass

from pydicom import Dataset

from lobenode.dicom_io.headers import text


@dataclass(frozen=True, slots=True, kw_only=True)
class Reference:
    series_uid: str
    sop_class_uid: str
    sop_instance_uid: str

    @classmethod
    def to(cls, dataset: Dataset) -> "Reference":
        return cls(
            series_uid=text(dataset, "SeriesInstanceUID"),
            sop_class_uid=text(dataset, "SOPClassUID"),
            sop_instance_uid=text(dataset, "SOPInstanceUID"),
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class EncodedObject:
    name: str
    reference: Reference
    content: bytes
