"""Times the console over HTTP, with 100,000 made-up studies and 500 candidates who have scans.

python -m benchmarks.console [--studies 100000] [--candidates 500] [--postgresql]
"""

import argparse
import datetime
import random
import string
import tempfile
from contextlib import ExitStack
from pathlib import Path

import sqlalchemy as sa

from benchmarks.studies import median_seconds
from lobenode.dicom_io.ct_series import write_ct_series
from lobenode.node import database
from lobenode.node.config import load_config
from lobenode.node.database import Job, Listing, Study
from lobenode.node.kept_list import Entry
from lobenode.node.study_labels import study_labels
from lobenode.pipeline.phantom import generated_chest
from lobenode.reports.report import Patient, SourceStudy
from tests import servers
from tests.peers import Node, send
from tests.servers import add_user, console_client

_BATCH = 2000


def fill(node, report, studies, candidates):
    """Each study has a copy of one whole report, under its own patient."""
    chance, stored = random.Random(0), report.model_dump(mode="json")
    listed = set(chance.sample(range(2, studies + 1), candidates))
    storage = load_config(node.config).storage
    with database.opened(storage, writing=True) as sessions:
        for first in range(2, studies + 1, _BATCH):
            rows = {Study: [], Job: [], Listing: []}
            for number in range(first, min(first + _BATCH, studies + 1)):
                day = database.now() - datetime.timedelta(minutes=30 * (studies - number + 1))
                patient = Patient(
                    id=f"GEN{number:06}",
                    name="GENERATED^" + "".join(chance.choices(string.ascii_uppercase, k=6)),
                    birth_date=datetime.date(chance.randrange(1955, 2000), 1, 1),
                    sex=chance.choice(["female", "male"]),
                )
                study = SourceStudy(
                    uid=f"2.25.{number}", date=day.date(), accession_number=f"A{number}"
                )
                rows[Study].append(
                    {"id": number, "uid": study.uid, "last_arrival": day, "needs_job": False}
                    | {"has_files": False, "verdict": report.quality.verdict}
                    | study_labels(patient, study, "CT chest")
                )
                own = {
                    "patient": patient.model_dump(mode="json"),
                    "study": study.model_dump(mode="json"),
                }
                rows[Job].append(
                    {"study_id": number, "state": "done", "version": 1, "report": stored | own}
                )
                if number in listed:
                    entry = Entry(
                        **patient.model_dump(include={"id", "birth_date", "sex"}),
                        height_cm=round(chance.gauss(177 if patient.sex == "male" else 164, 7)),
                        blood_group=chance.choice(["O", "O", "A", "A", "B", "AB"]),
                        diagnosis=chance.choice(["IPF", "COPD", "Cystic fibrosis", "PAH"]),
                        operations=chance.choice(["bilateral", "bilateral", "any", "left"]),
                    )
                    rows[Listing].append(
                        {"patient_id": entry.id, "entry": entry.model_dump(mode="json")}
                    )
            with sessions.begin() as session:
                for table, values in rows.items():
                    if values:
                        session.execute(sa.insert(table), values)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=100_000)
    parser.add_argument("--candidates", type=int, default=500)
    parser.add_argument("--postgresql", action="store_true")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = stack.enter_context(servers.postgresql())() if arguments.postgresql else None
        node = stack.enter_context(Node(folder, {}, url))
        add_user(node, "admin", "administrator")
        send(node.port, write_ct_series(generated_chest()[0], folder / "study"))
        fill(node, node.settled_jobs(1)[0].report, arguments.studies, arguments.candidates)
        http = console_client(node, "admin")
        pages = {
            "The list of studies": "/studies",
            "Its page 1,000": "/studies?page=1000",
            "A search that finds one old study": "/studies?q=gen000123",
            "A search that finds none": "/studies?q=nobody+here",
            "Those that failed, which are none": "/studies?shown=fail",
            "A study": "/studies/1",
            "A sagittal slice": "/api/studies/1/slices/sagittal/50",
            "The ranking": "/match?sex=M&age=40&height=180&blood_group=A",
            "The ranking as JSON": "/api/match?sex=M&age=40&height=180&blood_group=A",
            "The waiting list": "/list",
            "Status": "/status",
        }
        for name, path in pages.items():
            seconds = median_seconds(lambda path=path: http.get(path).raise_for_status(), 5)
            print(f"  {name:40} {1000 * seconds:6.0f} ms")


if __name__ == "__main__":
    main()
