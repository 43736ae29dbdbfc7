import json
import subprocess
import sys

import pytest

from tests.peers import Node, Orthanc, archive, free_port, lobenode, send, wait_for
from tests.series import write_block


@pytest.mark.parametrize("name", ["generated", "LIDC-IDRI-0001"])
def test_a_study_that_orthanc_forwards_gains_a_seg_and_an_sr(tmp_path, study, name):
    paths, orthanc = sorted(study(name).rglob("*.dcm")), Orthanc(tmp_path)
    with Node(tmp_path, {"pacs": orthanc.port}) as node, orthanc.running(node.port):
        [study_id] = {orthanc.call("/instances", p.read_bytes())["ParentStudy"] for p in paths}
        before = orthanc.call("/series")
        forwarded = orthanc.call("/modalities/lobenode/store", study_id.encode())
        assert (forwarded["InstancesCount"], forwarded["FailedInstancesCount"]) == (len(paths), 0)

        [job] = node.settled_jobs(1)
        assert job.state == "done", job.reason
        wait_for(lambda: node.status().objects_undelivered == 0)
        assert orthanc.call("/studies") == [study_id]
        new = [s for s in orthanc.call(f"/studies/{study_id}/series") if s["ID"] not in before]
        assert sorted(series["MainDicomTags"]["Modality"] for series in new) == ["SEG", "SR"]
    assert node.process.returncode == 0


def test_acknowledged_images_and_results_outlive_kills_and_an_outage(tmp_path, study):
    paths, port = sorted(study().iterdir()), free_port()
    node = Node(tmp_path, {"dead": free_port(), "pacs": port})
    with node:
        assert set(send(node.port, paths[:70])) == {0}
        node.process.kill()
    with node:
        assert set(send(node.port, paths[70:])) == {0}
        wait_for(lambda: [job for job in node.status().jobs if job.state == "running"])
        node.process.kill()
    with node:
        job = node.settled_jobs(1)[-1]
        assert job.report.series.slices == len(paths)
        wait_for(lambda: all(item.error for item in node.status().jobs[0].deliveries))
        assert "Check that PACS is up" in lobenode("status", "--config", node.config).stdout
        node.process.kill()
    answers = iter([0xA700])
    with archive(port, answer=lambda: next(answers, 0)) as received, node:
        wait_for(lambda: node.status().objects_undelivered == 2)
    assert len(received) == 3
    assert len({dataset.SOPInstanceUID for dataset in received}) == 2
    status = json.loads(lobenode("status", "--json", cwd=tmp_path).stdout)
    deliveries = status["jobs"][0]["deliveries"]
    assert {item["destination"]: item["delivered"] for item in deliveries} == {
        "dead": False,
        "pacs": True,
    }


def test_late_slices_count_but_repeats_and_our_own_objects_send_nothing(tmp_path, study):
    paths, port = sorted(study().iterdir()), free_port()
    with archive(port) as received, Node(tmp_path, {"pacs": port}) as node:
        send(node.port, paths[:80] + paths[81:])
        [first] = node.settled_jobs(1)
        assert (first.state, "gap of 4 mm" in first.reason) == ("declined", True)

        send(node.port, paths[80:81])
        assert node.settled_jobs(2)[1].state == "done"
        wait_for(lambda: len(received) == 2)

        assert set(send(node.port, [*received, *paths[:5]])) == {0}
        assert node.status().studies_arriving == 0

        same = {"StudyInstanceUID": first.study_uid, "PatientID": "SECRET42"}
        send(node.port, write_block(tmp_path / "scout", slices=1, **same))
        assert node.settled_jobs(3)[2].state == "unchanged"
        assert (len(received), node.status().objects_undelivered) == (2, 0)

        people = ["--donor-sex=M", "--donor-age=40", "--donor-height=180", "--recipient-sex=M"]
        people += ["--recipient-age=40", "--recipient-height=180", "--recipient", first.study_uid]
        [candidate] = json.loads(lobenode("match", *people, "--json", cwd=tmp_path).stdout)[
            "candidates"
        ]
        assert (candidate["id"], candidate["scan"]["date"]) == ("SECRET42", "2000-01-01")

        second = lobenode("serve", "--config", node.config)
        assert (second.returncode, "Another lobenode" in second.stderr) == (2, True)
    assert "SECRET42" not in node.log.read_text()
    assert "Sesame" not in node.log.read_text()


def test_a_job_that_overruns_fails_after_three_attempts(tmp_path, study):
    with Node(tmp_path, {}, job_timeout_seconds=0.01) as node:
        send(node.port, sorted(study().iterdir()))
        [job] = node.settled_jobs(1)
    assert (job.state, "Raise scheduler.job_timeout_seconds" in job.reason) == ("failed", True)
    assert "attempt 3 of 3" in node.log.read_text()


def test_the_listening_process_does_not_import_torch():
    code = "import sys, lobenode.node.cli, lobenode.node.demo; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
