"""The node's only truth: what came, what was made of it, and what is still to be sent."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from datetime import date as calendar_date
from enum import StrEnum
from sqlite3 import Connection
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import (
    DeclarativeBase,
    Mapped,
    Session,
    mapped_column,
    relationship,
    sessionmaker,
)

from lobenode.node.config import StorageConfig
from lobenode.node.config_section import ConfigError

DATABASE_FILE = "lobenode.sqlite"
REVISION = "3"
WRITE_LOCK, NODE_LOCK = 0x10BE0, 0x10BE1
"""PostgreSQL advisory locks."""

Sessions = sessionmaker[Session]


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    UNCHANGED = "unchanged"
    DECLINED = "declined"
    HELD = "held"
    FAILED = "failed"


_MOVES = {
    JobState.QUEUED: {JobState.RUNNING, JobState.DECLINED},
    JobState.RUNNING: set(JobState) - {JobState.RUNNING},
}
ACTIVE = (JobState.QUEUED, JobState.RUNNING)


class Action(StrEnum):
    RECEIVED = "received"
    REJECTED = "rejected"
    SENT = "sent"
    VIEWED = "viewed"
    PULLED = "pulled"
    RETRIED = "retried"
    DELETED = "deleted"
    LOGGED_IN = "logged in"
    CHANGED = "changed"


def now() -> datetime:
    """In UTC, without a zone, as SQLite stores it."""
    return datetime.now(UTC).replace(tzinfo=None)


def utc(stored: datetime) -> datetime:
    return stored.replace(tzinfo=UTC)


class Base(DeclarativeBase):
    id: Mapped[int] = mapped_column(primary_key=True, sort_order=-1)


class Study(Base):
    __tablename__ = "study"

    uid: Mapped[str] = mapped_column(unique=True)
    last_arrival: Mapped[datetime] = mapped_column(index=True)
    needs_job: Mapped[bool] = mapped_column(index=True)
    priority: Mapped[int | None]
    destinations: Mapped[list[str] | None] = mapped_column(sa.JSON(none_as_null=True))
    """With the priority, from the route that it matched."""
    patient_key: Mapped[str | None]
    """Of its latest image."""
    stalled: Mapped[str | None] = mapped_column(index=True)
    """`held` or `failed`, while it waits for the administrator."""
    has_files: Mapped[bool] = mapped_column(default=True, server_default=sa.true(), index=True)
    patient_id: Mapped[str | None] = mapped_column(index=True)
    patient_name: Mapped[str | None]
    accession_number: Mapped[str | None]
    date: Mapped[calendar_date | None]
    description: Mapped[str | None]
    search: Mapped[str | None]
    """The five before it, of its latest image, in plain lower case."""
    verdict: Mapped[str | None]
    """Of its standing result."""
    urgent: Mapped[bool] = mapped_column(default=False, server_default=sa.false())
    """Uploaded or pulled in the console: it goes before every route's priority."""
    uploaded: Mapped[bool] = mapped_column(default=False, server_default=sa.false())
    """And not routed since. An outside patient's ID may be somebody else's here."""
    withheld: Mapped[bool] = mapped_column(default=False, server_default=sa.false())
    """An upload whose results go to no destination."""
    series_uid: Mapped[str | None]
    """That an administrator chose."""

    def release(self, session: Session) -> None:
        """Its next outcome is sent as the first: what was withheld was never issued."""
        if self.withheld:
            self.withheld, self.needs_job = False, True
            forgotten = dict.fromkeys(("version", "fingerprint", "report", "patient_key", "views"))
            session.execute(sa.update(Job).filter_by(study_id=self.id).values(forgotten))
            self.verdict = None


class Instance(Base):
    __tablename__ = "instance"
    __table_args__ = (sa.UniqueConstraint("study_id", "sop_instance_uid"),)

    study_id: Mapped[int] = mapped_column(sa.ForeignKey("study.id"))
    sop_instance_uid: Mapped[str]
    sop_class_uid: Mapped[str]
    path: Mapped[str]
    image_digest: Mapped[str | None] = mapped_column(index=True)
    """Of its position and pixels, which a correction of the patient's details leaves alone."""
    patient_digest: Mapped[str | None]


class Job(Base):
    __tablename__ = "job"

    study_id: Mapped[int] = mapped_column(sa.ForeignKey("study.id"), index=True)
    state: Mapped[str] = mapped_column(default=JobState.QUEUED, index=True)
    attempts: Mapped[int] = mapped_column(default=0)
    queued_at: Mapped[datetime] = mapped_column(default=now)
    not_before: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]
    reason: Mapped[str | None]
    report: Mapped[dict[str, Any] | None] = mapped_column(sa.JSON(none_as_null=True))
    fingerprint: Mapped[str | None]
    version: Mapped[int | None]
    """Of a result or a notice that was issued."""
    patient_key: Mapped[str | None] = mapped_column(index=True)
    """Set only while its report is the study's current one, and so a possible baseline."""
    scan_key: Mapped[str | None] = mapped_column(index=True)
    series: Mapped[list[dict[str, Any]] | None] = mapped_column(sa.JSON(none_as_null=True))
    """As they were ranked."""
    seconds: Mapped[dict[str, float] | None] = mapped_column(sa.JSON(none_as_null=True))
    """By stage."""
    views: Mapped[dict[str, dict[str, Any]] | None] = mapped_column(sa.JSON(none_as_null=True))
    """The console's `pdf` and `slices`, each with its `path`, while the file is kept."""

    study: Mapped[Study] = relationship()
    results: Mapped[list["Result"]] = relationship(order_by="Result.id", back_populates="job")

    def move(self, state: JobState, reason: str | None = None) -> None:
        if state not in _MOVES.get(JobState(self.state), ()):
            raise ValueError(f"Job {self.id} cannot go from {self.state} to {state}.")
        self.state, self.reason = state, reason and reason.replace("\0", "")
        self.finished_at = None if state in ACTIVE else now()

    def withdraw(self) -> None:
        """It is no baseline any more, and what is still unsent of it will not be sent."""
        self.patient_key = None
        for result in self.results:
            result.deliveries = [item for item in result.deliveries if item.delivered_at]


class Result(Base):
    __tablename__ = "result"

    job_id: Mapped[int] = mapped_column(sa.ForeignKey("job.id"), index=True)
    sop_instance_uid: Mapped[str] = mapped_column(index=True)
    sop_class_uid: Mapped[str | None]
    series_uid: Mapped[str | None]
    path: Mapped[str]

    job: Mapped[Job] = relationship(back_populates="results")
    deliveries: Mapped[list["Delivery"]] = relationship(
        back_populates="result", cascade="all, delete-orphan"
    )


class Delivery(Base):
    __tablename__ = "delivery"

    result_id: Mapped[int] = mapped_column(sa.ForeignKey("result.id"), index=True)
    destination: Mapped[str]
    attempts: Mapped[int] = mapped_column(default=0)
    due_at: Mapped[datetime] = mapped_column(default=now)
    delivered_at: Mapped[datetime | None] = mapped_column(index=True)
    error: Mapped[str | None]
    """Or, once delivered, a warning."""

    result: Mapped[Result] = relationship(back_populates="deliveries")


class Event(Base):
    """The audit trail. It names studies by UID, and no patient."""

    __tablename__ = "event"

    at: Mapped[datetime] = mapped_column(default=now)
    action: Mapped[str]
    study_uid: Mapped[str | None] = mapped_column(index=True)
    actor: Mapped[str]
    detail: Mapped[str | None]


class Account(Base):
    __tablename__ = "account"

    name: Mapped[str] = mapped_column(unique=True)
    password_hash: Mapped[str]
    role: Mapped[str]


class Listing(Base):
    """An entry of the waiting list that the console keeps."""

    __tablename__ = "listing"
    __table_args__ = ({"sqlite_autoincrement": True},)  # a form that is open must not hit another's

    patient_id: Mapped[str] = mapped_column(unique=True)
    entry: Mapped[dict[str, Any]] = mapped_column(sa.JSON)


def exists(storage: StorageConfig) -> bool:
    """Whether a node has made it."""
    if not (storage.database_url or (storage.path / DATABASE_FILE).exists()):
        return False
    engine = connect(storage, writing=False)
    try:
        return sa.inspect(engine).has_table("alembic_version")
    except sa.exc.OperationalError as error:
        raise unreachable(error) from None
    finally:
        engine.dispose()


def connect(storage: StorageConfig, *, writing: bool = True) -> sa.Engine:
    """A writing transaction takes one lock first, so that each read-then-write is atomic."""
    if storage.database_url:
        return _postgresql(storage, writing=writing)
    url = sa.URL.create("sqlite", database=str(storage.path / DATABASE_FILE))
    engine = sa.create_engine(
        url, connect_args={"timeout": 60}, max_overflow=-1, hide_parameters=True
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Connection, _: object) -> None:
        connection.isolation_level = None
        for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
            connection.execute(f"PRAGMA {pragma}")

    @sa.event.listens_for(engine, "begin")
    def begin(connection: sa.Connection) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")

    return engine


def _postgresql(storage: StorageConfig, *, writing: bool) -> sa.Engine:
    url = sa.make_url(storage.database_url or "").set(drivername="postgresql+psycopg")
    if storage.database_password:
        url = url.set(password=storage.database_password.read())
    try:
        engine = sa.create_engine(
            url, connect_args={"connect_timeout": 10}, pool_pre_ping=True, hide_parameters=True
        )
    except ImportError:
        raise ConfigError('PostgreSQL needs `pip install "lobenode[postgresql]"`.') from None
    if writing:

        @sa.event.listens_for(engine, "begin")
        def begin(connection: sa.Connection) -> None:
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({WRITE_LOCK})")

    return engine


@contextmanager
def opened(storage: StorageConfig, *, writing: bool) -> Iterator[Sessions]:
    """For a command beside the node, which is what makes and upgrades the database."""
    if not exists(storage):
        raise ConfigError(
            f"No node has run in {storage.path}. Give the config file that `lobenode serve` uses."
        )
    engine = connect(storage, writing=writing)
    try:
        with engine.connect() as connection:
            if connection.scalar(sa.text("SELECT version_num FROM alembic_version")) != REVISION:
                raise ConfigError(
                    "The database is of another version. Start `lobenode serve` first."
                )
        yield sessionmaker(engine)
    except sa.exc.OperationalError as error:
        raise unreachable(error) from None
    finally:
        engine.dispose()


def unreachable(error: sa.exc.OperationalError) -> ConfigError:
    return ConfigError(f"The database cannot be used: {str(error.orig).strip().splitlines()[0]}")
