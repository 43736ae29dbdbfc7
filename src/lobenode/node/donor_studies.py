"""Brings in a donor's scan, ahead of all else."""

import io
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import pydicom
import sqlalchemy as sa
from sqlalchemy.orm import Session

from lobenode.dicom_io.headers import Instance as Image
from lobenode.dicom_io.headers import read_series, text
from lobenode.dicom_io.refusal import DeclinedError, FailedError
from lobenode.dicom_io.selection import require_one_patient
from lobenode.dicom_io.slices import CT_CLASSES
from lobenode.node.database import Action, Event, Instance, Sessions, Study, now
from lobenode.node.intake import Intake
from lobenode.node.jobs import queue_job
from lobenode.node.study_files import study_files

_MOST_STUDIES = 5


def upload(
    archive: Path, intake: Intake, sessions: Sessions, actor: str, *, send: bool
) -> list[int]:
    """Keeps the CT images of a zip, and returns their studies' numbers."""
    with study_files(archive, scratch=archive.parent) as paths:
        studies = defaultdict(list)
        for item in (item for series in read_series(paths) for item in series.instances):
            if item.header.SOPClassUID in CT_CLASSES:
                studies[text(item.header, "StudyInstanceUID")].append(item)
        if not 0 < len(studies) <= _MOST_STUDIES:
            raise DeclinedError(f"The zip holds {len(studies)} CT studies. Give one donor's.")
        for images in studies.values():
            require_one_patient([item.header for item in images])
        with sessions.begin() as session:
            wanted = [
                item
                for uid, images in studies.items()
                if _announce(session, uid, images, actor, send=send)
                for item in images
            ]
        for item in wanted:
            content = item.path.read_bytes()
            dataset = pydicom.dcmread(io.BytesIO(content), force=True)
            if not intake.store_upload(dataset, content):
                raise FailedError("An image could not be stored. Check the node's disk.")
    return hurry(list(studies), sessions)


def hurry(uids: Sequence[str], sessions: Sessions) -> list[int]:
    """For studies that are known to be whole, and so need not fall quiet."""
    with sessions.begin() as session:
        studies = session.scalars(sa.select(Study).where(Study.uid.in_(uids))).all()
        for study in studies:
            study.urgent = True
            if study.needs_job:
                study.needs_job = False
                queue_job(session, study)
        return [study.id for study in studies]


def _announce(
    session: Session, uid: str, images: Sequence[Image], actor: str, *, send: bool
) -> bool:
    """Whether its images are to be stored."""
    study = session.scalar(sa.select(Study).filter_by(uid=uid))
    if study is None:
        study = Study(
            uid=uid, last_arrival=now(), needs_job=False, uploaded=True, withheld=not send
        )
        session.add(study)
    elif send:
        study.release(session)
    elif not study.withheld:
        kept = session.scalars(sa.select(Instance.sop_instance_uid).filter_by(study_id=study.id))
        if {text(item.header, "SOPInstanceUID") for item in images} <= set(kept):
            return False
        raise DeclinedError(
            "This study is known here, and its results go to the PACS. Open it under Studies; or "
            "to add the zip's images to it, upload it again and have the results sent."
        )
    study.urgent = True
    session.add(Event(action=Action.RECEIVED, study_uid=uid, actor=actor, detail="upload"))
    return True
