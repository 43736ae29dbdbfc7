"""The list that the console keeps: importing into it, and linking it to scans."""

import datetime

import pytest
import sqlalchemy as sa

from lobenode.node import kept_list, list_import, typed_values
from lobenode.node.config_section import ConfigError
from lobenode.node.database import Study
from lobenode.node.kept_list import Entry
from lobenode.node.waiting_list import read_waiting_list
from lobenode.reports.matching import BloodGroup
from tests.reports.test_change import PATIENT, report

LISTED = {key: PATIENT[key] for key in ("id", "birth_date", "sex")} | {"height_cm": 170}


def previewed(session, tmp_path, text):
    (tmp_path / "list.csv").write_text(text)
    people = read_waiting_list(tmp_path / "list.csv", lambda _: None, datetime.date.today())
    return list_import.preview(session, people)


def test_an_import_changes_what_the_file_states_and_nothing_else(desk, tmp_path):
    rows = ["ID,Age,Sex,Height", "a,50,F,171", "new,40,M,180", "bad,40,M,18", ",40,M,180"]
    with desk.sessions.begin() as session:
        for name in "ab":
            given = LISTED | {
                "id": name,
                "blood_group": "AB",
                "operations": "left",
                "active": name == "b",
            }
            kept_list.save(session, Entry.model_validate(given), None, "test")
        before = kept_list.entries(session)
        changes = previewed(session, tmp_path, "\n".join([*rows, "two,40,M,180", "two,41,M,180"]))
        assert [c.kind for c in changes] == [*["unreadable"] * 4, "changed", "new", "absent"]
        assert kept_list.entries(session) == before
        list_import.apply(session, changes, "test", deactivate=True)
        a, b, new = kept_list.entries(session).values()
        assert a == before[1].model_copy(update={"height_cm": 171, "sex": "female"})
        assert (b.active, new.person().age_years) == (False, 40)
        with pytest.raises(ConfigError, match="edited after the preview"):
            list_import.apply(session, changes, "test", deactivate=False)
        again = previewed(session, tmp_path, "\n".join(rows[:3]))
        assert [change.kind for change in again] == ["unchanged"] * 2
        assert "stay inactive" in again[0].remarks[0]


@pytest.mark.parametrize(
    ("entry", "study", "year", "warning"),
    [
        ({}, {}, 2022, None),
        ({"birth_date": "1961-01-01"}, {}, None, "another birth date"),
        ({"birth_date": None, "age_years": 20}, {}, None, "another birth date"),
        ({"operation_date": "2024-06-01"}, {}, None, "before the operation"),
        ({"operation_date": "2022-06-01"}, {}, 2023, None),
        ({}, {"stalled": "held"}, None, "held or failed"),
        ({}, {"uploaded": True}, None, None),
    ],
)
def test_an_entry_links_to_the_latest_sound_scan_that_is_surely_theirs(
    desk, entry, study, year, warning
):
    for scanned, verdict in ((2022, "pass"), (2020, "pass"), (2023, "fail")):
        desk.issue(str(scanned), str(scanned), report=report(scanned, verdict=verdict))
    with desk.sessions.begin() as session:
        session.execute(sa.update(Study).values(patient_id=PATIENT["id"], **study))
        [person] = kept_list.with_scans(session, [Entry.model_validate(LISTED | entry).person()])
    assert (person.report and person.report.study.date.year) == year
    assert [warning in words for words in person.warnings] == [True] * bool(warning)


def test_blood_groups_as_typed_and_who_can_give_to_whom():
    typed = ("0", "o neg", "A+", "ab Rh positive", "B-ve")
    assert list(map(typed_values.blood_group, typed)) == ["O", "O", "A", "AB", "B"]
    able = {a.value: [b.value for b in BloodGroup if a.can_give_to(b)] for a in BloodGroup}
    assert able == {"O": ["O", "A", "B", "AB"], "A": ["A", "AB"], "B": ["B", "AB"], "AB": ["AB"]}
