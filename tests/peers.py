"""The node and its peers, on loopback."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import pydicom
import yaml
from pydicom import uid
from pynetdicom import AE, build_context, evt

from lobenode.dicom_io.transport import tune_socket
from lobenode.node.config import load_config
from lobenode.node.status import read_status

HOST = "127.0.0.1"
RESULT_CLASSES = (
    uid.SegmentationStorage,
    uid.ComprehensiveSRStorage,
    uid.EncapsulatedPDFStorage,
    uid.SecondaryCaptureImageStorage,
)
_PORTS = iter(range(15_000 + os.getpid() % 150 * 100, 32_000))
LOBENODE = [sys.executable, "-m", "lobenode"]


def lobenode(*arguments, **options):
    command = [*LOBENODE, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def free_port():
    """Below those that the system hands to outgoing connections, so that it stays free."""
    for port in _PORTS:
        with suppress(OSError), socket.create_server((HOST, port)):
            return port
    raise OSError("No port is free.")


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def destination(to):
    settings = to if isinstance(to, dict) else {"port": to}
    return settings if "url" in settings else {"ae_title": "PACS", "host": HOST} | settings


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
    statuses = [association.send_c_store(dataset).get("Status") for dataset in datasets]
    association.release()
    return statuses


@contextmanager
def archive(port, *, answer=lambda: 0, accepts=RESULT_CLASSES, pixels=True):
    """A storage SCP that knows Implicit VR only, as old ones do. Yields what it was sent."""
    received = []

    def keep(event):
        event.dataset.file_meta = event.file_meta
        if not pixels:
            event.dataset.pop("PixelData", None)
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
    """`lobenode serve` as a process of its own. A destination is a port, or its settings."""

    def __init__(self, folder, destinations, database_url=None, **sections):
        self.port, self.http_port, self.storage = free_port(), free_port(), folder / "data"
        self.config, self.log = folder / "config.yaml", folder / "node.log"
        settings = {
            "listener": {"port": self.port},
            "console": {"port": self.http_port},
            "storage": {"path": "data", "database_url": database_url, "min_free_gb": 0},
            "scheduler": {"quiet_seconds": 1, "patience_seconds": 1, "retry_seconds": 0.2},
            "destinations": [
                {"name": name, **destination(to)} for name, to in destinations.items()
            ],
        }
        for name, given in sections.items():
            settings[name] = settings.get(name, {}) | given if isinstance(given, dict) else given
        self.config.write_text(yaml.safe_dump(settings))

    def command(self, *arguments):
        return lobenode(*arguments, "--config", self.config)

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
        return read_status(load_config(self.config).storage, limit=1000)

    def settled_jobs(self, count):
        """Oldest first, once there are that many and none is waiting or running."""

        def settled():
            jobs = (status := self.status()).jobs
            busy = status.studies_arriving or any(j.state in ("queued", "running") for j in jobs)
            return len(jobs) >= count and not busy and jobs[::-1]

        return wait_for(settled)

    def delivered(self):
        wait_for(lambda: self.status().objects_undelivered == 0)

    def files(self):
        return [path for path in (self.storage / "studies").rglob("*") if path.is_file()]
