"""The node among other people's servers."""

import csv
from pathlib import Path

import psutil
import pydicom
import pytest

from lobenode.dicom_io.ct_series import write_ct_series
from tests import needs
from tests.peers import HOST, Node, answers, archive, free_port, send, wait_for
from tests.servers import Orthanc, dask_cluster, fetch, running

PLUGIN = Path(__file__).parents[2] / "deploy/orthanc/forward_chest_ct.py"
ALL_FOUR = ["DOC", "OT", "SEG", "SR"]


def test_orthancs_plugin_forwards_a_real_study_once_and_orthanc_commits_to_the_results(
    tmp_path, study
):
    orthanc = Orthanc(tmp_path, ["Python"], PythonScript=str(PLUGIN), StableAge=2)
    pacs = {"port": orthanc.port, "storage_commitment": True}
    node = Node(tmp_path, {"pacs": pacs})
    with orthanc.running(node.port):  # while the node is down
        orthanc.upload(filter(Path.is_file, study("head-tilt").rglob("*.dcm")))
        chest = orthanc.upload(sorted(study("LIDC-IDRI-0001").rglob("*.dcm")))
        wait_for(lambda: "has not reached" in (tmp_path / "orthanc.log").read_text())
    with node, orthanc.running(node.port):
        [job] = node.settled_jobs(1)
        assert (job.state, job.report.revision.corrected) == ("done", False)
        node.delivered()
        assert (orthanc.our_series(), len(orthanc.call("/studies"))) == (ALL_FOUR, 2)
        wait_for(lambda: orthanc.call(f"/studies/{chest}")["IsStable"])
        checked = node.command("check")
        assert (checked.returncode, checked.stdout.count("ok ")) == (0, 5), checked.stdout
        metrics = fetch(f"http://{HOST}:{node.http_port}/metrics").decode()
        assert (
            'lobenode_objects_received_total{outcome="stored"} 137.0' in metrics
        )  # CT, nodule SEGs


def test_pull_by_move_and_by_get_with_results_by_stow(tmp_path, small_chest):
    orthanc = Orthanc(tmp_path, ["DicomWeb"])
    source = {"name": "archive", "ae_title": "PACS", "host": HOST, "port": orthanc.port}
    destinations = {
        "web": {"url": f"{orthanc.url}/dicom-web"},
        "wrong": {"url": f"{orthanc.url}/app"},
    }
    with Node(tmp_path, destinations, sources=[source]) as node, orthanc.running(node.port):
        for accession, options in (("A1", []), ("A2", ["--get"])):
            orthanc.upload(
                write_ct_series(small_chest, tmp_path / accession, AccessionNumber=accession)
            )
            run = node.command("pull", accession, *options)
            assert (run.returncode, "74 objects came" in run.stdout) == (0, True), run.stderr
        assert [job.state for job in node.settled_jobs(2)] == ["done", "done"]
        wait_for(lambda: node.status().objects_undelivered == 8)
        assert orthanc.our_series() == sorted(2 * ALL_FOUR)
        assert [node.command("pull", value).returncode for value in ("A3", "A*")] == [3, 2]


@pytest.mark.parametrize("theirs", ["peer", "stranger"])
def test_results_go_to_dcmtk_over_tls_only_if_it_is_trusted(
    tmp_path, small_chest, certificates, theirs
):
    port, files = free_port(), {"certificate": "node.pem", "key": "node.key", "trusted": "ca.pem"}
    tls = {key: str(certificates / name) for key, name in files.items()}
    (inbox := tmp_path / "inbox").mkdir()
    command = [needs.program("storescp", "Debian's dcmtk"), "-od", inbox, "+cf", "ca.pem"]
    command += ["+tls", f"{theirs}.key", f"{theirs}.pem", port]
    node = Node(tmp_path, {"pacs": {"port": port, "tls": tls}})
    with running(command, cwd=certificates):
        wait_for(lambda: answers(port))
        if theirs == "stranger":
            checked = node.command("check")
            assert (checked.returncode, "trusts the other's certificate" in checked.stdout) == (
                1,
                True,
            )
            return
        with node:
            send(node.port, write_ct_series(small_chest, tmp_path / "ct"))
            node.settled_jobs(1)
            node.delivered()
    assert sorted(pydicom.dcmread(path).Modality for path in inbox.iterdir()) == ALL_FOUR


def test_a_dask_worker_killed_mid_job_loses_nothing(
    tmp_path, small_chest, certificates, new_postgresql_database
):
    port, files = free_port(), {"certificate": "node.pem", "key": "node.key", "trusted": "ca.pem"}
    tls = {key: str(certificates / name) for key, name in files.items()}
    with dask_cluster(tmp_path, 2, certificates) as (address, workers), archive(port) as received:
        cluster = {"dask_address": address, "tls": tls}
        with Node(tmp_path, {"pacs": port}, new_postgresql_database(), workers=cluster) as node:
            for name in "ab":
                send(node.port, write_ct_series(small_chest, tmp_path / "cohort" / name))
            busy = wait_for(lambda: [w for w in workers if psutil.Process(w.pid).children()])
            busy[0].kill()
            assert [job.state for job in node.settled_jobs(2)] == ["done", "done"]
            node.delivered()
        assert len(received) == 8
        run = node.command("batch", tmp_path / "cohort", "--out", tmp_path / "out")
        assert run.returncode == 0, run.stderr
    with (tmp_path / "out/results.csv").open(encoding="utf-8-sig") as file:
        assert [row["state"] for row in csv.DictReader(file)] == ["done", "done"]
