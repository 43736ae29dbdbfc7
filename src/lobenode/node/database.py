"""The node's only truth: what came, what was made of it, and what is still to be sent."""

from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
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

DATABASE_FILE = "lobenode.sqlite"

Sessions = sessionmaker[Session]


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    UNCHANGED = "unchanged"
    DECLINED = "declined"
    FAILED = "failed"


_MOVES = {
    JobState.QUEUED: {JobState.RUNNING},
    JobState.RUNNING: set(JobState) - {JobState.RUNNING},
}


def now() -> datetime:
    """In UTC, without a zone, as SQLite stores it."""
    return datetime.now(UTC).replace(tzinfo=None)


class Base(DeclarativeBase):
    id: Mapped[int] = mapped_column(primary_key=True, sort_order=-1)


class Study(Base):
    __tablename__ = "study"

    uid: Mapped[str] = mapped_column(unique=True)
    last_arrival: Mapped[datetime]
    needs_job: Mapped[bool] = mapped_column(index=True)


class Instance(Base):
    __tablename__ = "instance"
    __table_args__ = (sa.UniqueConstraint("study_id", "sop_instance_uid"),)

    study_id: Mapped[int] = mapped_column(sa.ForeignKey("study.id"))
    sop_instance_uid: Mapped[str]
    sop_class_uid: Mapped[str]
    path: Mapped[str]


class Job(Base):
    __tablename__ = "job"

    study_id: Mapped[int] = mapped_column(sa.ForeignKey("study.id"), index=True)
    state: Mapped[str] = mapped_column(default=JobState.QUEUED, index=True)
    attempts: Mapped[int] = mapped_column(default=0)
    queued_at: Mapped[datetime] = mapped_column(default=now)
    reason: Mapped[str | None]
    report: Mapped[dict[str, Any] | None] = mapped_column(sa.JSON(none_as_null=True))
    fingerprint: Mapped[str | None]

    study: Mapped[Study] = relationship()
    results: Mapped[list["Result"]] = relationship()

    def move(self, state: JobState, reason: str | None = None) -> None:
        if state not in _MOVES.get(JobState(self.state), ()):
            raise ValueError(f"Job {self.id} cannot go from {self.state} to {state}.")
        self.state, self.reason = state, reason


class Result(Base):
    __tablename__ = "result"

    job_id: Mapped[int] = mapped_column(sa.ForeignKey("job.id"), index=True)
    sop_instance_uid: Mapped[str]
    path: Mapped[str]

    deliveries: Mapped[list["Delivery"]] = relationship(back_populates="result")


class Delivery(Base):
    __tablename__ = "delivery"

    result_id: Mapped[int] = mapped_column(sa.ForeignKey("result.id"), index=True)
    destination: Mapped[str]
    attempts: Mapped[int] = mapped_column(default=0)
    due_at: Mapped[datetime] = mapped_column(default=now)
    delivered_at: Mapped[datetime | None] = mapped_column(index=True)
    error: Mapped[str | None]

    result: Mapped[Result] = relationship(back_populates="deliveries")


def connect(storage: Path, *, writing: bool = True) -> sa.Engine:
    url = sa.URL.create("sqlite", database=str(storage / DATABASE_FILE))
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
        # Taking the write lock first makes each read-then-write atomic among our threads.
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")

    return engine
