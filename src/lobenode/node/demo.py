"""Routes one study through a real node and a small PACS, all on loopback."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pydicom
from pydicom import Dataset, uid
from pynetdicom import AE, AllStoragePresentationContexts, build_context, evt

from lobenode.dicom_io.headers import Instance, read_series
from lobenode.dicom_io.refusal import DeclinedError
from lobenode.dicom_io.selection import Patterns, rank_series
from lobenode.dicom_io.transport import tune_socket
from lobenode.node.config import Config, StorageConfig
from lobenode.node.database import ACTIVE, JobState
from lobenode.node.service import RunningNode, running_node
from lobenode.node.status import read_status
from lobenode.node.worker import WorkerError
from lobenode.reports.report import Report

_HOST = "127.0.0.1"
_PACS = "DEMOPACS"
_PATIENCE_SECONDS = 900


@dataclass(frozen=True, slots=True)
class RoundTrip:
    sent: int
    returned: list[Dataset]
    report: Report
    node: RunningNode


@contextmanager
def round_trip(
    paths: Sequence[Path], storage: Path, on_stage: Callable[[str], None]
) -> Iterator[RoundTrip]:
    """The node and the PACS run until it is left."""
    study = read_series(paths)
    rank_series(study, Patterns())  # declines a folder of several studies
    instances = [item for series in study for item in series.instances]
    on_stage("Starting the node and the PACS")
    with _pacs() as (pacs_port, returned):
        config = Config.model_validate(
            {
                "listener": {"host": _HOST, "port": 0},
                "storage": {"path": storage, "min_free_gb": 0},
                "console": {"port": 0},
                "scheduler": {"quiet_seconds": 2, "patience_seconds": 2},
                "destinations": [
                    {"name": "demo", "ae_title": _PACS, "host": _HOST, "port": pacs_port}
                ],
            }
        )
        with running_node(config) as node:
            _route(instances, config.listener.ae_title, node.port, on_stage)
            on_stage("Waiting for the node to analyse the study")
            report = _await_delivery(config.storage)
            yield RoundTrip(len(instances), returned, report, node)


@contextmanager
def _pacs() -> Iterator[tuple[int, list[Dataset]]]:
    returned: list[Dataset] = []

    def keep(event: evt.Event) -> int:
        returned.append(event.dataset)
        return 0

    entity = AE(_PACS)
    entity.maximum_pdu_size = 0
    entity.supported_contexts = AllStoragePresentationContexts
    server = entity.start_server((_HOST, 0), block=False, evt_handlers=[(evt.EVT_C_STORE, keep)])
    try:
        yield (server.server_address[1] if server else 0), returned
    finally:
        entity.shutdown()


def _route(
    instances: Sequence[Instance], ae_title: str, port: int, on_stage: Callable[[str], None]
) -> None:
    def syntax(dataset: Dataset) -> uid.UID:
        return uid.UID(dataset.file_meta.get("TransferSyntaxUID", uid.ImplicitVRLittleEndian))

    kinds = {(item.header.SOPClassUID, syntax(item.header)) for item in instances}
    association = AE(_PACS).associate(
        _HOST,
        port,
        [build_context(*kind) for kind in kinds],
        ae_title=ae_title,
        evt_handlers=[(evt.EVT_CONN_OPEN, tune_socket, [60])],
    )
    try:
        for number, item in enumerate(instances, 1):
            on_stage(f"The PACS is sending object {number} of {len(instances)}")
            dataset = pydicom.dcmread(item.path, force=True)
            dataset.file_meta.TransferSyntaxUID = syntax(dataset)
            if association.send_c_store(dataset).get("Status") != 0:
                raise WorkerError(f"The node did not store {item.path}. Check the free disk space.")
    finally:
        association.release()


def _await_delivery(storage: StorageConfig) -> Report:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        time.sleep(0.2)
        status = read_status(storage, limit=10)
        if status.studies_arriving or status.objects_undelivered:
            continue
        if any(job.state in ACTIVE for job in status.jobs):
            continue
        if report := next((job.report for job in status.jobs if job.report), None):
            return report
        if not status.jobs:
            raise DeclinedError("The study holds no CT images.")
        job = status.jobs[0]
        raise (DeclinedError if job.state == JobState.DECLINED else WorkerError)(job.reason)
    raise WorkerError(f"No result came back in {_PATIENCE_SECONDS} s.")
