from datetime import date, datetime

import openpyxl
import pytest

from lobenode.node.config_section import ConfigError
from lobenode.node.waiting_list import read_waiting_list
from tests.peers import lobenode

CLEAN = "id,sex,age,height\n007,F,60,165\nB2,M,40,180.5\n"
EXPECTED = [("007", "female", 60, 165, None), ("B2", "male", 40, 180.5, None)]


def read(path):
    people = read_waiting_list(path, None, date(2027, 1, 2))
    return [(p.id, p.sex, p.age_years, p.height_cm, p.problem) for p in people]


def saved(folder, text, encoding="utf-8"):
    (folder / "list.csv").write_bytes(text.encode(encoding))
    return folder / "list.csv"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "Waiting list, January\r\n\r\nNo.;Patient ID;Name;Sex;Age (years);Height (m)\r\n"
        "1;007;Müller, Zoë;female;60;1,65\r\n;;;;;\r\n2;B2;X;MALE;40,0;1,805\r\n",
        "Height\tDOB\tGender\tMRN\n165 cm\t02.01.1967\t f \t007\n1.805m\t2-Jan-1987\tm\tB2",
    ],
)
def test_ordinary_ways_of_saving_read_the_same(tmp_path, text, encoding):
    assert read(saved(tmp_path, text, encoding)) == EXPECTED


def test_a_workbook_reads_the_same(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in (
        ["Lung transplant list"],
        [None, "ID", "Sex", "Date of birth", "Height"],
        [None, "007", "F", datetime(1967, 1, 2), 1.65],
        [None, "B2", "M", date(1987, 1, 2), 180.5],
    ):
        sheet.append(row)
    book.save(tmp_path / "list.xlsx")
    assert read(tmp_path / "list.xlsx") == EXPECTED


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("A,F,1967-01-02,1,65", "more cells than headings"),
        ("A,X,1967-01-02,165", "give F or M"),
        ("A,F,01/02/1967,165", "day or month first"),
        ("A,F,02.01.67,165", "YYYY-MM-DD"),
        ("A,F,1967-01-02,5'6", "cm or m"),
    ],
)
def test_an_entry_that_cannot_be_read_is_kept_with_the_reason(tmp_path, row, reason):
    [(name, *_, problem)] = read(saved(tmp_path, f"id,sex,dob,height\n{row}"))
    assert (name, problem.startswith("Row 2"), reason in problem) == ("A", True, True)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("id,sex,age,height (in)\nA,F,60,65", "no row of headings"),
        ("id,sex,age,height,height (m)\nA,F,60,165,1.7", "2 columns for the height"),
        ('id,sex,age,height\nA,F,60,"165\nB,M,40,180\n', "Check its quotes"),
        ("id,sex,age,height\n" + "A,F,60,165\n" * 10_000, "over 10000 rows"),
    ],
    ids=lambda value: value[:30],
)
def test_a_list_that_is_ambiguous_is_refused(tmp_path, text, reason):
    with pytest.raises(ConfigError, match=reason):
        read(saved(tmp_path, text))


def test_match_prints_every_candidate_and_the_rule(tmp_path):
    path = saved(tmp_path, CLEAN + "[red]C3,F,50,\n")
    donor = ["--donor-sex", "male", "--donor-age", "40", "--donor-height", "1.80"]
    output = lobenode("match", *donor, "--waiting-list", path, cwd=tmp_path).stdout
    places = [output.index(words) for words in ("Not ranked: [red]C3", "1. B2", "2. 007")]
    assert places == sorted(places)
    assert "Predicted-TLC ratio 1.40: oversized" in output
    assert "allocates nothing" in output
