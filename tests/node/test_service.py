"""The running node, on each database."""

import json
import subprocess
import sys

import pydicom
import pytest
from pydicom import uid

from benchmarks import endurance
from lobenode.dicom_io.ct_series import write_ct_series
from tests.node.test_corrections import corrected
from tests.peers import HOST, Node, archive, free_port, send, wait_for
from tests.series import write_block
from tests.servers import fetch

PATIENT = {
    "PatientID": "SECRET42",
    "PatientName": "Sesame^Open",
    "PatientBirthDate": "19600504",
    "PatientSex": "F",
}


@pytest.fixture
def chest_series(tmp_path, small_chest):
    def write(name="ct", **attributes):
        given = {"SeriesDescription": "Chest", **PATIENT, **attributes}
        return write_ct_series(small_chest, tmp_path / name, **given)

    return write


def descriptions(received):
    return [dataset.SeriesDescription for dataset in received]


def test_kills_lose_no_image_and_double_no_result(tmp_path, database_url):
    outcome = endurance.kills(tmp_path, 3, database_url)
    assert sum(outcome["kills while"].values()) == 3


def test_several_senders_and_an_outage_end_delivered_with_an_empty_spool(tmp_path):
    assert endurance.load(tmp_path, 4, 4)["MB left on disk, all of it the database"] < 5


def test_a_study_from_first_images_to_correction_and_expiry(tmp_path, chest_series, database_url):
    paths, port = chest_series(), free_port()
    study_uid = pydicom.dcmread(paths[0]).StudyInstanceUID
    with archive(port) as received, Node(tmp_path, {"pacs": port}, database_url) as node:
        send(node.port, paths[:40] + paths[41:])
        [first] = node.settled_jobs(1)
        assert "missing_slices" in [finding.code for finding in first.report.quality.findings]
        node.delivered()

        send(node.port, paths[40:41])
        assert (node.settled_jobs(2)[1].version, node.delivered()) == (2, None)
        assert all(" v2 (" in words for words in descriptions(received[4:]))

        assert set(send(node.port, [*received, *paths[:5]])) == {0}
        assert node.status().studies_arriving == 0
        send(
            node.port,
            write_block(tmp_path / "scout", slices=1, StudyInstanceUID=study_uid, **PATIENT),
        )
        assert node.settled_jobs(3)[2].state == "unchanged"

        send(node.port, [corrected(received[4])])
        assert node.settled_jobs(4)[3].report.revision.corrected_by == "Doe^Jane"
        node.delivered()
        assert "queued as job 5" in node.command("retry", 1).stdout
        assert (node.settled_jobs(5)[4].state, len(received)) == ("unchanged", 12)

        second = node.command("serve")
        assert (second.returncode, "Another lobenode" in second.stderr) == (2, True)
        log = node.log.read_text()
    assert (node.process.returncode, "SECRET42" in log, "Sesame" in log) == (0, False, False)
    assert {json.loads(line)["level"] for line in log.splitlines()} == {"info"}

    with (
        archive(port) as later,
        Node(tmp_path, {"pacs": port}, database_url, storage={"keep_days": 0}) as node,
    ):
        wait_for(lambda: len(node.files()) == 1)  # the corrected outline
        send(node.port, paths[30:50])
        assert (node.settled_jobs(6)[5].state, later) == ("unchanged", [])
        wait_for(lambda: len(node.files()) == 1)

        send(node.port, [corrected(received[0])])
        assert "have expired" in node.settled_jobs(7)[6].reason
        assert descriptions(wait_for(lambda: later)) == ["Lung lobes report v4 (no result)"]

        people = ["--donor-sex=M", "--donor-age=40", "--donor-height=180", "--recipient-height=165"]
        matched = node.command("match", *people, "--recipient", study_uid, "--json")
        assert json.loads(matched.stdout)["candidates"][0]["id"] == "SECRET42"
        trail = map(json.loads, node.command("audit", study_uid, "--json").stdout.splitlines())
        assert {entry["action"] for entry in trail} == {
            "received",
            "sent",
            "retried",
            "deleted",
            "viewed",
        }


def test_mixed_patients_are_held_until_corrected_and_then_unlinked(
    tmp_path, chest_series, database_url
):
    port, ids = free_port(), {"StudyInstanceUID": "1.2.3", "StudyDate": "20200101"}
    (tmp_path / "list.csv").write_text("ID;Sex;Born;Height\nSECRET42;F;4.5.1960;1,65\n")
    with Node(
        tmp_path, {"pacs": port}, database_url, matching={"waiting_list": "list.csv"}
    ) as node:
        send(node.port, chest_series("first", **ids))
        assert node.settled_jobs(1)[0].report.patient.height_cm == 165
        renamed = chest_series("renamed", PatientID="OTHER", **ids)
        send(node.port, chest_series("second", StudyDate="20220101"))
        assert str(node.settled_jobs(2)[1].report.baseline.date) == "2020-01-01"

        send(node.port, renamed[:10])
        assert node.settled_jobs(3)[2].state == "held"
        metrics = fetch(f"http://{HOST}:{node.http_port}/metrics").decode()
        assert 'lobenode_studies_stalled{state="held"} 1.0' in metrics
        assert json.loads(fetch(f"http://{HOST}:{node.http_port}/health"))["status"] == "ok"
        with archive(port) as received:
            node.command("retry")
            wait_for(lambda: node.status().objects_undelivered == 4)
            assert "1.2.3" not in {dataset.StudyInstanceUID for dataset in received}

            send(node.port, renamed[10:])
            assert node.settled_jobs(4)[3].report.patient.id == "OTHER"
            node.delivered()
            assert [d.PatientID for d in received if d.StudyInstanceUID == "1.2.3"] == ["OTHER"] * 4
        send(node.port, chest_series("third", StudyDate="20210101"))
        assert node.settled_jobs(5)[4].report.baseline is None

        assert node.command("forget", "1.2.3").returncode == 0
        assert not any(b"OTHER" in path.read_bytes()[:2000] for path in node.files())


def test_routes_styles_notices_and_a_dead_destination(tmp_path, chest_series):
    ports = {name: free_port() for name in ("pacs", "transplant", "dead")}
    slim = {
        "port": ports["transplant"],
        "outputs": ["sr"],
        "series_number": 70,
        "series_description": "Donor",
    }
    route = {"description": "donor", "priority": 5, "destinations": ["transplant"]}
    node = Node(
        tmp_path, ports | {"transplant": slim}, routes=[route], scheduler={"quiet_seconds": 3}
    )
    with archive(ports["pacs"]) as pacs, archive(ports["transplant"]) as transplant:
        with node:
            send(node.port, write_block(tmp_path / "head", StudyDescription="Head"))
            send(node.port, write_block(tmp_path / "bad", slices=5, StudyDescription="CT Thorax"))
            send(node.port, chest_series("donor", StudyDescription="Organ DONOR"))
            node.process.kill()
        with node:
            assert [job.state for job in node.settled_jobs(3)] == ["declined", "declined", "done"]
            wait_for(lambda: node.status().objects_undelivered == 1)
    assert descriptions(pacs) == ["Lung lobes report v1 (no result)"]
    assert sorted((d.SeriesNumber, d.SeriesDescription[:20]) for d in transplant) == [
        (71, "Donor SR v1 (automat"),
        (71, "Donor SR v1 (no resu"),
    ]
    assert "Job 3" in next(
        line for line in node.log.read_text().splitlines() if "analysing" in line
    )


def test_a_thick_series_waits_for_the_thin_one(tmp_path, chest, chest_series):
    with Node(tmp_path, {}, scheduler={"patience_seconds": 600}) as node:
        send(node.port, chest_series(StudyInstanceUID="1.2.3"))
        wait_for(lambda: any("Waiting for" in (job.reason or "") for job in node.status().jobs))
        send(
            node.port,
            write_ct_series(chest[0], tmp_path / "thin", StudyInstanceUID="1.2.3", **PATIENT),
        )
        [job] = node.settled_jobs(1)
    assert (job.version, job.report.series.thickness_mm) == (1, 2)


def test_a_job_that_overruns_fails_after_three_attempts_with_a_notice(tmp_path, chest_series):
    port = free_port()
    with archive(port) as received:
        with Node(tmp_path, {"pacs": port}, scheduler={"job_timeout_seconds": 0.01}) as node:
            send(node.port, chest_series())
            [job] = node.settled_jobs(1)
            node.delivered()
        assert (job.state, "Raise scheduler.job_timeout_seconds" in job.reason) == ("failed", True)
        assert [dataset.SOPClassUID for dataset in received] == [uid.SecondaryCaptureImageStorage]
        assert "NEEDS ATTENTION" in node.command("status").stdout
        with Node(tmp_path, {"pacs": port}) as node:
            node.command("retry")
            assert node.settled_jobs(2)[1].state == "done"


def test_the_listening_process_does_not_import_torch():
    code = "import sys, lobenode.node.cli, lobenode.node.demo; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
