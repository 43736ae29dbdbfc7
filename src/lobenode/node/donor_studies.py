"""Brings in a donor's scan, ahead of all else."""

import io
from collections.abc import Sequence
from pathlib import Path

import pydicom
import sqlalchemy as sa

from lobenode.dicom_io.headers import read_series, text
from lobenode.dicom_io.refusal import DeclinedError, FailedError
from lobenode.dicom_io.selection import require_one_patient
from lobenode.dicom_io.slices import CT_CLASSES
from lobenode.node.database import Action, Event, Sessions, Study, now
from lobenode.node.intake import Intake
from lobenode.node.jobs import queue_job
from lobenode.node.study_files import study_files

_MOST_STUDIES = 5


def upload(
    archive: Path, intake: Intake, sessions: Sessions, actor: str, *, send: bool
) -> list[int]:
    """Keeps the CT images of a zip, and returns their studies' numbers."""
    with study_files(archive) as paths:
        instances = (item for series in read_series(paths) for item in series.instances)
        images = [item for item in instances if item.header.SOPClassUID in CT_CLASSES]
        uids = sorted({text(item.header, "StudyInstanceUID") for item in images})
        if not 0 < len(uids) <= _MOST_STUDIES:
            raise DeclinedError(f"The zip holds {len(uids)} CT studies. Give one donor's.")
        for uid in uids:
            require_one_patient(
                [i.header for i in images if text(i.header, "StudyInstanceUID") == uid]
            )
        wanted = _announce(uids, sessions, actor, send=send)
        for item in images:
            if text(item.header, "StudyInstanceUID") in wanted:
                content = item.path.read_bytes()
                dataset = pydicom.dcmread(io.BytesIO(content), force=True)
                if not intake.store_upload(dataset, content):
                    raise FailedError("An image could not be stored. Check the node's disk.")
    return hurry(uids, sessions)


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


def _announce(uids: Sequence[str], sessions: Sessions, actor: str, *, send: bool) -> set[str]:
    """Gives those whose images are to be stored."""
    wanted = set()
    with sessions.begin() as session:
        for uid in uids:
            study = session.scalar(sa.select(Study).filter_by(uid=uid))
            # The PACS is owed the results of what it routed, and must get none of the upload's.
            if study and study.has_files and not study.withheld and not send:
                continue
            study = study or Study(uid=uid, last_arrival=now(), needs_job=False)
            study.urgent = True
            session.add(study)
            session.flush()
            if send:
                study.release(session)
            else:
                study.withheld = True
            session.add(Event(action=Action.RECEIVED, study_uid=uid, actor=actor, detail="upload"))
            wanted.add(uid)
    return wanted
