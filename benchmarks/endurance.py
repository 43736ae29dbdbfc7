"""The node under kills and under load, with a small PACS on loopback.

    python -m benchmarks.endurance kills [--kills 100]
    python -m benchmarks.endurance load [--studies 200] [--senders 8]

Each ends with an AssertionError if an image or a result was lost or doubled.
"""

import argparse
import random
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pydicom
import SimpleITK as sitk
from pydicom import uid
from pynetdicom import AE, build_context, evt

from lobenode.dicom_io.ct_series import write_ct_series
from lobenode.dicom_io.transport import tune_socket
from lobenode.node.config import load_config
from lobenode.node.logs import prepare_process
from lobenode.node.status import read_status
from lobenode.pipeline.phantom import generated_chest
from tests.peers import HOST, RESULT_CLASSES, Node, answers, archive, free_port, wait_for


def template(folder):
    """The generated chest, in few and small slices."""
    ct = sitk.BinShrink(generated_chest()[0], (1, 1, 2))[12:-12, 12:-12, 3:-3]
    return write_ct_series(ct, folder / "template", SeriesDescription="Chest")


def deliver_study(port, paths, number, give_up):
    """As a PACS does: an image is sent until it is acknowledged, and then never again."""
    datasets = [pydicom.dcmread(path) for path in paths]
    for index, dataset in enumerate(datasets):
        dataset.StudyInstanceUID, dataset.SeriesInstanceUID = f"2.25.{number}", f"2.25.{number}.1"
        dataset.SOPInstanceUID, dataset.PatientID = f"2.25.{number}.1.{index}", f"P{number}"
    context = build_context(uid.CTImageStorage, uid.ExplicitVRLittleEndian)
    while datasets and not give_up.is_set():
        if not answers(port):
            time.sleep(0.05)
            continue
        handlers = [(evt.EVT_CONN_OPEN, tune_socket, [60])]
        link = AE("PACS").associate(HOST, port, [context], "LOBENODE", evt_handlers=handlers)
        with suppress(RuntimeError):  # the association has gone
            while datasets and link.send_c_store(datasets[-1]).get("Status") == 0:
                datasets.pop()
        link.release()
        time.sleep(0.2 * bool(datasets))


def require_one_set_each(node, received, studies, slices):
    def settled():
        status = node.status()
        done = {job.study_uid for job in status.jobs if job.state == "done"}
        return len(done) == studies and not status.objects_undelivered

    wait_for(settled, 60 + 20 * studies)
    assert {job.report.series.slices for job in node.settled_jobs(studies) if job.report} == {
        slices
    }
    distinct = {item.SOPInstanceUID: (item.StudyInstanceUID, item.SOPClassUID) for item in received}
    expected = [(f"2.25.{n}", kind) for n in range(1, studies + 1) for kind in RESULT_CLASSES]
    assert Counter(distinct.values()) == Counter(expected)
    return len(received) - len(distinct)


def kills(folder, count, database_url=None):
    """Keeps the node at work, and kills it a random time after a random phase of that begins."""
    chance, give_up = random.Random(0), threading.Event()
    paths, port = template(folder), free_port()
    node = Node(folder, {"pacs": port}, database_url, scheduler={"patience_seconds": 5})
    longest_seconds = {"receiving": 1.5, "analysing": 2, "sending": 0.4}
    phases, studies = Counter(), 0
    with archive(port, pixels=False) as received, ThreadPoolExecutor(2) as senders:
        try:
            for _ in range(count):
                with node:
                    wanted, deadline = chance.choice(list(longest_seconds)), time.monotonic() + 30
                    while (
                        phase := _phase(node, studies)
                    ) != wanted and time.monotonic() < deadline:
                        if phase == "idle":
                            studies += 1
                            senders.submit(deliver_study, node.port, paths, studies, give_up)
                        time.sleep(0.05)
                    time.sleep(chance.uniform(0, longest_seconds[wanted]))
                    node.process.kill()
                    node.process.wait()
                    phases[_phase(node, studies)] += 1
            with node:
                resent = require_one_set_each(node, received, studies, len(paths))
        finally:
            give_up.set()
    return {"studies": studies, "kills while": dict(phases), "resent with the same UID": resent}


def _phase(node, studies):
    status = read_status(load_config(node.config).storage, limit=2)
    if any(job.state == "running" for job in status.jobs):
        return "analysing"
    if status.objects_undelivered:
        return "sending"
    last = [(job.study_uid, job.state) for job in status.jobs[:1]]
    return "idle" if last == [(f"2.25.{studies}", "done")] or not studies else "receiving"


def load(folder, studies, senders):
    """The PACS is down until a third of the studies have been analysed."""
    paths, port, give_up = template(folder), free_port(), threading.Event()
    node = Node(
        folder,
        {"pacs": port},
        storage={"keep_days": 2 / 86_400},
        scheduler={"quiet_seconds": 5, "patience_seconds": 5},
    )
    memory = {}

    def analysed():
        done = node.log.read_text().count(": done")
        memory.setdefault(done, _resident_mb(node.process.pid))
        return done

    with node, ThreadPoolExecutor(senders) as pool:
        try:
            for number in range(1, studies + 1):
                pool.submit(deliver_study, node.port, paths, number, give_up)
            wait_for(lambda: analysed() >= studies / 3, 20 * studies + 60)
            with archive(port, pixels=False) as received:
                wait_for(lambda: analysed() >= studies, 20 * studies + 60)
                node.command("retry")
                require_one_set_each(node, received, studies, len(paths))
        finally:
            give_up.set()
        wait_for(lambda: not node.files(), 120)
    fifths = [
        [mb for done, mb in memory.items() if 5 * (done - 1) // studies == n] for n in range(5)
    ]
    left = sum(path.stat().st_size for path in node.storage.rglob("*") if path.is_file())
    return {
        "MB of node and worker, highest in each fifth of the run": [
            tuple(map(max, zip(*part, strict=True))) for part in fifths
        ],
        "MB left on disk, all of it the database": round(left / 1e6, 1),
    }


def _resident_mb(pid):
    node = psutil.Process(pid)
    return [process.memory_info().rss // 10**6 for process in (node, *node.children())]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=["kills", "load"])
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--senders", type=int, default=8)
    arguments = parser.parse_args()
    prepare_process()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.trial == "kills":
            print(kills(Path(folder), arguments.kills))
        else:
            print(load(Path(folder), arguments.studies, arguments.senders))


if __name__ == "__main__":
    main()
