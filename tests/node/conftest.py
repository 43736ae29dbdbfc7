import pytest
import sqlalchemy as sa
from sqlalchemy.orm import sessionmaker

from lobenode.dicom_io.reference import EncodedObject, Reference
from lobenode.node import database, issuing, migrations
from lobenode.node.config import Config
from lobenode.node.database import Delivery, Job, Result, Study, now
from lobenode.node.output_style import OutputStyle
from lobenode.node.spool import Spool
from lobenode.node.tasks import Outcome
from tests.peers import HOST


class Desk:
    def __init__(self, folder, database_url):
        self.config = Config(
            storage={"path": folder, "database_url": database_url},
            destinations=[{"name": "pacs", "ae_title": "PACS", "host": HOST, "port": 1}],
        )
        self.engine = database.connect(self.config.storage)
        migrations.upgrade(self.engine)
        self.sessions, self.spool = sessionmaker(self.engine), Spool(folder)

    def issue(self, name, study_uid="1", **outcome):
        with self.sessions.begin() as session:
            study = session.scalar(sa.select(Study).filter_by(uid=study_uid))
            study = study or Study(uid=study_uid, last_arrival=now(), needs_job=False)
            session.add(job := Job(study=study, state="running"))
            session.flush()
            job_id = job.id
        reference = Reference(series_uid="1", sop_class_uid="1", sop_instance_uid=name)
        objects = {
            OutputStyle(): [EncodedObject(name="sr", reference=reference, content=name.encode())]
        }
        outcome = Outcome(fingerprint=name, objects=objects, **outcome)
        issuing.issue(job_id, outcome, self.config, self.spool, self.sessions)

    def column(self, query):
        with self.sessions.begin() as session:
            return list(session.scalars(query))

    def unsent(self):
        waiting = sa.select(Result.sop_instance_uid).join(Delivery)
        return self.column(waiting.where(Delivery.delivered_at.is_(None)))


@pytest.fixture
def desk(tmp_path, database_url):
    desk = Desk(tmp_path, database_url)
    yield desk
    desk.engine.dispose()
