"""Which outcome stands, without analysing or sending anything."""

import threading

import pytest
import sqlalchemy as sa

from lobenode.dicom_io.sending import Receipt
from lobenode.node import outbox
from lobenode.node.database import Job
from lobenode.reports.report import Patient, SourceStudy
from tests.reports.test_change import report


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
