import subprocess

import pytest

from lobenode.reports.measuring import Histograms
from lobenode.reports.pdf import report_document
from lobenode.reports.pictures import overlays
from lobenode.reports.report import Report
from tests import needs
from tests.reports.test_change import report


def printed(folder, chest, name, findings=0):
    fields = report(2025, patient={"name": name}).model_dump()
    finding = {"code": "any", "verdict": "review", "message": "A long finding. " * 12}
    fields["quality"] = {"findings": [finding] * findings}
    document = report_document(Report(**fields), overlays(*chest), Histograms.of(*chest))
    (folder / "report.pdf").write_bytes(document.pdf)
    assert document.first_page.shape == (1520, 1075, 3)
    command = [needs.program("pdftotext", "Debian's poppler-utils"), folder / "report.pdf", "-"]
    return subprocess.check_output(command, text=True).split("\f")[:-1]


@pytest.mark.parametrize(
    "name",
    ["Иванов^Пётр", "山田^太郎", "홍^길동", "Παπαδοπούλου^Ελένη", '#panic("x") $1 *b* <l> @r \\'],
)
def test_both_pages_name_the_patient_as_text(tmp_path, chest, name):
    pages = ["".join(page.split()) for page in printed(tmp_path, chest, name)]
    assert ["".join(name.replace("^", "").split()) in page for page in pages] == [True, True]


def test_nothing_makes_a_third_page_or_falls_off_the_first(tmp_path, chest):
    first, _ = printed(tmp_path, chest, "Лонгинова-" * 19, findings=30)
    assert ("30." in first, "Pleural cavity" in first) == (True, True)
