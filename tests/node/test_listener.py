import subprocess

import pydicom
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from pydicom import uid
from pynetdicom import AE
from pynetdicom.dsutils import split_dataset
from sqlalchemy.orm import sessionmaker

from lobenode.node import database, migrations
from lobenode.node.config import ListenerConfig
from lobenode.node.listener import Listener
from lobenode.node.spool import Spool
from tests import needs
from tests.peers import HOST, send
from tests.series import write_block


@pytest.fixture
def sessions(tmp_path):
    engine = database.connect(tmp_path)
    migrations.upgrade(engine)
    yield sessionmaker(engine)
    engine.dispose()


@pytest.fixture
def port(tmp_path, sessions):
    listener = Listener(ListenerConfig(port=0, allowed_callers=["PACS"]), Spool(tmp_path), sessions)
    yield listener.port
    listener.stop()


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
