"""The node and its peers, on loopback."""

import json
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager

import pydicom
import yaml
from pydicom import uid
from pynetdicom import AE, build_context, evt

from lobenode.dicom_io.sending import tune_socket
from lobenode.node.status import read_status
from tests import needs

HOST = "127.0.0.1"
LOBENODE = [sys.executable, "-m", "lobenode"]


def lobenode(*arguments, **options):
    command = [*LOBENODE, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def free_port():
    with socket.create_server((HOST, 0)) as server:
        return server.getsockname()[1]


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.1)
    return value


def send(port, objects, *, calling="PACS", called="LOBENODE"):
    """The statuses, or None if the association is not accepted."""
    datasets = [o if isinstance(o, pydicom.Dataset) else pydicom.dcmread(o) for o in objects]
    kinds = {(d.SOPClassUID, d.file_meta.TransferSyntaxUID) for d in datasets}
    association = AE(calling).associate(
        HOST,
        port,
        [build_context(*kind) for kind in kinds],
        ae_title=called,
        evt_handlers=[(evt.EVT_CONN_OPEN, tune_socket, [30])],
    )
    if not association.is_established:
        return None
    statuses = [association.send_c_store(dataset).Status for dataset in datasets]
    association.release()
    return statuses


@contextmanager
def archive(
    port, *, answer=lambda: 0, accepts=(uid.SegmentationStorage, uid.ComprehensiveSRStorage)
):
    """A storage SCP that knows Implicit VR only, as old ones do. Yields what it was sent."""
    received = []

    def keep(event):
        event.dataset.file_meta = event.file_meta
        received.append(event.dataset)
        return answer()

    entity = AE("PACS")
    entity.maximum_pdu_size = 2**20
    for sop_class in accepts:
        entity.add_supported_context(sop_class, uid.ImplicitVRLittleEndian)
    entity.start_server((HOST, port), block=False, evt_handlers=[(evt.EVT_C_STORE, keep)])
    try:
        yield received
    finally:
        entity.shutdown()


class Node:
    """`lobenode serve` as a process of its own."""

    def __init__(self, folder, destinations, **scheduler):
        self.port, self.storage = free_port(), folder / "data"
        self.config, self.log = folder / "config.yaml", folder / "node.log"
        settings = {
            "listener": {"port": self.port},
            "storage": {"path": "data"},
            "scheduler": {"quiet_seconds": 2, "retry_seconds": 0.2, **scheduler},
            "destinations": [
                {"name": name, "ae_title": "PACS", "host": HOST, "port": port}
                for name, port in destinations.items()
            ],
        }
        self.config.write_text(yaml.safe_dump(settings))

    def __enter__(self):
        with self.log.open("w") as log:
            command = [*LOBENODE, "serve", "--config", self.config]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        wait_for(lambda: "listening" in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait(60)

    def status(self):
        return read_status(self.storage, limit=100)

    def settled_jobs(self, count):
        """Oldest first, once there are that many and none is waiting or running."""

        def settled():
            jobs = self.status().jobs
            busy = any(job.state in ("queued", "running") for job in jobs)
            return len(jobs) >= count and not busy and jobs[::-1]

        return wait_for(settled)


class Orthanc:
    def __init__(self, folder):
        self._program = needs.program("Orthanc", "Debian's orthanc")
        self._folder, self._http_port, self.port = folder, free_port(), free_port()

    @contextmanager
    def running(self, node_port):
        config = self._folder / "orthanc.json"
        settings = {
            "StorageDirectory": str(self._folder / "orthanc"),
            "HttpPort": self._http_port,
            "RemoteAccessAllowed": False,
            "DicomAet": "PACS",
            "DicomPort": self.port,
            "DicomModalities": {"lobenode": ["LOBENODE", HOST, node_port]},
        }
        config.write_text(json.dumps(settings))
        log = self._folder / "orthanc.log"
        with subprocess.Popen(
            [self._program, f"--logfile={log}", config], env={"TCP_NODELAY": "1"}
        ) as process:
            try:
                wait_for(lambda: log.exists() and "Orthanc has started" in log.read_text(), 60)
                yield self
            finally:
                process.terminate()

    def call(self, path, body=None):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        request = urllib.request.Request(f"http://{HOST}:{self._http_port}{path}", body)
        request.add_header("Content-Type", "application/octet-stream")
        with opener.open(request, timeout=300) as response:
            return json.load(response)
