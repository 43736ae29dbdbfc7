"""Which outcome stands, without analysing or sending anything."""

import threading

import pytest
import sqlalchemy as sa
from sqlalchemy.orm import sessionmaker

from lobenode.dicom_io.reference import EncodedObject, Reference
from lobenode.dicom_io.sending import Receipt
from lobenode.node import database, issuing, migrations, outbox
from lobenode.node.config import Config
from lobenode.node.database import Delivery, Job, Result, Study, now
from lobenode.node.output_style import OutputStyle
from lobenode.node.spool import Spool
from lobenode.node.tasks import Outcome
from lobenode.reports.report import Patient, SourceStudy
from tests.peers import HOST
from tests.reports.test_change import report


class Desk:
    def __init__(self, folder, database_url):
        self.config = Config(
            storage={"path": folder, "database_url": database_url},
            destinations=[{"name": "pacs", "ae_title": "PACS", "host": HOST, "port": 1}],
        )
        self.engine = database.connect(self.config.storage)
        migrations.upgrade(self.engine)
        self.sessions, self.spool = sessionmaker(self.engine), Spool(folder)

    def issue(self, name, study_uid="1", **outcome):
        with self.sessions.begin() as session:
            study = session.scalar(sa.select(Study).filter_by(uid=study_uid))
            study = study or Study(uid=study_uid, last_arrival=now(), needs_job=False)
            session.add(job := Job(study=study, state="running"))
            session.flush()
            job_id = job.id
        reference = Reference(series_uid="1", sop_class_uid="1", sop_instance_uid=name)
        objects = {
            OutputStyle(): [EncodedObject(name="sr", reference=reference, content=name.encode())]
        }
        outcome = Outcome(fingerprint=name, objects=objects, **outcome)
        issuing.issue(job_id, outcome, self.config, self.spool, self.sessions)

    def column(self, query):
        with self.sessions.begin() as session:
            return list(session.scalars(query))

    def unsent(self):
        waiting = sa.select(Result.sop_instance_uid).join(Delivery)
        return self.column(waiting.where(Delivery.delivered_at.is_(None)))


@pytest.fixture
def desk(tmp_path, database_url):
    desk = Desk(tmp_path, database_url)
    yield desk
    desk.engine.dispose()


def test_a_receipt_for_a_replaced_result_is_not_booked_to_its_successor(desk, monkeypatch):
    def slow_send(*_):
        desk.issue("v2", report=report(2020, 4100))
        yield Receipt(True)

    desk.issue("v1", report=report(2020))
    monkeypatch.setattr(outbox, "_send", slow_send)
    outbox.deliver_due(desk.config.destinations[0], desk.config, desk.sessions, threading.Event())
    assert desk.unsent() == ["v2"]


def test_another_spelling_of_the_name_does_not_let_a_poorer_result_win(desk):
    desk.issue("full", report=report(2020, patient={"name": "DOE^JOHN"}))
    desk.issue("late", report=report(2020, patient={"name": "Doe^John^^"}, verdict="fail"))
    assert desk.unsent() == ["full"]


def test_a_declined_rerun_under_another_patient_withdraws_the_old_result(desk):
    desk.issue("wrong", report=report(2020))
    desk.issue("notice", reason="Too few slices.", patient=Patient(id="other"))
    assert (desk.unsent(), desk.column(sa.select(Job.report))) == (["notice"], [None, None])


def test_a_scan_corrected_under_new_uids_is_no_baseline_for_the_wrong_patient(desk):
    for study_uid, patient_id in (("1", "wrong"), ("2", "right")):
        study = SourceStudy(uid=study_uid, date="2020-01-01", accession_number="A1")
        result = report(2020, patient={"id": patient_id}).model_copy(update={"study": study})
        desk.issue(patient_id, study_uid, report=result)
    keys = desk.column(sa.select(Job.patient_key).order_by(Job.id))
    assert [key is not None for key in keys] == [False, True]


@pytest.mark.parametrize(("volume_ml", "standing"), [(4000, "listed"), (4100, "unlisted")])
def test_leaving_the_list_withholds_only_a_result_that_is_otherwise_the_same(
    desk, volume_ml, standing
):
    desk.issue("listed", report=report(2020, patient={"height_cm": 170}))
    desk.issue("unlisted", report=report(2020, volume_ml))
    assert desk.unsent() == [standing]
