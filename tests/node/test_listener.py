import re
import socket
import subprocess
from pathlib import Path

import pydicom
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from pydicom import uid
from pynetdicom import AE, build_context
from pynetdicom.dsutils import split_dataset
from sqlalchemy.orm import Session, sessionmaker

from lobenode.dicom_io import syntaxes
from lobenode.dicom_io.seg_format import SEG_CLASSES, WRITABLE
from lobenode.dicom_io.slices import CT_CLASSES
from lobenode.node import database, migrations
from lobenode.node.checking import storage_contexts
from lobenode.node.config import Config, StorageConfig
from lobenode.node.destinations import DicomDestination
from lobenode.node.listener import Listener
from lobenode.node.output_style import Output
from lobenode.node.spool import Spool
from lobenode.node.status import read_status
from lobenode.node.study_list import list_studies
from tests import needs
from tests.peers import HOST, send, wait_for
from tests.reports.test_change import report
from tests.series import write_block


@pytest.fixture
def sessions(tmp_path, database_url):
    engine = database.connect(StorageConfig(path=tmp_path, database_url=database_url))
    migrations.upgrade(engine)
    yield sessionmaker(engine)
    engine.dispose()


@pytest.fixture
def listen(request, tmp_path, sessions):
    def port_of(min_free_gb=0, **settings):
        config = Config(listener={"port": 0, **settings}, storage={"min_free_gb": min_free_gb})
        listener = Listener(config, Spool(tmp_path), sessions)
        request.addfinalizer(listener.stop)
        return listener.port

    return port_of


@pytest.fixture
def port(listen):
    return listen(allowed_callers=["PACS"])


def recorded(sessions):
    with sessions() as session:
        return list(session.scalars(sa.select(database.Instance.path)))


def body(path):
    return path.read_bytes()[split_dataset(path)[1] :]


def test_the_migrations_make_the_schema_of_the_models(sessions):
    with sessions() as session:
        context = MigrationContext.configure(session.connection())
        assert compare_metadata(context, database.Base.metadata) == []


def test_dcmtk_echoes_and_its_bytes_are_kept(tmp_path, port, sessions):
    [path] = write_block(tmp_path / "sent", slices=1)
    address = ["-aet", "PACS", "-aec", "LOBENODE", HOST, str(port)]
    subprocess.run([needs.program("echoscu", "Debian's dcmtk"), *address], check=True)
    subprocess.run([needs.program("storescu", "Debian's dcmtk"), *address, path], check=True)
    [stored] = recorded(sessions)
    assert body(tmp_path / stored) == body(path)
    assert (tmp_path / stored).stat().st_mode & 0o077 == 0


@pytest.mark.filterwarnings("ignore")
def test_private_classes_and_odd_uids_are_set_aside_inside_the_spool(tmp_path, port, sessions):
    paths = write_block(
        tmp_path / "sent", 1, SOPClassUID="1.3.12.2.1107.5.9.1", StudyInstanceUID="../../x"
    )
    assert send(port, paths) == [0]
    [stored] = recorded(sessions)
    assert (tmp_path / stored).resolve().parents[1] == tmp_path / "studies"


def test_a_lossless_syntax_is_chosen_over_a_lossy_one(port):
    entity = AE("PACS")
    entity.add_requested_context(uid.CTImageStorage, [uid.JPEG2000, uid.ExplicitVRLittleEndian])
    association = entity.associate(HOST, port, ae_title="LOBENODE")
    [context] = association.accepted_contexts
    association.release()
    assert context.transfer_syntax == [uid.ExplicitVRLittleEndian]


@pytest.mark.parametrize("titles", [{"calling": "STRANGER"}, {"called": "OTHER"}])
def test_strangers_are_rejected(tmp_path, port, titles):
    assert send(port, write_block(tmp_path / "sent", slices=1), **titles) is None


def test_what_cannot_be_kept_is_not_acknowledged(tmp_path, port, sessions):
    [path] = write_block(tmp_path / "sent", slices=1)
    nameless = pydicom.dcmread(path)
    del nameless.StudyInstanceUID
    (tmp_path / "partial").rmdir()
    assert send(port, [path, nameless]) == [0xA700, 0xC000]
    assert recorded(sessions) == []


def test_a_nearly_full_disk_answers_out_of_resources(tmp_path, listen):
    assert send(listen(min_free_gb=1e9), write_block(tmp_path / "sent", slices=1)) == [0xA700]


@pytest.mark.parametrize(("network", "expected"), [("127.0.0.0/8", [0]), ("192.0.2.1", None)])
def test_only_allowed_addresses_get_in(tmp_path, listen, sessions, network, expected):
    paths = write_block(tmp_path / "sent", slices=1)
    assert send(listen(allowed_addresses=[network]), paths) == expected
    with sessions() as session:
        [event] = session.scalars(sa.select(database.Event))
    assert (event.action, HOST in event.actor) == ("received" if expected else "rejected", True)


def test_the_size_limit_is_for_each_object_not_the_association(tmp_path, listen, sessions):
    port, datasets = (
        listen(max_object_mb=1),
        list(map(pydicom.dcmread, write_block(tmp_path / "sent", 7))),
    )
    for dataset, size in zip(datasets, [900_000] * 6 + [2**23], strict=True):
        dataset.PixelData = bytes(size)
    assert send(port, datasets) == [0] * 6 + [None]
    assert len(recorded(sessions)) == 6


@pytest.mark.parametrize(
    "opening", [b"", b"\x01\x00\xff\xff\xff\xff"], ids=["silent", "4 GB request"]
)
def test_a_client_that_is_idle_or_announces_too_much_is_dropped(listen, opening):
    port = listen(idle_seconds=60 if opening else 0.3)
    with socket.create_connection((HOST, port), timeout=10) as client:
        client.sendall(opening)
        assert client.recv(1) in (b"", b"\x07")  # closed, or aborted


def test_port_probes_do_not_lock_the_pacs_out(tmp_path, listen):
    port, paths = listen(max_associations=2), write_block(tmp_path / "sent", slices=1)
    for _ in range(10):
        socket.create_connection((HOST, port)).close()
    assert wait_for(lambda: send(port, paths), seconds=5) == [0]


def test_tls_admits_dcmtk_with_a_trusted_certificate_only(tmp_path, listen, sessions, certificates):
    files = {"certificate": "node.pem", "key": "node.key", "trusted": "ca.pem"}
    port = listen(tls={key: certificates / name for key, name in files.items()})
    [path] = write_block(tmp_path / "sent", slices=1)

    def stored(*security):
        command = [
            needs.program("storescu", "Debian's dcmtk"),
            "-aec",
            "LOBENODE",
            "-ta",
            "5",
            *security,
        ]
        return subprocess.run([*command, HOST, str(port), path], cwd=certificates).returncode == 0

    with socket.create_connection((HOST, port)):  # a client that never shakes hands holds up nobody
        assert not stored()
        assert not stored("+tla", "+cf", "ca.pem")
        assert not stored("+tls", "stranger.key", "stranger.pem", "+cf", "ca.pem")
        assert recorded(sessions) == []
        assert stored("+tls", "peer.key", "peer.pem", "+cf", "ca.pem")
    assert len(recorded(sessions)) == 1


def test_the_conformance_statement_lists_the_contexts_that_are_really_offered(port):
    statement = (Path(__file__).parents[2] / "docs/dicom.md").read_text(encoding="utf-8")
    sections = dict(re.findall(r"^#+ (.*)\n((?:(?!#).*\n)*)", statement, re.MULTILINE))
    read, classes, sent = (
        [
            re.findall(r"`(1\.2\.840[\d.]+)`", row)
            for row in sections[name].splitlines()
            if "`1.2" in row
        ]
        for name in ("Transfer syntaxes that are read", "Accepted", "Proposed")
    )
    read = {syntax for [syntax] in read}
    assert read == {*syntaxes.LOSSLESS, *syntaxes.EITHER, *syntaxes.LOSSY}
    assert {kind for [kind] in classes} == {
        *CT_CLASSES,
        *SEG_CLASSES,
        "1.2.840.10008.1.1",
        "1.2.840.10008.1.20.1",
    }
    contexts = [build_context(kind, syntax) for kind in CT_CLASSES for syntax in read]
    contexts += [build_context(kind) for [kind] in classes]
    association = AE("PACS").associate(HOST, port, contexts, ae_title="LOBENODE")
    assert len(association.accepted_contexts) == len(contexts)
    association.release()

    proposed = set()
    for seg in (
        {"type": kind, "transfer_syntax": s} for kind, own in WRITABLE.items() for s in own
    ):
        to = DicomDestination(
            name="a",
            ae_title="A",
            host=HOST,
            port=1,
            outputs=Output,
            seg=seg,
            storage_commitment=True,
        )
        proposed |= {
            (c.abstract_syntax, s) for c in storage_contexts(to) for s in c.transfer_syntax
        }
    assert proposed == {(kind, syntax) for kind, *own in sent for syntax in own}


def test_a_database_of_schema_1_is_upgraded_with_its_rows(tmp_path, database_url):
    storage = StorageConfig(path=tmp_path, database_url=database_url)
    engine = database.connect(storage)
    migrations.upgrade(engine, "1")
    with engine.begin() as connection:
        connection.exec_driver_sql(
            "INSERT INTO study VALUES (1, '1.2', '2026-01-01 00:00:00', false)"
        )
        connection.exec_driver_sql(
            "INSERT INTO job (id, study_id, state, attempts, queued_at) "
            "VALUES (1, 1, 'done', 1, '2026-01-01 00:00:00')"
        )
        stored = report(2020, patient={"name": "Zoë^A"}).model_dump(mode="json")
        connection.execute(
            sa.table("job", sa.column("report", sa.JSON)).update().values(report=stored)
        )
    migrations.upgrade(engine)
    with Session(engine) as session:
        [study] = list_studies(session, "zoe 2020-01", "pass", 1).studies
    assert study.patient_name == "Zoë^A"
    engine.dispose()
    [job] = read_status(storage, 10).jobs
    assert (job.study_uid, job.state, job.version) == ("1.2", "done", 1)
